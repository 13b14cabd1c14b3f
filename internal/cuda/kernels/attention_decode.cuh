// The part of attention_tiled.cu for sequences that each have one new row.
//
// A block takes one key-value head of one sequence, and the rows of its products are the queries that
// share it. It rotates them, and stores the new key and value, itself. In each round every working warp
// takes one tile of keys, and then the first four warps merge their parts.
#pragma once
#include "attention_pages.cuh"

constexpr int MERGERS = 128, MERGED = QUERIES * DIM / MERGERS;

// takeNewRow puts the turned queries and key, and the value, in shared memory, and the last two in the cache.
DEVICE void takeNewRow(Decoding& shared, const Attention& p, const History<bf16>& history, const Span& span, int kvHead, int firstHead, int queries) {
    const int r = (int)(threadIdx.x / (DIM / 16)) - 2, column = threadIdx.x % (DIM / 16) * 8;
    const bool isKey = r == -2, isValue = r == -1;
    const bf16* from = isKey     ? p.k.at<bf16>(span.first, kvHead * DIM)
                       : isValue ? p.v.at<bf16>(span.first, kvHead * DIM)
                                 : p.q.at<bf16>(span.first, (firstHead + r) * DIM);
    bf16* slot = history.key(span.position) + (isValue ? PAGE * DIM : 0);
    const float* angles = isValue ? nullptr : p.anglesAt(span.position);
    if (angles) prefetch(angles + column), prefetch(angles + DIM / 2 + column);
    awaitPrevious();
    if (r >= queries) return;
    const Pairs<bf16, true> pairs(from, angles, column, DIM);
    TileRow& row = isKey ? shared.key : isValue ? shared.value : shared.queries[r];
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
        *(u32*)&row[column + i] = roundPair(pairs.low[i], pairs.low[i + 1]);
        *(u32*)&row[DIM / 2 + column + i] = roundPair(pairs.high[i], pairs.high[i + 1]);
    }
    if (r < 0 && blockIdx.y == 0) pairs.write(slot);
}

// placeNewRow puts the new row in the tile where it belongs, and zeros after it up to row end.
DEVICE void placeNewRow(Tile& tile, const TileRow& newRow, int row, int end) {
    if (row >= TILE) return;
#pragma unroll 2
    for (u32 piece = row * (DIM / 8) + threadIdx.x % 32; piece < end * (DIM / 8); piece += 32) {
        const u32 r = piece / (DIM / 8), column = piece % (DIM / 8) * 8;
        *(uint4*)&tile[r][column] = r == row ? *(const uint4*)&newRow[column] : uint4{};
    }
    __syncwarp();
}

template <class Fetcher>
DEVICE void decodeRow(const Decode& job) {
    const Attention& p = job.attention;
    allowNext();
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), workers = job.workers, kvHead = blockIdx.x % (u32)p.kvHeads;
    const int firstHead = kvHead * p.group() + blockIdx.y * QUERIES, queries = min(QUERIES, p.group() - (int)blockIdx.y * QUERIES);
    Decoding& shared = sharedMemory<Decoding>();
    Worker *all = (Worker*)(&shared + 1), &own = all[warp];

    // A recording writes no earlier position, so these need not wait.
    const Span span = p.tiles[blockIdx.x / (u32)p.kvHeads];
    const History<bf16> history(p, span, kvHead, true);
    const int last = span.position / TILE;
    const Fetcher fetcher(job, own, kvHead);
    if (warp < workers) {
        const Pages pages(history, warp, span.position);
        fetcher.open();
        fetcher.fetch(0, pages);
        fetcher.fetch(1, pages);
    }
    for (int i = queries * (DIM + 8) / 8 + threadIdx.x; i < sizeof(shared.queries) / 16; i += blockDim.x) ((uint4*)shared.queries)[i] = {};
    const float toScore = p.toScore();

    takeNewRow(shared, p, history, span, kvHead, firstHead, queries);
    __syncthreads();  // every warp needs them
    Operand q;
    loadOperand(q, shared.queries);

    const int query = threadIdx.x / (DIM / MERGED), column = threadIdx.x % (DIM / MERGED) * MERGED;
    Part running;
    float merged[MERGED] = {};
    for (int first = 0, round = 0; first <= last; first += workers, round++) {
        const int working = min(workers, last + 1 - first);
        if (first > 0) __syncthreads();  // the last round's parts have been merged
        if (warp < working) {
            const int newRow = span.position - (first + warp) * TILE;
            const Pages next(history, first + warp + workers, span.position);
            Sums<TILE> weights;
            Sums<DIM> sums = {};
            Part part[1];
            fetcher.await(0, round);
            placeNewRow(own.tiles[0], shared.key, newRow, newRow + 1);
            weigh(weights, part, q, own.tiles[0], {newRow}, toScore);
            fetcher.fetch(0, next);
            fetcher.await(1, round);
            placeNewRow(own.tiles[1], shared.value, newRow, TILE);
#pragma unroll
            for (int block = 0; block < TILE / 8; block++) weights[block][2] = weights[block][3] = 0;
            addWeightedRows<TILE>(sums, weights, own.tiles[1]);
            fetcher.fetch(1, next);
#pragma unroll
            for (int block = 0; block < DIM / 8; block++) *(float2*)&own.sums[laneIndex() / 4][columnOf(block, 0)] = {sums[block][0], sums[block][1]};
            if (laneIndex() % 4 == 0) own.parts[laneIndex() / 4] = part[0];
        }
        __syncthreads();  // from here a thread takes some columns of one query, and needs every warp's
        if (query >= queries) continue;
#pragma unroll 2
        for (int w = 0; w < working; w++) {
            const Merge merge(running, all[w].parts[query]);
#pragma unroll
            for (int i = 0; i < MERGED; i++) merged[i] = merge(merged[i], all[w].sums[query][column + i]);
        }
    }

    if (query >= queries) return;
    const float inverse = 1.0f / running.mass;
    bf16* out = p.out.at<bf16>(span.first, (firstHead + query) * DIM + column);
#pragma unroll
    for (int i = 0; i < MERGED; i++) out[i] = merged[i] * inverse;
}

KERNEL __launch_bounds__(256, DIM <= 64 ? 2 : 1) decode(const __grid_constant__ Decode p) { decodeRow<LaneFetcher>(p); }

#if __CUDA_ARCH__ == 900
KERNEL __launch_bounds__(256, DIM <= 64 ? 2 : 1) decodeOnHopper(const __grid_constant__ Decode p) { decodeRow<EngineFetcher>(p); }
#endif
