// The backward pass of attention on tensor cores. Two kernels both recompute the scores: one owns queries
// and the other keys and values. So no two blocks add to one gradient, and the results are reproducible.
// variant HEAD_DIM: 16 32 48 64 80 96 112 128
#if __CUDA_ARCH__ >= 800
#include "attention_tiles.cuh"

// A tile is taken in strips, so that its two sets of scores fit in the registers.
constexpr int STRIP = DIM <= 64 ? 32 : 16;

// The launcher's tiledShared is the size of this.
struct Shared {
    Stage stages[2];
    float lse[2][TILE], delta[2][TILE];
};

DEVICE float dotPair(u32 a, u32 b) {
    return __uint_as_float(a << 16) * __uint_as_float(b << 16) + __uint_as_float(a & 0xffff0000u) * __uint_as_float(b & 0xffff0000u);
}

// turnBack takes sums of weighted rows to the gradient of unrotated queries or keys. Both elements
// of a pair are in one lane, since DIM/2 is a multiple of 8.
DEVICE void turnBack(Sums<DIM>& sums, const Attention& p, const Span& span) {
    const float scale = p.scale();
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const float* angles = p.anglesAt(span.position + min(rowOf(i), span.length - 1));
#pragma unroll
        for (int low = 0; low < DIM / 16; low++) {
            const int high = low + DIM / 16;
            const float2 cosine = angles ? *(const float2*)(angles + columnOf(low, i)) : float2{1, 1};
            const float2 sine = angles ? *(const float2*)(angles + columnOf(high, i)) : float2{0, 0};
            turn(sums[low][i], sums[high][i], scale * cosine.x, -scale * sine.x);
            turn(sums[low][i + 1], sums[high][i + 1], scale * cosine.y, -scale * sine.y);
        }
    }
}

// queryGrad also leaves delta, for keyValueGrad.
KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 4 : 2) queryGrad(const AttentionGrad p) {
    Stage(&stages)[2] = sharedMemory<Shared>().stages;
    const u32 heads = p.heads, head = blockIdx.x % heads;
    const Span span = p.tiles[(gridDim.x - 1 - blockIdx.x) / heads];
    const History<bf16> history(p, span, head / p.group(), false);
    const int end = span.position + span.length, last = (end - 1) / TILE;
    const i64 statistics = p.statistic(head, span.first);
    const float toScore = p.toScore();

    Operand q, dO, o;
    fetchHead(stages[1].first, p.q, span, head);
    fetchHead(stages[1].second, p.dOut, span, head);
    fetchHead(stages[0].first, p.out, span, head);
    float lse[2], delta[2];
#pragma unroll
    for (int r = 0; r < 2; r++) lse[r] = rowOf(2 * r) < span.length ? p.lse[statistics + rowOf(2 * r)] : 0;
    awaitCopies();
    loadOperand(o, stages[0].first + warpRow());
    __syncthreads();  // the first keys take the place of out
    fetchKeysAndValues(stages[0], history, 0, end);
    loadOperand(q, stages[1].first + warpRow());
    loadOperand(dO, stages[1].second + warpRow());
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float dot = 0;
#pragma unroll
        for (int k = 0; k < DIM / 16; k++) dot += dotPair(dO[k][r], o[k][r]) + dotPair(dO[k][r + 2], o[k][r + 2]);
        delta[r] = sumLanes(dot, 1, 4);
        if (laneIndex() % 4 == 0 && rowOf(2 * r) < span.length) p.delta[statistics + rowOf(2 * r)] = delta[r];
    }

    Sums<DIM> dQ = {};
    for (int tile = 0; tile <= last; tile++) {
        awaitCopies();
        if (tile < last) fetchKeysAndValues(stages[~tile & 1], history, tile + 1, end);
        const Stage& stage = stages[tile & 1];
        const int ahead = span.position - tile * TILE;  // of the queries, over these keys
        const int seenByWarp = warpRow() < span.length ? min(TILE, ahead + warpRow() + 16) : 0;
#pragma unroll 1
        for (int strip = 0; strip < seenByWarp; strip += STRIP) {
            Sums<STRIP> scores, dScores;
            dotRows<STRIP>(scores, q, stage.first + strip);
            dotRows<STRIP>(dScores, dO, stage.second + strip);
#pragma unroll
            for (int block = 0; block < STRIP / 8; block++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const bool seen = strip + columnOf(block, i) <= ahead + rowOf(i);
                    const float weight = seen ? quickExp2(scores[block][i] * toScore - lse[i / 2]) : 0;
                    dScores[block][i] = weight * (dScores[block][i] - delta[i / 2]);
                }
            addWeightedRows<STRIP>(dQ, dScores, stage.first + strip);
        }
    }
    turnBack(dQ, p, span);
    writeHead(p.dQ, span, head, dQ, stages[~last & 1].first);
}

// KeySums is a thread's share of the sums for a tile's keys and values.
struct KeySums {
    Sums<DIM> dK = {}, dV = {};

    DEVICE static float4* partial(const AttentionGrad& p, int index, int kvHead) {
        return p.partials + (index * p.kvHeads + kvHead) * (2 * TILE * DIM / 4) + threadIdx.x;
    }

    DEVICE void save(float4* to) const {
#pragma unroll
        for (int i = 0; i < DIM / 4; i++) {
            const float(&s)[4] = (i % 2 ? dV : dK)[i / 2];
            to[i * TILE_THREADS] = {s[0], s[1], s[2], s[3]};
        }
    }

    DEVICE void add(const float4* from) {
#pragma unroll
        for (int i = 0; i < DIM / 4; i++) {
            float(&s)[4] = (i % 2 ? dV : dK)[i / 2];
            const float4 term = from[i * TILE_THREADS];
            s[0] += term.x, s[1] += term.y, s[2] += term.z, s[3] += term.w;
        }
    }

    DEVICE void finish(const AttentionGrad& p, const Span& span, int kvHead, Stage& idle) {
        turnBack(dK, p, span);
        writeHead(p.dK, span, kvHead, dK, idle.first);
        writeHead(p.dV, span, kvHead, dV, idle.second);
    }
};

// Here the scores are transposed: rows are keys and columns are queries. Queries past the end of
// their tile need no mask, since they and their dOut are zeros.
KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 3 : 2) keyValueGrad(const AttentionGrad p) {
    Shared& shared = sharedMemory<Shared>();
    const u32 kvHeads = p.kvHeads, kvHead = blockIdx.x % kvHeads, group = p.group();
    const KeyTask task = p.tasks[blockIdx.x / kvHeads];
    const Span span = p.tiles[task.tile];
    const float toScore = p.toScore();

    // A step's tile is looked up a step before it is fetched, so that the fetch does not wait for it.
    const auto tileOf = [&](int step) { return p.tiles[task.tile + min(step, task.end - 1) / group]; };
    const auto fetchQueries = [&](const Span& queries, int step) {
        const int head = kvHead * group + step % group, i = threadIdx.x % TILE;
        fetchHead(shared.stages[step & 1].first, p.q, queries, head);
        fetchHead(shared.stages[step & 1].second, p.dOut, queries, head);
        const bool takesLse = threadIdx.x < TILE;
        const float* from = (takesLse ? p.lse : p.delta) + p.statistic(head, queries.first + min(i, queries.length - 1));
        copyAsync<4>(&(takesLse ? shared.lse : shared.delta)[step & 1][i], from, i < queries.length ? 4 : 0);
    };

    Operand k, v;
    Stage& own = shared.stages[~task.begin & 1];
    Span queries = tileOf(task.begin), next = tileOf(task.begin + 1);
    fetchHead(own.first, p.k, span, kvHead);
    fetchHead(own.second, p.v, span, kvHead);
    fetchQueries(queries, task.begin);
    awaitCopies();
    loadOperand(k, own.first + warpRow());
    loadOperand(v, own.second + warpRow());

    KeySums sums;
    for (int step = task.begin; step < task.end; step++) {
        const int ahead = queries.position - span.position, count = warpRow() < span.length ? queries.length : 0;
        awaitCopies();
        if (step + 1 < task.end) fetchQueries(next, step + 1);
        queries = next, next = tileOf(step + 2);
        const Stage& stage = shared.stages[step & 1];
#pragma unroll 1
        for (int strip = ahead ? 0 : warpRow() / STRIP * STRIP; strip < count; strip += STRIP) {
            Sums<STRIP> weights, dScores;
            dotRows<STRIP>(weights, k, stage.first + strip);
            dotRows<STRIP>(dScores, v, stage.second + strip);
#pragma unroll
            for (int block = 0; block < STRIP / 8; block++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int query = strip + columnOf(block, i);
                    const bool sees = rowOf(i) <= ahead + query;
                    weights[block][i] = sees ? quickExp2(weights[block][i] * toScore - shared.lse[step & 1][query]) : 0;
                    dScores[block][i] = weights[block][i] * (dScores[block][i] - shared.delta[step & 1][query]);
                }
            addWeightedRows<STRIP>(sums.dV, weights, stage.second + strip);
            addWeightedRows<STRIP>(sums.dK, dScores, stage.first + strip);
        }
    }
    if (task.partial >= 0) sums.save(KeySums::partial(p, task.partial, kvHead));
    else sums.finish(p, span, kvHead, shared.stages[task.end & 1]);
}

// addPartials finishes the tiles that had several tasks. Here begin and end count partial sums.
KERNEL __launch_bounds__(TILE_THREADS) addPartials(const AttentionGrad p) {
    const u32 kvHeads = p.kvHeads, kvHead = blockIdx.x % kvHeads;
    const KeyTask task = p.tasks[blockIdx.x / kvHeads];
    KeySums sums;
    for (int i = task.begin; i < task.end; i++) sums.add(KeySums::partial(p, i, kvHead));
    sums.finish(p, p.tiles[task.tile], kvHead, sharedMemory<Stage>());
}
#endif
