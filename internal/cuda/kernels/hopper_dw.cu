// C += Aᵀ·B in float32, for dW. With few rows in a block, most of this product's time is the
// reading and writing of C. Here the copy engine adds each tile to C inside the L2 cache. One
// launch adds to an element once, so the order of the sums is fixed.
//
// A tile is WIDTH columns of C, so that a hidden size of 896, say, wastes nothing. Those columns
// start at a multiple of 256 in B.
//
// target: sm_90a
// variant WIDTH: 192 224 256
#include "hopper_tiles.cuh"

struct Accumulate {
    TensorMap a, b, c;
    Sweep sweep;
    i64 rows, columns, stride, depth;
    const float* addend;  // C, or null to overwrite it
};

// A warp's 16 rows leave in boxes of 32 columns, through two places in shared memory.
constexpr int BOX_COLUMNS = 32, BOXES = WIDTH / BOX_COLUMNS;

// If every block sent its whole tile at once, device memory and the tensor cores would take turns. So as
// many boxes as there are spare registers for are held, and leave one by one behind the next tile's product.
constexpr int HELD = BOXES - 2 < 5 ? BOXES - 2 : 5;

// send takes a box's 16 sums in the order that multiply leaves them.
DEVICE void send(const Accumulate& p, const float* sums, u32 out, int row, int column) {
    u32 lane = threadIdx.x % 32, r = lane / 4;
    if (lane == 0) waitForStores<1>();
    __syncwarp();  // the box before last has left
#pragma unroll
    for (int i = 0; i < 8; i++) {
        // Odd rows take their columns in another order, which keeps them out of the even rows' banks.
        int at = 2 * i, other = at ^ 8;
        u32 j = i / 2 ^ r % 2 * 2, chunk = (2 * j + lane % 4 / 2) ^ r;
        storePair(out + (i % 2 * 8 + r) * 128 + chunk * 16 + lane % 2 * 8, r % 2 ? sums[other] : sums[at],
                  r % 2 ? sums[other + 1] : sums[at + 1]);
    }
    publishToCopyEngine();
    __syncwarp();  // the box is filled
    if (lane > 0) return;
    if (p.addend) addBox(p.c, column, row, out);
    else storeBox(p.c, column, row, out);
    commitStores();
}

// prefetch brings boxes first to end of a warp's rows into the L2 cache. Adding to lines that are not there
// is slow, but lines that come much too early are gone again.
DEVICE void prefetch(const Accumulate& p, int row, int column, int first, int end) {
    row += threadIdx.x % 32;
    int from = column + first * BOX_COLUMNS, bytes = (min(column + end * BOX_COLUMNS, (int)p.columns) - from) / 4 * 16;
    if (p.addend == nullptr || threadIdx.x % 32 >= 16 || row >= (int)p.rows || bytes <= 0) return;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p.addend + row * p.stride + from), "r"(bytes));
}

DEVICE void consume(const Accumulate& p, Ring ring, int warp) {
    float d[128], held[16 * HELD];
    int rows = p.rows, depth = p.depth, row = rows, column = 0, turn = 0;
    auto sendBox = [&](const float* sums, int box) {
        if (row < rows) send(p, sums, ring.out(warp) + (turn ^= OUT_BYTES / 2), row, column + box * BOX_COLUMNS);
    };
    for (Tiles tile; tile.take(p.sweep, ring);) {
        Product<WIDTH, true, true> product = {d, ring, warp};
        product.step();
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            product.stepTo(depth * (i + 2) / (HELD + 3));
            sendBox(held + 16 * i, BOXES - HELD + i);
            if (i == 1) prefetch(p, row, column, BOXES - 2, BOXES);
        }
        prefetch(p, tile.row + 16 * warp, tile.across * WIDTH, 0, BOXES - HELD);
        product.finish(depth);
        row = tile.row + 16 * warp, column = tile.across * WIDTH;
        prefetch(p, row, column, BOXES - HELD, BOXES - 2);
#pragma unroll
        for (int box = 0; box < BOXES - HELD; box++) sendBox(d + 16 * box, box);
#pragma unroll
        for (int i = 0; i < 16 * HELD; i++) held[i] = d[16 * (BOXES - HELD) + i];
    }
#pragma unroll
    for (int i = 0; i < HELD; i++) sendBox(held + 16 * i, BOXES - HELD + i);
}

KERNEL __launch_bounds__(THREADS, 1) accumulate(const __grid_constant__ Accumulate p) {
    takeRoles([&](Ring ring) { loadTiles<true, true>(ring, p.sweep, p.a, p.b, p.depth); },
              [&](Ring ring, int warp) { consume(p, ring, warp); });
}
