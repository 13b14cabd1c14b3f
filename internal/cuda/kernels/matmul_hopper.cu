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

// A box is 64 terms deep. A loading warp needs about as long for a stage as the tensor cores need for
// a wide tile's box. So a narrow tile takes several boxes in a stage, which one instruction copies.
constexpr int BOX_DEPTH = 64, ROW_BYTES = BOX_DEPTH * sizeof(bf16), MAX_STAGES = 32;

// B is stored as [N,K], or as [K,N] and then comes in pieces of 64 columns.
constexpr int B_PIECES = TRANS_B ? 1 : (COLUMNS + 63) / 64, PIECE_BYTES = (TRANS_B ? COLUMNS : 64) * ROW_BYTES;

// A wide tile's sums take the registers of a whole warpgroup of loaders, two warps of which then idle. Other tiles
// have only the registers that 512 threads could have, so that a block can start beside one of a norm.
constexpr bool WIDE = COLUMNS > 160;
constexpr int OPERANDS = 2, LOADING_WARPS = WIDE ? 4 : OPERANDS, MAX_THREADS = WIDE ? 384 : 512;

typedef Results<COLUMNS / 16> Strip;
typedef Strip::Sums Sums;

struct Tiled {
    TensorMap a[2], b[2];  // the second pair is Low and Up
    Product product;
    i64 tiles;
    i64 rows;  // of a tile: a multiple of 8, up to 128
    i64 stages;
    i64 boxes;   // in a stage of A and B: 1, or 2 or 4 with up to 80 columns. Low and Up always take 1
    u64 policy;  // for B's lines in L2

    DEVICE int depth(int pair) const { return pair ? product.rank : product.k; }
    DEVICE int boxesOf(int pair) const { return pair || COLUMNS > 80 ? 1 : boxes; }

    template <int BOXES>
    DEVICE int steps(int pair) const { return (depth(pair) + BOXES * BOX_DEPTH - 1) / (BOXES * BOX_DEPTH); }
};

// Ring walks the stages. A stage is full once both operands have come, and empty once every warp has
// multiplied it. All of A's stages come first: a warpgroup always reads 64 rows, and where the tile has
// fewer it reads on into other boxes, for sums that nobody uses.
struct Ring {
    u32 aStart, bStart, barriers, aBytes, bBytes, stages;
    u32 stage = 0, parity = 0;

    DEVICE u32 a() const { return aStart + stage * aBytes; }
    DEVICE u32 b() const { return bStart + stage * bBytes; }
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

// loadBoxes takes a map whose axes are those of operandMap in the launcher.
DEVICE void loadBoxes(u32 to, const TensorMap& map, int column, int row, int box, u32 barrier, u64 policy) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3, 0, %4}], [%5], %6;"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(box), "r"(barrier), "l"(policy)
                 : "memory");
}

// fillStages is the work of a loading warp, whose share of a box has so many bytes. One lane calls
// load(tile, pair, term, box) for each stage. Its map counts either in terms or in boxes, and the other is 0.
template <class Await, class Load>
DEVICE void fillStages(const Tiled& p, Ring& ring, u32 bytes, Await await, Load load) {
    forEachTile(p, [&](const Tile& tile) {
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
            const int boxes = p.boxesOf(pair);
            await(pair);
#pragma unroll 1
            for (int box = 0; box * BOX_DEPTH < p.depth(pair); box += boxes, ring.advance()) {
                waitFor(ring.empty(), ring.parity ^ 1);
                if (!isElected()) continue;
                arriveExpecting(ring.full(), boxes * bytes);
                load(tile, pair, boxes > 1 ? 0 : box * BOX_DEPTH, boxes > 1 ? box : 0);
            }
        }
    });
}

DEVICE void loadA(const Tiled& p, Ring ring) {
    constexpr u64 EVICT_NORMAL = 0x1000000000000000;  // as createpolicy encodes it
    prefetchDescription(p.a[0]);
    if (p.product.rank) prefetchDescription(p.a[1]);
    const auto await = [&](int pair) { p.product.awaitOperand(pair); };
    fillStages(p, ring, p.rows * ROW_BYTES, await, [&](const Tile& tile, int pair, int term, int box) {
        loadBoxes(ring.a(), p.a[pair], term, tile.row, box, ring.full(), EVICT_NORMAL);
    });
}

DEVICE void loadB(const Tiled& p, Ring ring) {
    fillStages(p, ring, B_PIECES * PIECE_BYTES, [](int) {}, [&](const Tile& tile, int pair, int term, int box) {
        if (TRANS_B) return loadBoxes(ring.b(), p.b[pair], term, tile.left, box, ring.full(), p.policy);
#pragma unroll
        for (int piece = 0; piece < B_PIECES; piece++) {
            const u32 to = ring.b() + piece * p.boxesOf(0) * PIECE_BYTES;
            loadBoxes(to, p.b[pair], tile.left + 64 * piece, term + box * BOX_DEPTH, 0, ring.full(), p.policy);
        }
    });
}

// sumStages adds the products of so many stages to a warpgroup's sums. The assembler would wait for each
// box's products if it did not know their number.
template <int BOXES>
DEVICE void sumStages(const Tiled& p, Sums& d, Ring& ring, int group, int steps) {
    // A descriptor counts in 16 bytes. The next 16 terms lie 32 bytes on or, in B as [K,N], 16 rows down.
    constexpr u32 A_SLICE = 2, B_SLICE = TRANS_B ? 2 : 128, B_BOX = PIECE_BYTES / 16;
    const u32 aBox = p.rows * ROW_BYTES / 16;
    const u32 aStage = acrossWarp(ring.aBytes / 16), bStage = acrossWarp(ring.bBytes / 16);
    const u64 aStart = describe(ring.aStart + group * 64 * ROW_BYTES, 16, 1024);
    const u64 bStart = describe(ring.bStart, TRANS_B ? 16 : BOXES * PIECE_BYTES, 1024);
    u32 lastEmpty = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++, ring.advance()) {
        const u64 a = movedOn(aStart, ring.stage * aStage), b = movedOn(bStart, ring.stage * bStage);
        waitFor(ring.full(), ring.parity);
        beginProducts();
#pragma unroll
        for (int i = 0; i < BOXES * BOX_DEPTH / 16; i++)
            addProduct(d, movedOn(a, i / 4 * aBox + i % 4 * A_SLICE), movedOn(b, i / 4 * B_BOX + i % 4 * B_SLICE));
        commitProducts();
        waitForProducts<1>();
        if (step > 0) releaseStage(lastEmpty);
        lastEmpty = ring.empty();
    }
    waitForProducts<0>();
    if (steps > 0) releaseStage(lastEmpty);
    pinSums(d);
}

DEVICE void sumTile(const Tiled& p, Sums& d, Ring& ring, int group) {
    const int boxes = p.boxesOf(0);
    if (boxes == 4) sumStages<4>(p, d, ring, group, p.steps<4>(0));
    if (boxes == 2) sumStages<2>(p, d, ring, group, p.steps<2>(0));
    sumStages<1>(p, d, ring, group, (boxes == 1 ? p.steps<1>(0) : 0) + p.steps<1>(1));
}

DEVICE void sumTiles(const Tiled& p, Ring ring, int warp) {
    forEachTile(p, [&](const Tile& tile) {
        const int top = tile.row + 16 * warp, end = min(tile.row + p.rows, p.product.m);
        const Strip strip(p.product, {top, tile.left, tile.right}, end);
        strip.prefetchInputs();
        Sums d = {};
        sumTile(p, d, ring, warp / 4);
        awaitPrevious();
        if (top >= end) return;
        strip.addInputs(d);
        strip.write(d);
    });
}

KERNEL __launch_bounds__(MAX_THREADS, 1) multiplyTiles(const __grid_constant__ Tiled p) {
    __shared__ u64 barriers[2 * MAX_STAGES];
    extern __shared__ char shared[];
    p.product.start();
    const u32 base = acrossWarp((__cvta_generic_to_shared(shared) + 1023) & ~1023u);  // the swizzle's period
    const u32 aBytes = p.boxesOf(0) * p.rows * ROW_BYTES, bBytes = p.boxesOf(0) * B_PIECES * PIECE_BYTES;
    const u32 stages = p.stages, bStart = base + stages * aBytes;
    const Ring ring = {base, bStart, acrossWarp(__cvta_generic_to_shared(barriers)), aBytes, bBytes, stages};
    if (threadIdx.x < stages) {
        initBarrier(ring.full() + 16 * threadIdx.x, OPERANDS);
        initBarrier(ring.empty() + 16 * threadIdx.x, summingWarps());
        publishBarriers();
    }
    __syncthreads();  // no thread uses the barriers before they exist

    const int warp = acrossWarp(threadIdx.x / 32);
    if (warp < summingWarps()) {
        if (WIDE) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        sumTiles(p, ring, warp);
    } else {
        if (WIDE) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp == summingWarps()) loadA(p, ring);
        if (warp == summingWarps() + 1) loadB(p, ring);
    }
}
