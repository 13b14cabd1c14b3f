// The search of one row for its Cut, by one block of threads.
//
// Top-p alone reads every tile, twice. So a row may have a cluster of two blocks, whose second is a helper:
// it takes half of the tiles in those two passes, and does nothing else.
#pragma once
#include "cut.cuh"

DEVICE bool isHelper() { return rankInCluster() > 0; }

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
            auto firstOf = [&](u32 set) {
                return (base + max(__ffs(set) - 1, 0) * warps) * TILE_COLUMNS + lane * PER_LANE;
            };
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
            for (int tile = threadIdx.x; tile < tiles; tile += SEARCH_THREADS)
                tally.add(keyOf(tokens.refOf(tile), tile), 1);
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
        if (k == 0 && floor.u == -INF)  // all are admitted
            fillBins(share, floor, [&](float u, int) { return tokens.massOf(u); });
        else fillBins(share, floor, [&](float u, int token) { return floor.admits(u, token) ? weigh(u) : 0; });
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
    DEVICE void fillBins(const Tokens& tokens, Floor floor, F weigh) {
        tokens.eachRun(floor, [&](int first, const Kept::Run& run) {
            int bins[PER_LANE];
            u64 weights[PER_LANE];
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) {
                bins[i] = tokens.binOf(run.u[i]);
                weights[i] = weigh(run.u[i], first + i);
            }
            h.add(bins, weights);
        });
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
