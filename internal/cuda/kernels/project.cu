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

// add_token_grad gives block (g, y) the g-th distinct token and 32 elements of its weights, from
// p.first + 32·y on. The bias counts as one more weight, whose input is 1. The warps share the
// token's uses in a fixed way, so the sum needs no atomics.
KERNEL add_token_grad(Project p) {
    __shared__ float sums[32][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    int start = p.starts[blockIdx.x], end = p.starts[blockIdx.x + 1];
    i64 h = p.first + blockIdx.y * 32 + lane;
    auto term = [&](i64 r, i64 column) {
        i64 live = p.rows[r].live;
        return p.z[live * p.k + column] * (h < p.hidden ? (float)p.x[live * p.hidden + h] : 1.0f);
    };
    float sum = 0;
    if (p.idStride) {
        for (int i = start + warp; i < end; i += warps) sum += term(p.uses[i] / (int)p.k, p.uses[i] % (int)p.k);
    } else {
        for (int i = start; i < end; i++) {
#pragma unroll 4
            for (int r = warp; r < p.count; r += warps) sum += term(r, p.uses[i]);
        }
    }
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp > 0) return;
    for (int w = 1; w < warps; w++) sum += sums[w][lane];
    int v = p.ids[p.uses[start]];
    if (h < p.hidden && p.dw) p.dw[p.w.index(v, h)] += sum;
    if (h == p.hidden && p.dBias) p.dBias[v] += sum;
}
