// MatMul in bfloat16 on the tensor cores of compute capability 8.0 and up, a tile to a block. A is not transposed.
// A recording does not write B, so its copies start while the kernels before this one are still running.
//
// TILE is the Shape of mma_tiles.cuh, and then whether the matrices are whole.
// variant TILE: 16,32,16,16,256,4,true 16,64,16,16,128,4,true 32,32,16,16,128,6,true 32,64,32,16,128,4,true
// variant TILE: 64,64,32,32,128,3,true 64,128,32,32,64,4,true 128,128,64,64,64,3,true 64,64,32,32,64,3,false
// variant TRANS_B: false true
#if __CUDA_ARCH__ >= 800
#include "matmul_results.cuh"
#include "mma_tiles.cuh"

constexpr int VARIANT[] = {TILE};
typedef Shape<VARIANT[0], VARIANT[1], VARIANT[2], VARIANT[3], VARIANT[4], VARIANT[5]> S;
constexpr bool WHOLE = VARIANT[6];

DEVICE Tile cornerOf(const Tile& tile, int strip) {
    return {tile.row + S::top() + 16 * strip, tile.left + S::left(), tile.right + S::left()};
}

DEVICE Results<S::HALF> resultsOf(const Product& p, const Tile& tile, int strip) {
    return {p, cornerOf(tile, strip), (int)p.m};
}

// writeRagged writes a strip at any alignment. Neighbouring lanes trade pairs, to have four columns of one row each.
DEVICE void writeRagged(const Product& p, const Tile& corner, const float (&d)[8 * S::HALF]) {
    const int lane = laneIndex(), odd = lane % 2, row = corner.row + lane / 4 + 8 * odd;
#pragma unroll
    for (int block = 0; block < 2 * S::HALF; block++) {
        const float* own = &d[4 * block];
        const float x = __shfl_xor_sync(ALL_LANES, odd ? own[0] : own[2], 1);
        const float y = __shfl_xor_sync(ALL_LANES, odd ? own[1] : own[3], 1);
        const int column = (block < S::HALF ? corner.left : corner.right) + block % S::HALF * 8 + lane % 4 / 2 * 4;
        finish(p, row, column, odd ? float4{x, y, own[2], own[3]} : float4{own[0], own[1], x, y});
    }
}

DEVICE void prefetchUp(const Product& p, const Tile& tile) {
    constexpr int LINE = 64;  // elements
    for (int i = threadIdx.x; i < S::COLUMNS; i += S::THREADS) {
        const int column = i < S::COLUMNS / 2 ? tile.left + i : tile.right + i - S::COLUMNS / 2;
#pragma unroll 1
        for (int term = 0; term < (int)p.rank && column < (int)p.n; term += LINE) prefetch(p.up.at<bf16>(column, term));
    }
}

KERNEL __launch_bounds__(S::THREADS, S::STRIPS * S::HALF > 8 ? 1 : 2) multiply(const __grid_constant__ Product p) {
    p.start();
    const Tile tile = Tile::of(p, blockIdx.x, S::ROWS, S::COLUMNS);
    if (p.rank) prefetchUp(p, tile);
#pragma unroll
    for (int i = 0; i < S::STRIPS; i++)
        if (WHOLE) resultsOf(p, tile, i).prefetchInputs();

    S::Sums d = {};
#pragma unroll 1
    for (int pair = 0; pair <= (p.rank > 0); pair++) {
        const Matrix &a = pair ? p.low : p.a, &b = pair ? p.up : p.b;
        Pipeline<S, TRANS_B, WHOLE> pipeline(a, b, p.m, p.n, pair ? p.rank : p.k, tile);
        pipeline.start([&] { p.awaitOperand(pair); });
        pipeline.finish(d);
    }

    // All the addend is read first. It may be C, so no read would start before the writes above it.
#pragma unroll
    for (int i = 0; i < S::STRIPS; i++)
        if (WHOLE) resultsOf(p, tile, i).addInputs(d[i]);
#pragma unroll
    for (int i = 0; i < S::STRIPS; i++) {
        if (WHOLE) resultsOf(p, tile, i).write(d[i]);
        else writeRagged(p, cornerOf(tile, i), d[i]);
    }
}
#endif
