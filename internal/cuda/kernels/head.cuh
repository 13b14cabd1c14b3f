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
struct Moments {
    float ref, sum, dot;
};

// Partials holds Moments for each part of the vocabulary, as [part, stride] arrays.
struct Partials {
    float *ref, *sum;
    float* dot;     // null unless entropy is wanted
    float* target;  // u of each row's target
    i64 stride;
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

// The columns in a tile of the Hopper kernel.
constexpr int TILE_COLUMNS = 256;

DEVICE float fastExp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float capped(float y, float squash) { return y == -INF ? y : tanhf(y * squash); }

// shiftFor keeps −Inf − −Inf from making a NaN where every token is forbidden.
DEVICE float shiftFor(float ref) { return ref == -INF ? 0.0f : ref; }

// addDot adds e·log₂ e, which is 0 and not NaN for a forbidden token.
DEVICE float addDot(float dot, float e, float log2e) { return fmaf(e, fmaxf(log2e, -200.0f), dot); }

// merge joins disjoint sets of tokens. gain2 is the gain times log₂ e. A NaN sum stays NaN.
DEVICE Moments merge(Moments a, Moments b, float gain2) {
    Moments high = b.ref > a.ref ? b : a, low = b.ref > a.ref ? a : b;
    float gap = fmaxf((low.ref - high.ref) * gain2, -200.0f), weight = fastExp2(gap);
    return {high.ref, fmaf(weight, low.sum, high.sum), fmaf(weight, fmaf(gap, low.sum, low.dot), high.dot)};
}

DEVICE const float* productsOf(const Logits& l, int r) {
    return l.products + (l.byLive ? l.rows[r].live : r) * l.stride - l.first;
}

// toU also turns −0 into 0, so that equal logits have equal bits.
DEVICE float toU(float product, const float* bias, int v, float squash) {
    float y = product + (bias ? bias[v] : 0.0f);
    return squash != 0 ? capped(y, squash) + 0.0f : y;
}

// tokenAt names element i of this thread's share of segment blockIdx.x.
DEVICE int tokenAt(const Logits& l, int i) {
    return (int)l.first + blockIdx.x * SEGMENT + i * SEGMENT_THREADS + threadIdx.x;
}

// loadSegment gives −Inf beyond the last token.
DEVICE void loadSegment(const Logits& l, int r, float (&u)[PER_THREAD]) {
    const float* products = productsOf(l, r);
    int end = l.end;
    float squash = l.squash;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) u[i] = tokenAt(l, i) < end ? products[tokenAt(l, i)] + 0.0f : -INF;
    if (l.bias == nullptr && squash == 0) return;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        if (tokenAt(l, i) < end) u[i] = toU(u[i], l.bias, tokenAt(l, i), squash);
    }
}

DEVICE float largestOf(const float (&u)[PER_THREAD]) {
    float largest = -INF;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) largest = fmaxf(largest, u[i]);
    return blockReduce(largest, Larger());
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
    int packs = w.hiddenStride == 1 && ((u64)x | (u64)row) % 16 == 0 ? hidden / n : 0;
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
