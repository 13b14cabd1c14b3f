// What the attention kernels share.
//
// The launcher cuts every sequence's rows into tiles. Queries and keys are rotated before they meet, and
// the backward kernels turn their gradients back.
//
// Scores are kept in base 2. `lse` holds log2 Σ 2^score and `delta` holds dOut·out, for each query. With
// the weight w = 2^(score − lse), the gradient of q·k is w·(dOut·v − delta)·scale.
#pragma once
#include "layers.cuh"

constexpr int TILE = 64;  // positions
constexpr int PAGE = 16;  // kernel.PageSize

// Lower than any score, and finite, so that the difference of two running maxima is never NaN.
constexpr float NO_SCORE = -3.0e38f;

// Span is a kernel.Span. Without a cache, `source` is the number of its Segment.
struct alignas(16) Span {
    int first, length, position, source;
};

struct Segment {
    int first, length, prefix, prefixLength;
};

struct Attention {
    Matrix q, k, v, out;
    Matrix cache;  // a page is [key-value head][keys, values][slot][dim]
    float* lse;
    const float* angles;
    const Span* tiles;
    const Segment* segments;
    const int* pageTable;
    i64 rows, heads, kvHeads, dim;
    i64 window;  // longer than any sequence if there is none
    double factor;

    DEVICE int group() const { return (int)heads / (int)kvHeads; }
    DEVICE int firstSeen(int position) const { return max(0, position + 1 - (int)window); }
    DEVICE bool sees(int query, int key) const { return (u32)(query - key) < (u32)window; }
    DEVICE float scale() const { return factor; }
    DEVICE float toScore() const { return __fmul_rn(scale(), LOG2E); }
    DEVICE i64 statistic(int head, int row) const { return head * rows + row; }
    DEVICE const float* anglesAt(int position) const { return angles ? angles + position * dim : nullptr; }
};

// KeyTask is some of the work on the gradients of the keys and values in a few tiles. The queries that see
// them are in the first of those and in the tiles that follow it; step s is head s%group of tile s/group among them.
struct KeyTask {
    int tile, tiles;
    int begin, end;  // steps
    int partial;     // where the sums of its first tile go if that has several tasks, or else −1
};

struct AttentionGrad : Attention {
    Matrix dQ, dK, dV, dOut;
    float* delta;
    const KeyTask* tasks;
    float4* partials;
};

// Placement finds the row of each position of a sequence in a packed batch.
struct Placement {
    int prefix, prefixLength, own;

    DEVICE int row(int t) const { return t + (t < prefixLength ? prefix : own); }
};

DEVICE Placement placementOf(const Attention& p, const Span& span) {
    const Segment segment = p.segments[span.source];
    return {segment.prefix, segment.prefixLength, span.first - span.position};
}

// History finds one head's keys and values at each position of a span's sequence.
template <class Element>
struct History {
    bool paged;
    Element *keys, *values;
    int keyStride, valueStride;
    const int* pages;
    int dim;
    Placement placement;

    DEVICE History(const Attention& p, const Span& span, int kvHead, bool paged) : paged(paged), dim(p.dim) {
        if (paged) {
            keys = p.cache.at<Element>(0, kvHead * 2 * PAGE * dim), values = keys + PAGE * dim;
            keyStride = valueStride = p.cache.stride;
            pages = p.pageTable + span.source;
            return;
        }
        keys = p.k.at<Element>(0, kvHead * dim), values = p.v.at<Element>(0, kvHead * dim);
        keyStride = p.k.stride, valueStride = p.v.stride;
        placement = placementOf(p, span);
    }

    DEVICE i64 offset(u32 t, int stride) const {
        return paged ? (i64)pages[t / PAGE] * stride + t % PAGE * dim : (i64)placement.row(t) * stride;
    }

    DEVICE Element* key(int t) const { return keys + offset(t, keyStride); }
    DEVICE Element* value(int t) const { return values + offset(t, valueStride); }
};

// turn spells out its roundings, which must be the same in every kernel.
DEVICE void turn(float& low, float& high, float cosine, float sine) {
    const float turnedLow = fmaf(low, cosine, -__fmul_rn(high, sine));
    high = fmaf(high, cosine, __fmul_rn(low, sine));
    low = turnedLow;
}

// Pairs is 16 bytes from each half of a head, turned unless angles is null. A head of odd size is never turned.
template <class Element, bool WHOLE = false>
struct Pairs {
    static constexpr int COUNT = 16 / sizeof(Element);
    float low[COUNT], high[COUNT];
    int column, half, dim;

    DEVICE Pairs(const Element* head, const float* angles, int column, int dim, float direction = 1)
        : column(column), half((dim + 1) / 2), dim(dim) {
        const auto lows = load<COUNT, WHOLE>(head + column, half - column);
        const auto highs = load<COUNT, WHOLE>(head + half + column, dim - half - column);
        const int turned = angles ? half - column : 0;
        const auto cosines = load<COUNT, WHOLE>(angles + column, turned);
        const auto sines = load<COUNT, WHOLE>(angles + half + column, turned);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            low[i] = lows[i];
            high[i] = highs[i];
            if (angles) turn(low[i], high[i], cosines[i], direction * sines[i]);
        }
    }

    DEVICE void write(Element* head) const {
        store<WHOLE>(head + column, low, half - column);
        store<WHOLE>(head + half + column, high, dim - half - column);
    }
};
