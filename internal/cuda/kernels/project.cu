// Logits of listed tokens, and their gradients.
// variant T: float bf16
#include "head.cuh"

struct Project {
    const T* x;
    Weight<T> w;
    const float* bias;
    double squash;
    i64 hidden;
    const Row* rows;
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

    DEVICE int idAt(i64 r, i64 column) const { return ids ? ids[r * idStride + column] : column; }

    DEVICE void store(i64 r, i64 column, int v, float product) const {
        z[rows[r].live * k + column] = v < 0 ? -INF : rows[r].gain * toU(product, bias, v, squash);
    }
};

// project_each gives a warp to each logit.
KERNEL project_each(Project p) {
    for (i64 i = warpIndex(); i < p.count * p.k; i += gridDim.x * (blockDim.x / 32)) {
        i64 r = i / p.k, column = i % p.k;
        int v = p.idAt(r, column);
        float product = v < 0 ? 0 : warpDot(p.x + p.rows[r].live * p.hidden, p.w, v, p.hidden);
        if (threadIdx.x % 32 == 0) p.store(r, column, v, product);
    }
}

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
