// MatMul in bfloat16 on Hopper, for whole matrices. A is not transposed.
//
// A block takes every gridDim-th tile. Each warpgroup sums up to 64 of its rows, and two more warps load
// A and B into a ring of stages. The launcher chooses the rows and the stages: with few rows, the tiles
// are small so that every multiprocessor reads some of B. A recording does not write B, so its loads
// start while the kernels before this one are still running.
//
// The product that makes Low runs beside the one that needs it. It lets that one start only when A is
// ready, so that one need not wait for anything until it comes to Low.
//
// target: sm_90a
// variant COLUMNS: 32 64 128 256
// variant TRANS_B: 0 1
#include "matmul.cuh"
#include "matmul_wgmma.cuh"

// A box is 64 terms deep. Narrow tiles take two in a stage, or they would spend their time on barriers.
constexpr int BOX_DEPTH = 64, ROW_BYTES = BOX_DEPTH * sizeof(bf16), BOXES = COLUMNS <= 64 ? 2 : 1, DEPTH = BOXES * BOX_DEPTH;
constexpr int MAX_STAGES = 32;

// B is stored as [N,K] and comes in two halves, or as [K,N] and comes in pieces of 64 columns.
constexpr int B_PIECES = TRANS_B ? 2 : (COLUMNS + 63) / 64, PIECE_COLUMNS = TRANS_B ? COLUMNS / 2 : 64;
constexpr int PIECE_BYTES = PIECE_COLUMNS * ROW_BYTES, B_BYTES = B_PIECES * PIECE_BYTES;

struct Tiled {
    TensorMap a[2], b[2];  // the second pair is Low and Up of a low-rank term, and follows the first along K
    Product product;
    i64 rank;  // of that term, or 0
    i64 isLow;  // this product is Low, and the next one adds the term
    Matrix gated;  // if present, the left half of a tile is gates and the right half is their ups
    i64 tiles;
    i64 rows;  // of a tile: a multiple of 8 up to 64, or 128
    i64 stages;
    u64 policy;  // for B's lines in L2

    DEVICE int depth(int pair) const { return pair ? rank : product.k; }
};

// Tile knows the first column of each half.
struct Tile {
    int row, left, right;

    DEVICE Tile(const Tiled& p, int number) {
        const Place place(p.product, number, p.rows, COLUMNS);
        row = place.row, left = p.gated.start ? place.column / 2 : place.column;
        right = left + (p.gated.start ? (int)p.product.n / 2 : COLUMNS / 2);
    }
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
        if (++stage == stages) stage = 0, parity ^= 1;
    }
};

// elect is true in one lane. Unlike a test of the lane's number, it lets the compiler keep addresses uniform.
DEVICE bool elect() {
    u32 chosen;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(chosen));
    return chosen;
}

// fillStages is the work of a loading warp. One of its lanes calls load(tile, pair, k) to fill its share of each stage.
template <class Start, class Load>
DEVICE void fillStages(const Tiled& p, Ring& ring, u32 bytes, Start start, Load load) {
    for (int number = blockIdx.x; number < (int)p.tiles; number += gridDim.x) {
        const Tile tile(p, number);
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
            start(pair);
#pragma unroll 1
            for (int k = 0; k < p.depth(pair); k += DEPTH, ring.advance()) {
                waitFor(ring.empty(), ring.parity ^ 1);
                if (!elect()) continue;
                arriveExpecting(ring.full(), bytes);
                load(tile, pair, k);
            }
        }
    }
}

DEVICE void loadA(const Tiled& p, Ring ring) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&p.a[0]));
    if (p.rank) asm volatile("prefetch.tensormap [%0];" ::"l"(&p.a[1]));
    const auto await = [&](int pair) {
        if (pair != (p.rank > 0)) return;
        awaitPrevious();
        allowNext();
    };
    fillStages(p, ring, BOXES * ring.aBytes, await, [&](const Tile& tile, int pair, int k) {
#pragma unroll
        for (int box = 0; box < BOXES; box++) loadBox(ring.a(box), p.a[pair], k + box * BOX_DEPTH, tile.row, ring.full());
    });
}

DEVICE void loadB(const Tiled& p, Ring ring) {
    fillStages(p, ring, BOXES * B_BYTES, [](int) {}, [&](const Tile& tile, int pair, int k) {
#pragma unroll
        for (int i = 0; i < BOXES * B_PIECES; i++) {
            const int box = i / B_PIECES, piece = i % B_PIECES, term = k + box * BOX_DEPTH;
            const int column = TRANS_B && piece ? tile.right : tile.left + piece * PIECE_COLUMNS;
            loadBox(ring.b(box) + piece * PIECE_BYTES, p.b[pair], TRANS_B ? term : column, TRANS_B ? column : term, ring.full(), p.policy);
        }
    });
}

// Sums is laid out as for multiply in hopper.cuh: [4·(column/8) + 2·(row/8) + column%2].
typedef float Sums[COLUMNS / 2];

DEVICE void sumTile(Sums& d, Ring& ring, int group, int depth) {
    // A descriptor counts in 16 bytes. The next 16 terms lie 32 bytes on or, in B as [K,N], 16 rows down.
    const u64 aStart = describe(ring.aStart + group * 64 * ROW_BYTES, 16, 1024), bStart = describe(ring.bStart, TRANS_B ? 16 : PIECE_BYTES, 1024);
    const auto release = [](u32 barrier) {
        if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
    };
    u32 lastEmpty = 0;
#pragma unroll 1
    for (int k = 0; k < depth; k += DEPTH, ring.advance()) {
        const u32 a = (u32)aStart + ring.stage * BOXES * (ring.aBytes / 16), b = (u32)bStart + ring.stage * (BOXES * B_BYTES / 16);
        waitFor(ring.full(), ring.parity);
        beginProducts();
#pragma unroll
        for (int i = 0; i < DEPTH / 16; i++)
            addProduct(d, aStart >> 32 << 32 | a + i / 4 * (ring.aBytes / 16) + i % 4 * 2,
                       bStart >> 32 << 32 | b + i / 4 * (B_BYTES / 16) + i % 4 * (TRANS_B ? 2 : 128));
        commitProducts();
        waitForProducts<1>();
        if (k > 0) release(lastEmpty);
        lastEmpty = ring.empty();
    }
    waitForProducts<0>();
    release(lastEmpty);
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++) asm volatile("" : "+f"(d[i])::"memory");  // not to be read before the wait
}

#include "matmul_results.cuh"

KERNEL __launch_bounds__(2 * 128 + 64, COLUMNS > 128 ? 1 : 2) multiplyTiles(const __grid_constant__ Tiled p) {
    __shared__ u64 barriers[2 * MAX_STAGES];
    extern __shared__ char shared[];
    if (!p.isLow) allowNext();
    // The shuffles tell the compiler that a value is the same across the warp, and keep it from working it out again.
    const auto uniform = [](u32 x) { return __shfl_sync(ALL_LANES, x, 0); };
    const u32 base = uniform((__cvta_generic_to_shared(shared) + 1023) & ~1023u);  // the swizzle repeats every 1024 bytes
    const u32 aBytes = p.rows * ROW_BYTES, stages = p.stages, warp = uniform(threadIdx.x / 32), summing = blockDim.x / 32 - 2;
    Ring ring = {base, base + stages * BOXES * aBytes, uniform(__cvta_generic_to_shared(barriers)), aBytes, stages};
    if (threadIdx.x < stages) {
        initBarrier(ring.full() + 16 * threadIdx.x, 2);
        initBarrier(ring.empty() + 16 * threadIdx.x, summing);
        publishBarriers();
    }
    __syncthreads();  // no thread uses the barriers before they exist

    if (warp == summing) return loadA(p, ring);
    if (warp > summing) return loadB(p, ring);
    for (int number = blockIdx.x; number < (int)p.tiles; number += gridDim.x) {
        const Tile tile(p, number);
        const Results results(p, tile, warp);
        results.prefetchInputs();
        Sums d = {};
        sumTile(d, ring, warp / 4, (p.depth(0) + DEPTH - 1) / DEPTH * DEPTH + p.depth(1));
        awaitPrevious();
        if (16 * warp < p.rows) results.write(d);
    }
}
