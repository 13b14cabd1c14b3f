// The search for the last token that a filter keeps, by one block of threads for one row.
//
// Every token has a key, and a larger key sorts first. Every token also has a weight: 1 for top-k, and its
// mass for top-p. The last token kept is the one that has at most a limit of weight before it, and more than
// that through it. Weights are whole numbers, so the order in which atomics add them does not matter.
//
// Top-p alone reads every tile, twice. So a row may have a cluster of two blocks, whose second is a helper:
// it takes half of the tiles in those two passes, and does nothing else.
#pragma once
#include "cluster.cuh"
#include "draw.cuh"

constexpr int SEARCH_THREADS = 1024, DIGIT_BITS = 11, DIGITS = 5, BINS = 1 << DIGIT_BITS;
static_assert(32 + ID_BITS == DIGITS * DIGIT_BITS, "the digits make up a key");
static_assert(BINS == 2 * SEARCH_THREADS, "a thread scans two bins");

DEVICE bool isHelper() { return rankInCluster() > 0; }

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

// Floor admits the tokens whose key is at least a given one.
struct Floor {
    float u;
    int lastTie;

    DEVICE Floor(u64 key, int vocab) : u(key ? valueOf(key) : -INF), lastTie(min(tokenOf(key), vocab - 1)) {}
    DEVICE bool admits(float tokenU, int token) const { return (tokenU > u) | (tokenU == u) & (token <= lastTie); }
};

// Tokens are those of one row, in tiles whose largest u is known.
struct Tokens {
    const Kept& kept;
    const Partials& partials;
    int r;
    float gain2, ref;
    float unit;           // the mass of the largest token
    bool paired = false;  // the tiles are dealt to the warps of both blocks

    DEVICE float refOf(int tile) const { return partials.ref[tile * partials.stride + r]; }
    DEVICE u64 massOf(float u) const { return __float2ull_rn(fastExp2((u - ref) * gain2) * unit); }

    // binOf cuts the 32 halvings of probability below the largest token's into equal parts. Adding 2²³
    // leaves a whole number in the low bits of a float.
    DEVICE int binOf(float u) const {
        return __float_as_int(fminf((ref - u) * (gain2 * (BINS / 32)), BINS - 1) + 0x1p23f) & (BINS - 1);
    }

    // eachTile deals the tiles for which wanted is true to the warps, and calls f(first, run) with each lane's
    // share. A warp's loads run ahead of its work.
    template <class Wanted, class F>
    DEVICE void eachTile(Wanted wanted, F f) const {
        int lane = threadIdx.x % 32, tiles = partials.tiles, warps = SEARCH_THREADS / 32 << paired;
#pragma unroll 1
        for (int base = (isHelper() * SEARCH_THREADS + threadIdx.x) / 32; base < tiles; base += 32 * warps) {
            u32 left = __ballot_sync(ALL_LANES, base + lane * warps < tiles && wanted(base + lane * warps));
            if (left == 0) continue;
            auto firstOf = [&](u32 set) { return (base + max(__ffs(set) - 1, 0) * warps) * TILE_COLUMNS + lane * PER_LANE; };
            auto rest = [](u32 set) { return set & set - 1; };
            Kept::Run run = kept.at(r, firstOf(left));
#pragma unroll 1
            for (; left; left = rest(left)) {
                Kept::Run next = kept.at(r, firstOf(rest(left)));
                kept.prefetch(r, firstOf(rest(rest(rest(left)))));
                f(firstOf(left), run);
                run = next;
            }
        }
    }

    // eachRun skips the tiles in which floor admits no token.
    template <class F>
    DEVICE void eachRun(Floor floor, F f) const {
        eachTile([&](int tile) { return refOf(tile) >= floor.u; }, f);
    }

    // eachInBin calls f(key) for the tokens of one bin that floor admits, which are few.
    template <class F>
    DEVICE void eachInBin(Floor floor, int bin, F f) const {
        eachRun(floor, [&](int first, const Kept::Run& run) {
            u32 found = 0;
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) found |= (binOf(run.u[i]) == bin) << i;
            for (; found; found &= found - 1) {
                int i = __ffs(found) - 1;
                float u = run.u[0];
#pragma unroll
                for (int j = 1; j < PER_LANE; j++) u = j == i ? run.u[j] : u;
                if (floor.admits(u, first + i)) f(keyOf(u, first + i));
            }
        });
    }
};

// Searcher lives in shared memory. All threads call its methods.
struct Searcher {
    static constexpr int ROOM = 3072;

    Histogram h;
    u64 keys[ROOM];
    u32 count;

    // floorFor returns a key that at least k tokens reach: the k-th of the tiles' largest, rounded down to
    // two digits. That spares reading all but about k tiles.
    DEVICE u64 floorFor(const Tokens& tokens, int k) {
        int tiles = tokens.partials.tiles;
        if (k > tiles) return 0;
        Cut ofTiles = cutByDigits(h, k - 1, 2, [&](Tally tally) {
            for (int tile = threadIdx.x; tile < tiles; tile += SEARCH_THREADS) tally.add(keyOf(tokens.refOf(tile), tile), 1);
        });
        return max(ofTiles.key, leastKeyOf(-INF));
    }

    // cut keeps k of the tokens that floor admits or, if k is 0, the share topP of their mass. One pass finds
    // the bin that holds the Cut, and one collects that bin. Only if it has more tokens than there is room
    // for does every digit take a pass too. A helper gets no result.
    DEVICE Cut cut(const Tokens& tokens, Floor floor, int k, double topP) {
        auto weigh = [&](float u) { return k ? 1 : tokens.massOf(u); };
        Tokens share = tokens;
        share.paired = k == 0 && clusterSize() > 1;
        h.clear();
        if (threadIdx.x == 0) count = 0;
        share.eachRun(floor, [&](int first, const Kept::Run& run) {
            int bins[PER_LANE];
            u64 weights[PER_LANE];
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) {
                u64 mass = tokens.massOf(run.u[i]);
                bins[i] = tokens.binOf(run.u[i]);
                weights[i] = !floor.admits(run.u[i], first + i) ? 0 : k ? 1 : mass;
            }
            h.add(bins, weights);
        });
        u64 limit = h.locate(share.paired, [&](u64 total) { return k ? k - 1 : min((u64)(topP * total), total - 1); });
        u64 before = h.before;
        int bin = h.bin;
        Searcher* first = inBlock(this, 0);
        share.eachInBin(floor, bin, [&](u64 key) {
            u32 place = atomicAdd(&first->count, 1);
            if (place < ROOM) first->keys[place] = key;
        });
        share.paired ? syncCluster() : __syncthreads();
        if (isHelper()) return {};
        Cut inBin = cutInBin(tokens, floor, bin, limit - before, weigh);
        return {inBin.key, before + inBin.weight};
    }

    template <class F>
    DEVICE Cut cutInBin(const Tokens& tokens, Floor floor, int bin, u64 limit, F weigh) {
        u32 collected = count, lane = threadIdx.x % 32;
        __syncthreads();  // count is free for its next use
        if (collected <= 32) {
            u64 key = keys[min(lane, collected - 1)];
            return cutInWarp(limit, key, lane < collected ? weigh(valueOf(key)) : 0, collected);
        }
        return cutByDigits(h, limit, DIGITS, [&](Tally tally) {
            auto add = [&](u64 key) { tally.add(key, weigh(valueOf(key))); };
            if (collected > ROOM) return tokens.eachInBin(floor, bin, add);
#pragma unroll 1
            for (int i = threadIdx.x; i < collected; i += SEARCH_THREADS) add(keys[i]);
        });
    }
};
