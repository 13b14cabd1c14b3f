// MatMul in bfloat16 on Hopper, for whole matrices. A is not transposed.
//
// A block takes every gridDim-th tile. Each warpgroup sums up to 64 of its rows, and two more warps load
// A and B into a ring of stages. The launcher chooses the rows and the stages: with few rows, the tiles
// are small so that every multiprocessor reads some of B. A recording does not write B, so its loads
// start while the kernels before this one are still running.
//
// target: sm_90a
// variant COLUMNS: 32 48 64 80 128 160 192 256
// variant TRANS_B: 0 1
#include "matmul_results.cuh"
#include "matmul_wgmma.cuh"

// A box is 64 terms deep. Narrow tiles take two in a stage, or they would spend their time on barriers.
constexpr int BOX_DEPTH = 64, ROW_BYTES = BOX_DEPTH * sizeof(bf16);
constexpr int BOXES = COLUMNS <= 64 ? 2 : 1, DEPTH = BOXES * BOX_DEPTH, MAX_STAGES = 32;

// B is stored as [N,K] and comes in two halves, or as [K,N] and comes in pieces of 64 columns.
constexpr int B_PIECES = TRANS_B ? 2 : (COLUMNS + 63) / 64, PIECE_COLUMNS = TRANS_B ? COLUMNS / 2 : 64;
constexpr int PIECE_BYTES = PIECE_COLUMNS * ROW_BYTES, B_BYTES = B_PIECES * PIECE_BYTES;

constexpr int LOADING_WARPS = 2, MAX_THREADS = 32 * (8 + LOADING_WARPS);

typedef Results<COLUMNS / 16> Strip;
typedef Strip::Sums Sums;

struct Tiled {
    TensorMap a[2], b[2];  // the second pair is Low and Up
    Product product;
    i64 tiles;
    i64 rows;  // of a tile: a multiple of 8, up to 128
    i64 stages;
    u64 policy;  // for B's lines in L2

    DEVICE int depth(int pair) const { return pair ? product.rank : product.k; }
    DEVICE int steps() const { return (depth(0) + DEPTH - 1) / DEPTH + (depth(1) + DEPTH - 1) / DEPTH; }
};

// Ring walks the stages. A stage is full once both operands have come, and empty once every warp has
// multiplied it. All of A's stages come first: a warpgroup always reads 64 rows, and where the tile has
// fewer it reads on into other boxes, for sums that nobody uses.
struct Ring {
    u32 aStart, bStart, barriers, aBytes, stages;
    u32 stage = 0, parity = 0;

    DEVICE u32 a(int box) const { return aStart + (stage * BOXES + box) * aBytes; }
    DEVICE u32 b(int box) const { return bStart + (stage * BOXES + box) * B_BYTES; }
    DEVICE u32 full() const { return barriers + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }

    DEVICE void advance() {
        if (++stage < stages) return;
        stage = 0;
        parity ^= 1;
    }
};

// isElected is true in one lane. Unlike a test of the lane's number, it lets the compiler keep addresses uniform.
DEVICE bool isElected() {
    u32 chosen;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(chosen));
    return chosen;
}

// acrossWarp tells the compiler that a value is the same in every lane, and keeps it from working it out again.
DEVICE u32 acrossWarp(u32 x) { return __shfl_sync(ALL_LANES, x, 0); }

DEVICE void prefetchDescription(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

DEVICE void releaseStage(u32 empty) {
    if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty) : "memory");
}

// pinSums keeps the compiler from reading them before the wait that precedes it.
DEVICE void pinSums(Sums& d) {
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++) asm volatile("" : "+f"(d[i])::"memory");
}

// movedOn advances a descriptor's address, which is all in its lower word.
DEVICE u64 movedOn(u64 descriptor, u32 sixteenBytes) { return descriptor >> 32 << 32 | (u32)descriptor + sixteenBytes; }

DEVICE int summingWarps() { return blockDim.x / 32 - LOADING_WARPS; }

template <class F>
DEVICE void forEachTile(const Tiled& p, F visit) {
    for (int number = blockIdx.x; number < (int)p.tiles; number += gridDim.x)
        visit(Tile::of(p.product, number, p.rows, COLUMNS));
}

// fillStages is the work of a loading warp. One lane calls load(tile, pair, k) to fill its share of each stage.
template <class Await, class Load>
DEVICE void fillStages(const Tiled& p, Ring& ring, u32 bytes, Await await, Load load) {
    forEachTile(p, [&](const Tile& tile) {
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
            await(pair);
#pragma unroll 1
            for (int k = 0; k < p.depth(pair); k += DEPTH, ring.advance()) {
                waitFor(ring.empty(), ring.parity ^ 1);
                if (!isElected()) continue;
                arriveExpecting(ring.full(), bytes);
                load(tile, pair, k);
            }
        }
    });
}

DEVICE void loadA(const Tiled& p, Ring ring) {
    prefetchDescription(p.a[0]);
    if (p.product.rank) prefetchDescription(p.a[1]);
    const auto await = [&](int pair) { p.product.awaitOperand(pair); };
    fillStages(p, ring, BOXES * ring.aBytes, await, [&](const Tile& tile, int pair, int k) {
#pragma unroll
        for (int box = 0; box < BOXES; box++)
            loadBox(ring.a(box), p.a[pair], k + box * BOX_DEPTH, tile.row, ring.full());
    });
}

DEVICE void loadB(const Tiled& p, Ring ring) {
    fillStages(p, ring, BOXES * B_BYTES, [](int) {}, [&](const Tile& tile, int pair, int k) {
#pragma unroll
        for (int i = 0; i < BOXES * B_PIECES; i++) {
            const int box = i / B_PIECES, piece = i % B_PIECES, term = k + box * BOX_DEPTH;
            const int column = TRANS_B && piece ? tile.right : tile.left + piece * PIECE_COLUMNS;
            const u32 to = ring.b(box) + piece * PIECE_BYTES;
            loadBox(to, p.b[pair], TRANS_B ? term : column, TRANS_B ? column : term, ring.full(), p.policy);
        }
    });
}

// sumStages adds the products of so many stages to a warpgroup's sums.
DEVICE void sumStages(Sums& d, Ring& ring, int group, int steps) {
    // A descriptor counts in 16 bytes. The next 16 terms lie 32 bytes on or, in B as [K,N], 16 rows down.
    constexpr u32 A_SLICE = 2, B_SLICE = TRANS_B ? 2 : 128, B_BOX = B_BYTES / 16;
    const u32 aBox = ring.aBytes / 16;
    const u64 aStart = describe(ring.aStart + group * 64 * ROW_BYTES, 16, 1024);
    const u64 bStart = describe(ring.bStart, TRANS_B ? 16 : PIECE_BYTES, 1024);
    u32 lastEmpty = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++, ring.advance()) {
        const u64 a = movedOn(aStart, ring.stage * BOXES * aBox), b = movedOn(bStart, ring.stage * BOXES * B_BOX);
        waitFor(ring.full(), ring.parity);
        beginProducts();
#pragma unroll
        for (int i = 0; i < DEPTH / 16; i++)
            addProduct(d, movedOn(a, i / 4 * aBox + i % 4 * A_SLICE), movedOn(b, i / 4 * B_BOX + i % 4 * B_SLICE));
        commitProducts();
        waitForProducts<1>();
        if (step > 0) releaseStage(lastEmpty);
        lastEmpty = ring.empty();
    }
    waitForProducts<0>();
    releaseStage(lastEmpty);
    pinSums(d);
}

DEVICE void sumTiles(const Tiled& p, Ring ring, int warp) {
    forEachTile(p, [&](const Tile& tile) {
        const int top = tile.row + 16 * warp, end = min(tile.row + p.rows, p.product.m);
        const Strip strip(p.product, {top, tile.left, tile.right}, end);
        strip.prefetchInputs();
        Sums d = {};
        sumStages(d, ring, warp / 4, p.steps());
        awaitPrevious();
        if (top >= end) return;
        strip.addInputs(d);
        strip.write(d);
    });
}

KERNEL __launch_bounds__(MAX_THREADS, COLUMNS > 128 ? 1 : 2) multiplyTiles(const __grid_constant__ Tiled p) {
    __shared__ u64 barriers[2 * MAX_STAGES];
    extern __shared__ char shared[];
    p.product.start();
    const u32 base = acrossWarp((__cvta_generic_to_shared(shared) + 1023) & ~1023u);  // the swizzle's period
    const u32 aBytes = p.rows * ROW_BYTES, stages = p.stages;
    const u32 bStart = base + stages * BOXES * aBytes;
    const Ring ring = {base, bStart, acrossWarp(__cvta_generic_to_shared(barriers)), aBytes, stages};
    if (threadIdx.x < stages) {
        initBarrier(ring.full() + 16 * threadIdx.x, LOADING_WARPS);
        initBarrier(ring.empty() + 16 * threadIdx.x, summingWarps());
        publishBarriers();
    }
    __syncthreads();  // no thread uses the barriers before they exist

    const int warp = acrossWarp(threadIdx.x / 32);
    if (warp < summingWarps()) sumTiles(p, ring, warp);
    else if (warp == summingWarps()) loadA(p, ring);
    else loadB(p, ring);
}
