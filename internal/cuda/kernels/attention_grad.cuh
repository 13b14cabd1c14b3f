// What the backward passes on tensor cores share. Two kernels both recompute the scores: one owns queries
// and the other keys and values. So no two blocks add to one gradient, and the results are reproducible.
#pragma once
#include "attention_sums.cuh"

// dotOutputs sets delta, with eight lanes for each head of each row.
KERNEL dotOutputs(const AttentionGrad p) {
    const i64 row = globalThread() / 8 / p.heads, head = globalThread() / 8 % p.heads;
    const int width = row < p.rows ? DIM : 0;
    float sum = 0;
#pragma unroll
    for (int first = 0; first < DIM; first += 64) {
        const int column = first + threadIdx.x % 8 * 8;
        const auto out = load<8, true>(p.out.at<bf16>(row, head * DIM + column), width - column);
        const auto dOut = load<8, true>(p.dOut.at<bf16>(row, head * DIM + column), width - column);
#pragma unroll
        for (int i = 0; i < 8; i++) sum += out[i] * dOut[i];
    }
    sum = sumLanes(sum, 1, 8);
    if (width && threadIdx.x % 8 == 0) p.delta[p.statistic(head, row)] = sum;
}

// QueryStatistics are those of a lane's two queries.
struct QueryStatistics {
    float lse[2], delta[2];

    DEVICE QueryStatistics(const AttentionGrad& p, const Span& span, int head) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const i64 at = p.statistic(head, span.first + rowOf(2 * r));
            lse[r] = rowOf(2 * r) < span.length ? p.lse[at] : 0;
            delta[r] = rowOf(2 * r) < span.length ? p.delta[at] : 0;
        }
    }
};

// fetchStatistic starts to copy the lse (in the first 64 threads) or the delta of a tile's query to
// place(query, which). Queries past the end of the tile get zeros. They need no mask, since they and their
// dOut are zeros too.
template <class Place>
DEVICE void fetchStatistic(const AttentionGrad& p, const Span& queries, int head, Place place) {
    const int query = threadIdx.x % TILE, which = threadIdx.x / TILE % 2;
    const float* from = (which ? p.delta : p.lse) + p.statistic(head, queries.first + min(query, queries.length - 1));
    copyAsync<4>(place(query, which), from, query < queries.length ? 4 : 0);
}

// turnBack takes sums of weighted rows to the gradient of unrotated queries or keys. Both elements
// of a pair are in one lane, since DIM/2 is a multiple of 8.
template <int BLOCKS>
DEVICE void turnBack(float (&sums)[BLOCKS][4], const Attention& p, const Span& span, int slice = 0) {
    const float scale = p.scale();
    if (!p.angles) return eachSum(sums, [&](int block, int i) { sums[block][i] *= scale; });
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const float* angles = p.angles + (i64)(span.position + max(0, min(rowOf(i), span.length - 1))) * DIM;
#pragma unroll
        for (int low = 0; low < BLOCKS / 2; low++) {
            const int high = low + BLOCKS / 2, column = sliceColumn<BLOCKS>(low, slice) + columnOf(0, i);
            const float2 cosine = *(const float2*)(angles + column), sine = *(const float2*)(angles + DIM / 2 + column);
            turn(sums[low][i], sums[high][i], scale * cosine.x, -scale * sine.x);
            turn(sums[low][i + 1], sums[high][i + 1], scale * cosine.y, -scale * sine.y);
        }
    }
}

// The gradients of keys and values that are wider than this are summed in two slices.
constexpr int SLICE_COLUMNS = DIM < 128 ? DIM : 128, SLICES = DIM / SLICE_COLUMNS;

// KeySums is a thread's share of the sums for a slice of a tile's keys and values.
struct KeySums {
    const AttentionGrad& p;
    int kvHead, slice;
    Sums<SLICE_COLUMNS> dK = {}, dV = {};

    DEVICE float4* partial(int index) const {
        const i64 size = 2 * TILE * SLICE_COLUMNS / 4;
        return p.partials + ((index * p.kvHeads + kvHead) * SLICES + slice) * size + threadIdx.x % TILE_THREADS;
    }

    DEVICE void add(int index) {
        const float4* from = partial(index);
#pragma unroll
        for (int i = 0; i < SLICE_COLUMNS / 4; i++) {
            float(&s)[4] = (i % 2 ? dV : dK)[i / 2];
            const float4 term = from[i * TILE_THREADS];
            s[0] += term.x, s[1] += term.y, s[2] += term.z, s[3] += term.w;
        }
    }

    // write leaves the sums as that partial sum or, for −1, as the gradients of the tile.
    DEVICE void write(const Span& span, int index) {
        if (index < 0) {
            writeHead(p.dV, span, kvHead, dV, slice);
            turnBack(dK, p, span, slice);
            return writeHead(p.dK, span, kvHead, dK, slice);
        }
        float4* to = partial(index);
#pragma unroll
        for (int i = 0; i < SLICE_COLUMNS / 4; i++) {
            const float(&s)[4] = (i % 2 ? dV : dK)[i / 2];
            to[i * TILE_THREADS] = {s[0], s[1], s[2], s[3]};
        }
    }
};

// addPartials finishes a tile that had several tasks. Here begin and end count partial sums, of which
// every tiles-th is its own.
KERNEL __launch_bounds__(TILE_THREADS) addPartials(const __grid_constant__ AttentionGrad p) {
    const u32 kvHeads = p.kvHeads;
    const KeyTask task = p.tasks[blockIdx.x / kvHeads];
    KeySums sums = {p, (int)(blockIdx.x % kvHeads), (int)blockIdx.y};
    for (int i = task.begin; i < task.end; i += task.tiles) sums.add(i);
    sums.write(p.tiles[task.tile], -1);
}
