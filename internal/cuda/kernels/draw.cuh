// The order of tokens, and the drawing of one.
#pragma once
#include "head.cuh"

// A token's key holds a float and its id. A larger key sorts first, so the lower id wins a tie.
// Adding 0 makes −0 tie with 0.
constexpr int ID_BITS = 23;
constexpr u32 ID_MASK = (1 << ID_BITS) - 1;

DEVICE u32 ordered(float x) {
    u32 bits = __float_as_uint(x);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float unordered(u32 bits) { return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits); }
DEVICE u64 keyOf(float x, int v) { return (u64)ordered(x + 0.0f) << ID_BITS | (~v & ID_MASK); }
DEVICE float valueOf(u64 key) { return unordered(key >> ID_BITS); }
DEVICE int tokenOf(u64 key) { return ~key & ID_MASK; }

// leastKeyOf is at most the key of any token whose float is x.
DEVICE u64 leastKeyOf(float x) { return keyOf(x, ID_MASK); }

// Choice holds a row's settings.
struct Choice {
    u64 noiseKey;
    double topP;
    float pivot;
    int greedy;
};

// Pick is the token that wins the draw within one tile of a row.
struct alignas(16) Pick {
    float odds, u;  // the odds are relative to the tile's Moments.ref
    int token;
};

// noiseBits is kernel.NoiseBits, given key + id·GOLDEN.
constexpr u64 GOLDEN = 0x9e3779b97f4a7c15;
DEVICE u32 noiseBits(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    u32 upper = (x ^ x >> 27) * 0x94d049bb133111eb >> 32;
    return upper ^ upper >> 31;
}

// waitingTime is exp(−kernel.Gumbel(bits)) = −ln(1 − p), to a few parts in a million. It is never 0 or Inf.
DEVICE float waitingTime(u32 bits) {
    bool small = bits < 1u << 28;  // where 1 − p would round p away
    float p = fmaf(small ? bits : ~bits, 0x1p-32f, 0x1p-33f), log2;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log2) : "f"(p));
    float series = p * fmaf(p, fmaf(p, fmaf(p, fmaf(p, 0.2f, 0.25f), 1.0f / 3), 0.5f), 1.0f);
    return small ? series : -LN2 * log2;
}

// Race finds the largest z + Gumbel among one thread's tokens, as the best odds exp(z)/waitingTime.
// That needs no second logarithm, and no division but the last.
struct Race {
    u64 noise;
    int first;
    bool greedy;
    float ref;
    float e = 0, wait = 1, u = -INF;
    int offset = 0;

    // The thread's tokens are counted from first, which is token firstID + first of the whole vocabulary.
    DEVICE Race(const Choice& choice, i64 firstID, int first, float ref)
        : noise(choice.noiseKey + (firstID + first) * GOLDEN), first(first), greedy(choice.greedy), ref(ref) {}

    // Tokens enter in rising order.
    DEVICE void enter(int tokenOffset, float tokenU, float tokenE) {
        float tokenWait = waitingTime(noiseBits(noise + tokenOffset * GOLDEN));
        if (greedy ? tokenU > u : tokenE * wait > e * tokenWait) {
            e = tokenE;
            wait = tokenWait;
            u = tokenU;
            offset = tokenOffset;
        }
    }

    DEVICE Pick pick() const { return {greedy ? (float)(u == ref) : e / wait, u, first + offset}; }
};

DEVICE u64 keyOf(const Pick& pick) { return keyOf(pick.odds, pick.token); }

// Draws is what the kernel that sums a tile needs to draw from it too.
struct Draws {
    const Choice* choices;
    Pick* picks;  // laid out like the Partials; null if nothing is drawn
    i64 firstID;
};

// drawInTile returns the winner among the tokens first + i·step of a tile whose largest u is ref.
DEVICE Pick drawInTile(const Draws& draws, int r, int first, int step, const float (&u)[PER_LANE], float ref,
                       float gain) {
    Race race(draws.choices[r], draws.firstID, first, ref);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) race.enter(step * i, u[i], fastExp2((u[i] - shiftFor(ref)) * (gain * LOG2E)));
    return race.pick();
}
