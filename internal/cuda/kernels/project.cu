// Logits of listed tokens, and their gradients.
// variant T: float bf16
#include "head.cuh"
#include "mma.cuh"

struct Project {
    const T* x;
    Weight<T> w;
    const float* bias;
    double squash;
    i64 hidden;
    const Row* rows;  // null if all rows of x are live, with one gain
    double gain;
    i64 count;       // of rows
    const int* ids;  // null for the whole vocabulary
    i64 idStride;    // from one of rows to the next; 0 for a shared list
    i64 k;
    float* z;  // [N,k]

    // The columns from first on, where the product goes through cuBLAS.
    i64 first, columns;
    T* listed;        // [columns,hidden]
    float* products;  // [count,stride]
    i64 stride;

    float *dx, *dw, *dBias;
    const int *starts, *uses;  // uses[starts[g]:starts[g+1]] are the places in ids of one token

    DEVICE i64 liveAt(i64 r) const { return rows ? rows[r].live : r; }
    DEVICE int idAt(i64 r, i64 column) const { return ids ? ids[r * idStride + column] : column; }

    DEVICE void store(i64 r, i64 column, int v, float product) const {
        z[liveAt(r) * k + column] = v < 0 ? -INF : (rows ? rows[r].gain : (float)gain) * toU(product, bias, v, squash);
    }
};

// project_each takes the rows from p.first to p.count, with 32 logits to a block and a warp to each.
// A block reads its ids together, since they may cross the bus.
KERNEL project_each(Project p) {
    __shared__ int ids[32];
    i64 first = p.first * p.k + 32 * (i64)blockIdx.x;
    int count = min(32LL, p.count * p.k - first);
    if (threadIdx.x < count) ids[threadIdx.x] = p.idAt((first + threadIdx.x) / p.k, (first + threadIdx.x) % p.k);
    __syncthreads();
    for (int i = threadIdx.x / 32; i < count; i += blockDim.x / 32) {
        i64 r = (first + i) / p.k;
        float product = ids[i] < 0 ? 0 : warpDot(p.x + p.liveAt(r) * p.hidden, p.w, ids[i], p.hidden);
        if (threadIdx.x % 32 == 0) p.store(r, first + i - r * p.k, ids[i], product);
    }
}

#if __CUDA_ARCH__ >= 800
// project_few gives block (x, y) 16 rows and 16 tokens of a shared list, in bfloat16. Rows of x and w
// start on 16 bytes. A lane feeds the tensor cores from its own 16 bytes of each operand: that shuffles
// the terms of both alike, which changes no product. The warps take the terms by turns.
KERNEL __launch_bounds__(256) project_few(Project p) {
    constexpr int WARPS = 8;
    __shared__ float sums[WARPS][16][16];
    int warp = threadIdx.x / 32, group = laneIndex() / 4, member = laneIndex() % 4, packs = p.hidden / 8;
    i64 firstRow = 16 * (i64)blockIdx.x, firstColumn = 16 * blockIdx.y;
    const uint4 *x[2], *w[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        x[half] = (const uint4*)(p.x + p.liveAt(min(firstRow + 8 * half + group, p.count - 1)) * p.hidden);
        int v = max(0, p.idAt(0, min(firstColumn + 8 * half + group, p.k - 1)));
        w[half] = (const uint4*)(p.w.data + p.w.index(v, 0));
    }
    float sum[2][4] = {};
#pragma unroll 4
    for (int first = 4 * warp; first < packs; first += 4 * WARPS) {
        auto load = [&](const uint4* row) { return first + member < packs ? __ldg(row + first + member) : uint4{}; };
        uint4 upper = load(x[0]), lower = load(x[1]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint4 b = load(w[half]);
            mma(sum[half], {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
            mma(sum[half], {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
        }
    }
#pragma unroll
    for (int i = 0; i < 8; i++) sums[warp][group + i / 2 % 2 * 8][i / 4 * 8 + 2 * member + i % 2] = sum[i / 4][i % 4];
    __syncthreads();
    i64 r = firstRow + threadIdx.x / 16, column = firstColumn + threadIdx.x % 16;
    float product = 0;
#pragma unroll
    for (int i = 0; i < WARPS; i++) product += sums[i][threadIdx.x / 16][threadIdx.x % 16];
    if (r < p.count && column < p.k) p.store(r, column, p.idAt(0, column), product);
}
#endif

KERNEL gather_listed(Project p) {
    GRID_LOOP(i, p.columns * p.hidden) {
        int v = p.ids[p.first + i / p.hidden];
        p.listed[i] = v < 0 ? 0.0f : p.w.at(v, i % p.hidden);
    }
}

KERNEL finish_products(Project p) {
    GRID_LOOP(i, p.count * p.columns) {
        i64 r = i / p.columns, column = i % p.columns;
        p.store(r, p.first + column, p.idAt(0, p.first + column), p.products[r * p.stride + column]);
    }
}

// add_hidden_grad takes row blockIdx.x.
KERNEL add_hidden_grad(Project p) {
    i64 r = blockIdx.x, live = p.rows[r].live;
    for (int h = threadIdx.x; h < p.hidden; h += blockDim.x) {
        float sum = 0;
#pragma unroll 4
        for (int column = 0; column < p.k; column++) {
            int v = p.idAt(r, column);
            if (v >= 0) sum = fmaf(p.z[live * p.k + column], p.w.at(v, h), sum);
        }
        p.dx[live * p.hidden + h] += sum;
    }
}

// add_token_grad gives block (g, y) the g-th distinct token and 256 elements of its weights, from
// p.first + 256·y on. The bias counts as one more weight, whose input is 1. The warps share the
// token's uses in a fixed way, so the sum needs no atomics.
KERNEL __launch_bounds__(1024) add_token_grad(Project p) {
    constexpr int EACH = 8;
    extern __shared__ float ofThread[];  // [EACH, blockDim.x]
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32, k = p.k, hidden = p.hidden;
    int start = p.starts[blockIdx.x], end = p.starts[blockIdx.x + 1], first = p.first + blockIdx.y * 32 * EACH + lane;
    float sums[EACH] = {};
    auto add = [&](int r, int column) {
        i64 live = p.rows[r].live;
        float dz = p.z[live * k + column];
#pragma unroll
        for (int j = 0; j < EACH; j++) {
            int h = first + 32 * j;
            sums[j] = fmaf(dz, h < hidden ? (float)p.x[live * hidden + h] : 1.0f, sums[j]);
        }
    };
    if (p.idStride) {
        for (int i = start + warp; i < end; i += warps) add(p.uses[i] / k, p.uses[i] % k);
    } else {
        for (int i = start; i < end; i++) {
#pragma unroll 2
            for (int r = warp; r < p.count; r += warps) add(r, p.uses[i]);
        }
    }
#pragma unroll
    for (int j = 0; j < EACH; j++) ofThread[j * blockDim.x + threadIdx.x] = sums[j];
    __syncthreads();
    if (warp > 0) return;

    int v = p.ids[p.uses[start]];
    float* outs[EACH];
#pragma unroll
    for (int j = 0; j < EACH; j++) {
        int h = first + 32 * j;
        outs[j] = h < hidden && p.dw ? p.dw + p.w.index(v, h) : h == hidden && p.dBias ? p.dBias + v : nullptr;
        if (outs[j]) sums[j] += *outs[j];
    }
#pragma unroll
    for (int j = 0; j < EACH; j++) {
        for (int w = 1; w < warps; w++) sums[j] += ofThread[j * blockDim.x + 32 * w + lane];
        if (outs[j]) *outs[j] = sums[j];
    }
}
