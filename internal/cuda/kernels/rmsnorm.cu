// RMSNorm and its gradient. Each passes over a row twice, and the second pass finds it in L1.
// variant T: float bf16
#include "layers.cuh"

constexpr int NORM_ROWS = 4;  // rows that a block works on at once, a warp for each
constexpr int NORM_THREADS = 32 * NORM_ROWS;

DEVICE float inverseRms(float squares, i64 width, double eps) {
    return 1.0f / sqrtf(squares / (float)width + (float)eps);
}

KERNEL __launch_bounds__(NORM_THREADS)
    rmsNorm(T* y, const float* x, const float* weight, i64 n, i64 width, double eps) {
    const i64 row = globalThread() / 32;
    if (row >= n) return;
    const i64 first = threadIdx.x % 32 * 4;
    x += row * width;
    y += row * width;

    float squares = 0;
    for (i64 c = first; c < width; c += 32 * 4) {
        const auto xs = load<4>(x + c, width - c);
#pragma unroll
        for (int i = 0; i < 4; i++) squares += xs[i] * xs[i];
    }
    const float scale = inverseRms(sumLanes(squares), width, eps);

    for (i64 c = first; c < width; c += 32 * 4) {
        const auto xs = load<4>(x + c, width - c), ws = load<4>(weight + c, width - c);
        float ys[4];
#pragma unroll
        for (int i = 0; i < 4; i++) ys[i] = xs[i] * scale * ws[i];
        store(y + c, ys, width - c);
    }
}

// With s = 1/rms and g = dy·weight, dx = s·(g − x·s²·mean(g·x)) and dWeight = Σ dy·x·s.
// A block sums its rows' share of dWeight in its own row of partial, for sumColumns to finish.
KERNEL __launch_bounds__(NORM_THREADS, 8)
    rmsNormGrad(float* dx, float* partial, const float* dy, const float* x, const float* weight,
                  const float* addend, i64 n, i64 width, double eps) {
    __shared__ float scales[NORM_ROWS], pulls[NORM_ROWS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const i64 start = (i64)blockIdx.x * NORM_ROWS;
    partial += blockIdx.x * width;

    for (i64 top = start; top < n; top += (i64)gridDim.x * NORM_ROWS) {
        if (top + warp < n) {
            const i64 at = (top + warp) * width;
            float squares = 0, dot = 0;
            for (i64 c = lane * 4; c < width; c += 32 * 4) {
                const auto xs = load<4>(x + at + c, width - c), dys = load<4>(dy + at + c, width - c);
                const auto ws = load<4>(weight + c, width - c);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    squares += xs[i] * xs[i];
                    dot += dys[i] * ws[i] * xs[i];
                }
            }
            const float scale = inverseRms(sumLanes(squares), width, eps);
            dot = sumLanes(dot);
            if (lane == 0) {
                scales[warp] = scale;
                pulls[warp] = dot / (float)width * scale;
            }
        }
        __syncthreads();  // from here a thread takes columns, and needs every row's statistics

        for (i64 c = threadIdx.x * 4; c < width; c += NORM_THREADS * 4) {
            const i64 count = width - c;
            Chunk<float, 4> addends[NORM_ROWS];
#pragma unroll
            for (int r = 0; r < NORM_ROWS; r++)
                addends[r] = load<4>(addend + (top + r) * width + c, addend && top + r < n ? count : 0);
            const auto ws = load<4>(weight + c, count);
            auto dws = load<4>(partial + c, top == start ? 0 : count);
#pragma unroll
            for (int r = 0; r < NORM_ROWS; r++) {
                if (top + r >= n) break;
                const i64 at = (top + r) * width + c;
                const auto xs = load<4>(x + at, count), dys = load<4>(dy + at, count);
                float dxs[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const float normed = xs[i] * scales[r];
                    dxs[i] = scales[r] * (dys[i] * ws[i] - normed * pulls[r]) + addends[r][i];
                    dws.at[i] += dys[i] * normed;
                }
                store(dx + at, dxs, count);
            }
            store(partial + c, dws.at, count);
        }
        __syncthreads();  // the next rows overwrite the statistics
    }
}

constexpr int SUM_COLUMNS = 8;  // for each block: one 32-byte sector of every row
constexpr int SUM_THREADS = 1024;

KERNEL __launch_bounds__(SUM_THREADS) sumColumns(float* sums, const float* x, i64 n, i64 width) {
    __shared__ float ofWarp[SUM_THREADS / 32][SUM_COLUMNS];
    const i64 column = (i64)blockIdx.x * SUM_COLUMNS + threadIdx.x % SUM_COLUMNS;
    float sum = 0;
    if (column < width) {
#pragma unroll 8
        for (int row = threadIdx.x / SUM_COLUMNS; row < (int)n; row += SUM_THREADS / SUM_COLUMNS)
            sum += x[row * width + column];
    }
    sum = sumLanes(sum, SUM_COLUMNS);
    if (threadIdx.x % 32 < SUM_COLUMNS) ofWarp[threadIdx.x / 32][threadIdx.x % 32] = sum;
    __syncthreads();
    if (threadIdx.x >= SUM_COLUMNS || column >= width) return;
    for (int warp = 1; warp < SUM_THREADS / 32; warp++) sum += ofWarp[warp][threadIdx.x];
    sums[column] = sum;
}
