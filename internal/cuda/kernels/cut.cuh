// Finding the last token that a filter keeps, without sorting.
//
// Every token has a key, and a larger key sorts first. Every token also has a weight: 1 for top-k, and its
// mass for top-p. The last token kept is the one that has at most a limit of weight before it, and more than
// that through it. Weights are whole numbers, so the order in which atomics add them does not matter.
#pragma once
#include "cluster.cuh"
#include "draw.cuh"

constexpr int SEARCH_THREADS = 1024, DIGIT_BITS = 11, DIGITS = 5, BINS = 1 << DIGIT_BITS;
static_assert(32 + ID_BITS == DIGITS * DIGIT_BITS, "the digits make up a key");
static_assert(BINS == 2 * SEARCH_THREADS, "a thread scans two bins");

// Histogram lives in shared memory, which has fast atomics for 32 bits only. All threads call its methods but add.
struct Histogram {
    u32 low[BINS], high[BINS];
    u64 ofWarp[32];
    u64 before, weight;  // of the bin that locate found
    int bin;

    DEVICE void clear() {
        for (int i = threadIdx.x; i < BINS; i += SEARCH_THREADS) low[i] = high[i] = 0;
        __syncthreads();
    }

    // add looks for carries only once all its additions are under way.
    template <int n>
    DEVICE void add(const int (&at)[n], const u64 (&weights)[n]) {
        u32 old[n];
#pragma unroll
        for (int i = 0; i < n; i++) old[i] = (u32)weights[i] ? atomicAdd(&low[at[i]], (u32)weights[i]) : 0;
        u32 upper[n], any = 0;
#pragma unroll
        for (int i = 0; i < n; i++) any |= upper[i] = (u32)(weights[i] >> 32) + (old[i] > ~(u32)weights[i]);
        if (any == 0) return;
#pragma unroll
        for (int i = 0; i < n; i++) {
            if (upper[i]) atomicAdd(&high[at[i]], upper[i]);
        }
    }

    DEVICE u64 weightOf(int i) const { return (u64)high[i] << 32 | low[i]; }

    // locate finds the bin in which the running sum passes limitOf(total), and returns that limit. Paired
    // blocks count each other's weights too.
    template <class F>
    DEVICE u64 locate(bool paired, F limitOf) {
        paired ? syncCluster() : __syncthreads();  // every weight is in
        int lane = threadIdx.x % 32, first = 2 * threadIdx.x;
        u64 a = weightOf(first), b = weightOf(first + 1);
        if (paired) {
            const Histogram* other = inBlock(this, rankInCluster() ^ 1);
            a += other->weightOf(first), b += other->weightOf(first + 1);
        }
        u64 through = runningSum(a + b);
        if (lane == 31) ofWarp[threadIdx.x / 32] = through;
        __syncthreads();
        u64 warps = runningSum(ofWarp[lane]), limit = limitOf(__shfl_sync(ALL_LANES, warps, 31));
        u64 start = __shfl_sync(ALL_LANES, warps - ofWarp[lane], threadIdx.x / 32) + through - a - b;
        if (start <= limit && limit < start + a) bin = first, before = start, weight = a;
        if (start + a <= limit && limit < start + a + b) bin = first + 1, before = start + a, weight = b;
        __syncthreads();
        return limit;
    }

    DEVICE static u64 runningSum(u64 x) {
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            u64 earlier = __shfl_up_sync(ALL_LANES, x, step);
            if (threadIdx.x % 32 >= step) x += earlier;
        }
        return x;
    }
};

// Cut is the last token kept, and the weight of all that are.
struct Cut {
    u64 key, weight;
};

// Tally adds the weights of the keys that start with a prefix to a Histogram, by their next digit.
struct Tally {
    Histogram& h;
    u64 prefix;
    int shift;

    DEVICE void add(u64 key, u64 weight) const {
        u64 digit = (key ^ prefix) >> shift;
        if (digit < BINS) h.add<1>({BINS - 1 - (int)digit}, {weight});
    }
};

// cutByDigits finds that many digits of the Cut's key, one at a time. addAll gives a Tally every token, on some thread.
template <class F>
DEVICE Cut cutByDigits(Histogram& h, u64 limit, int digits, F addAll) {
    Cut cut = {0, 0};
#pragma unroll 1
    for (int shift = (DIGITS - 1) * DIGIT_BITS; shift >= (DIGITS - digits) * DIGIT_BITS; shift -= DIGIT_BITS) {
        h.clear();
        addAll(Tally{h, cut.key, shift});
        h.locate(false, [&](u64) { return limit - cut.weight; });
        cut.key |= (u64)(BINS - 1 - h.bin) << shift;
        cut.weight += h.before;
    }
    return {cut.key, cut.weight + h.weight};
}

// cutInWarp finds the Cut among a token for each lane, which is quicker. A lane without one has no weight.
DEVICE Cut cutInWarp(u64 limit, u64 key, u64 weight, int lanes) {
    u64 before = 0;
    for (int lane = 0; lane < lanes; lane++) {
        u64 otherKey = __shfl_sync(ALL_LANES, key, lane), otherWeight = __shfl_sync(ALL_LANES, weight, lane);
        if (otherKey > key) before += otherWeight;
    }
    int last = __ffs(__ballot_sync(ALL_LANES, before <= limit && limit < before + weight)) - 1;
    return {__shfl_sync(ALL_LANES, key, last), __shfl_sync(ALL_LANES, before + weight, last)};
}
