// What the attention kernels share.
//
// Queries and keys are rotated in place before any of them runs, and the backward kernels turn their
// gradients back. Row t of `angles` holds dim/2 cosines and then dim/2 sines for position t.
//
// Scores are kept in base 2. `lse` holds log2 Σ 2^score and `delta` holds dOut·out, for each query,
// as [sequence][head][position]. With p = 2^(score − lse), the gradient of q·k is p·(dOut·v − delta)/√dim.
#pragma once
#include "layers.cuh"

// Lower than any score, and finite, so that the difference of two running maxima is never NaN.
constexpr float NO_SCORE = -3.0e38f;

// HeadLayout locates heads in a row of QKV.
struct HeadLayout {
    int heads, kvHeads, dim;

    DEVICE HeadLayout(i64 heads, i64 kvHeads, i64 dim)
        : heads(heads), kvHeads(kvHeads), dim(dim) {}

    DEVICE int group() const { return heads / kvHeads; }
    DEVICE i64 outWidth() const { return heads * dim; }
    DEVICE i64 kvWidth() const { return kvHeads * dim; }  // also from a key to its value
    DEVICE i64 qkvWidth() const { return (heads + 2 * kvHeads) * dim; }
    DEVICE int key(int kvHead) const { return (heads + kvHead) * dim; }
    DEVICE float scale() const { return 1.0f / sqrtf((float)dim); }
};

// CacheRow is kernel.CacheRow.
struct CacheRow {
    int prefix, prefixLen, start, slot;

    DEVICE int position() const { return prefixLen + slot - start; }
    DEVICE i64 slotOf(int t) const { return t < prefixLen ? prefix + t : start + (t - prefixLen); }
};

DEVICE void turn(float& low, float& high, float cosine, float sine) {
    const float turnedLow = low * cosine - high * sine;
    high = high * cosine + low * sine;
    low = turnedLow;
}
