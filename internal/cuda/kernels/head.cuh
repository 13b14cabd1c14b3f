// What the kernels of the head share. Each struct has a twin in head_params.go.
//
// Kernels work on u, a logit before the factor that is constant along its row:
//
//     z = gain·u        u = x·W_v + bias_v, or tanh(squash·(x·W_v + bias_v)) under a softcap
//
// They only ever multiply differences of u by the gain, so the largest token weighs exactly 1.
#pragma once
#include "common.cuh"

// Row describes one row of a block.
struct alignas(16) Row {
    int live;    // its place in X
    int target;  // or −1
    float gain;
    float guess;  // the u against which its exponentials are stored
};

// Moments are those of some tokens: their largest u, Σ e and Σ e·log₂ e, with e = exp(gain·(u − ref)).
// For label smoothing, dot holds their total, Σ u, instead.
struct Moments {
    float ref, sum, dot;
};

// Summary is what the host learns of a row.
struct alignas(16) Summary {
    Moments moments;
    float target;
};

// Partials holds Moments for each tile of the vocabulary, as [tile, stride] arrays.
struct Partials {
    float *ref, *sum;
    float* dot;     // null unless the entropy or the total is wanted
    float* target;  // u of each row's target
    i64 stride, tiles;
    i64 total;  // dot is Σ u
};

// Logits are float32 products, and what turns them into u.
struct Logits {
    const float* products;
    i64 stride;
    i64 byLive;      // products is X itself, so Row.live picks the row
    i64 first, end;  // the tokens that the columns stand for
    const float* bias;
    double squash;  // 0 without a softcap
    const Row* rows;
};

// A block of SEGMENT_THREADS holds one segment of a row in its registers.
constexpr int SEGMENT_THREADS = 256, PER_THREAD = 16, SEGMENT = SEGMENT_THREADS * PER_THREAD;

// Every path cuts the vocabulary into tiles of this many tokens. Unfused, a warp holds one row of a tile.
constexpr int TILE_COLUMNS = 256, PER_LANE = TILE_COLUMNS / 32;

DEVICE float fastExp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// On tensor cores, four neighbouring lanes share a row.
template <class Value, class Op>
DEVICE Value quadReduce(Value x, Op op) {
    x = op(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return op(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 halfPair(float first, float second) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
#endif

DEVICE float capped(float y, float squash) { return y == -INF ? y : tanhf(y * squash); }

// shiftFor keeps −Inf − −Inf from making a NaN where every token is forbidden.
DEVICE float shiftFor(float ref) { return ref == -INF ? 0.0f : ref; }

// addDot adds e·log₂ e, which is 0 and not NaN for a forbidden token.
DEVICE float addDot(float dot, float e, float log2e) { return fmaf(e, fmaxf(log2e, -200.0f), dot); }

DEVICE const float* productsOf(const Logits& l, int r) {
    return l.products + (l.byLive ? l.rows[r].live : r) * l.stride - l.first;
}

// toU also turns −0 into 0, so that equal logits have equal bits.
DEVICE float toU(float product, const float* bias, int v, float squash) {
    float y = product + (bias ? bias[v] : 0.0f);
    return squash != 0 ? capped(y, squash) + 0.0f : y;
}

// loadLogits sets u[i] for token first + i·step of row r, and gives −Inf beyond the last token.
template <int n>
DEVICE void loadLogits(const Logits& l, int r, int first, int step, float (&u)[n]) {
    const float* products = productsOf(l, r);
    int end = l.end;
    float squash = l.squash;
    // Under a condition, loads would wait for each other.
#pragma unroll
    for (int i = 0; i < n; i++) u[i] = products[min(first + i * step, end - 1)];
#pragma unroll
    for (int i = 0; i < n; i++) u[i] = first + i * step < end ? u[i] + 0.0f : -INF;
    if (l.bias == nullptr && squash == 0) return;
#pragma unroll
    for (int i = 0; i < n; i++) {
        if (first + i * step < end) u[i] = toU(u[i], l.bias, first + i * step, squash);
    }
}

// tokenAt names element i of this thread's share of segment blockIdx.x.
DEVICE int tokenAt(const Logits& l, int i) {
    return (int)l.first + blockIdx.x * SEGMENT + i * SEGMENT_THREADS + threadIdx.x;
}

DEVICE void loadSegment(const Logits& l, int r, float (&u)[PER_THREAD]) {
    loadLogits(l, r, tokenAt(l, 0), SEGMENT_THREADS, u);
}

// Kept is u for whole rows, as the forward pass leaves it for kernels that need a second look. A row
// is whole tiles, with −Inf beyond the vocabulary, so that loads need no conditions.
struct Kept {
    float* u;
    i64 stride, vocab;

    // Run is PER_LANE neighbours, from a multiple of that on.
    struct alignas(16) Run {
        float u[PER_LANE];
    };

    DEVICE Run at(int r, int first) const {
        const float4* from = (const float4*)(u + r * stride + first);
        float4 a = from[0], b = from[1];
        return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
    }

    DEVICE void prefetch(int r, int first) const {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(u + r * stride + first));
    }
};

// derivativeAt returns that of z by x·W_v + bias_v.
DEVICE float derivativeAt(float u, float gain, float squash) {
    if (squash == 0) return gain;
    return u == -INF ? 0.0f : gain * squash * fmaf(-u, u, 1.0f);
}

// Weight is W with either layout.
template <class Element>
struct Weight {
    const Element* data;
    i64 tokenStride, hiddenStride;

    DEVICE i64 index(i64 v, i64 h) const { return v * tokenStride + h * hiddenStride; }
    DEVICE float at(i64 v, i64 h) const { return data[index(v, h)]; }
};

// warpDot gives every lane x·W_v.
template <class Element>
DEVICE float warpDot(const Element* x, const Weight<Element>& w, int v, int hidden) {
    constexpr int n = 16 / sizeof(Element);
    typedef Pack<Element, n> Wide;
    const Element* row = w.data + w.index(v, 0);
    // Unless a row is whole packs, only some rows are aligned, and the order of a sum would depend on its place.
    int packs = w.hiddenStride == 1 && hidden % n == 0 && ((u64)x | (u64)row) % 16 == 0 ? hidden / n : 0;
    float sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < packs; i += 32) {
        Wide a = ((const Wide*)x)[i], b = ((const Wide*)row)[i];
#pragma unroll
        for (int j = 0; j < n; j++) sum = fmaf(a.at[j], b.at[j], sum);
    }
#pragma unroll 4
    for (int h = packs * n + threadIdx.x % 32; h < hidden; h += 32) sum = fmaf(x[h], w.at(v, h), sum);
    return warpReduce(sum, Plus());
}

// warpScaleRow sets dst = factor·src.
template <class Element>
DEVICE void warpScaleRow(Element* dst, const Element* src, int width, float factor) {
    constexpr int n = 16 / sizeof(Element);
    typedef Pack<Element, n> Wide;
    int packs = ((u64)dst | (u64)src) % 16 == 0 ? width / n : 0;
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < packs; i += 32) {
        Wide values = ((const Wide*)src)[i];
#pragma unroll
        for (int j = 0; j < n; j++) values.at[j] = factor * values.at[j];
        ((Wide*)dst)[i] = values;
    }
    for (int i = packs * n + threadIdx.x % 32; i < width; i += 32) dst[i] = factor * src[i];
}

// warpIndex numbers the warps of a one-dimensional grid.
DEVICE i64 warpIndex() { return (blockIdx.x * (i64)blockDim.x + threadIdx.x) / 32; }
