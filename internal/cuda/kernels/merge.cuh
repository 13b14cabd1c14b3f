// The one order in which the tiles of a row are merged, so that scoring, training and sampling agree to the bit.
//
// Chain c is tiles c, c + 32, c + 64 and so on, merged in that order. A warp then merges the 32 chains as a tree.
#pragma once
#include "head.cuh"

struct Merger {
    const Partials& partials;
    float gain;

    // merge joins disjoint sets of tokens. A NaN sum stays NaN.
    DEVICE Moments merge(Moments a, Moments b) const {
        Moments high = b.ref > a.ref ? b : a, low = b.ref > a.ref ? a : b;
        float gap = fmaxf((low.ref - high.ref) * (gain * LOG2E), -200.0f), weight = fastExp2(gap);
        float dot = partials.total ? a.dot + b.dot : fmaf(weight, fmaf(gap, low.sum, low.dot), high.dot);
        return {high.ref, fmaf(weight, low.sum, high.sum), dot};
    }

    DEVICE Moments chain(int r, int c) const {
        constexpr int AT_ONCE = 10;  // loads in flight: the kernel waits for little else
        const Partials& p = partials;
        Moments m = {-INF, 0, 0};
        for (int first = c; first < p.tiles; first += 32 * AT_ONCE) {
            Moments loaded[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                i64 tile = first + 32 * i, at = tile * p.stride + r;
                loaded[i] = {-INF, 0, 0};
                if (tile < p.tiles) loaded[i] = {p.ref[at], p.sum[at], p.dot ? p.dot[at] : 0};
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) m = merge(m, loaded[i]);
        }
        return m;
    }

    // tree takes chain c from lane c, and gives every lane the row's Moments.
    DEVICE Moments tree(Moments m) const {
#pragma unroll
        for (int step = 16; step > 0; step /= 2) {
            auto other = [&](float x) { return __shfl_xor_sync(ALL_LANES, x, step); };
            m = merge(m, {other(m.ref), other(m.sum), other(m.dot)});
        }
        if (partials.dot == nullptr) m.dot = 0;
        return m;
    }
};
