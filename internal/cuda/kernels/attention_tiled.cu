// Attention on tensor cores. A block owns one tile of one head and streams the tiles that it meets
// through two stages of shared memory; scores exist only in registers.
//
// The backward pass is two kernels, which both recompute the scores: one owns queries and the other
// keys and values. So no two blocks add to one gradient, and the results are reproducible.
// variant HEAD_DIM: 16 32 48 64 80 96 112 128
#if __CUDA_ARCH__ >= 800
#include "attention_tiles.cuh"

// The backward kernels take a tile in strips, so that their two sets of scores fit in the registers.
constexpr int STRIP = DIM <= 64 ? 32 : 16;

struct Stage {
    Tile first, second;
};

// The launcher's tiledSharedBytes is the size of this.
struct Shared {
    Stage stages[2];
    float lse[2][TILE], delta[2][TILE];
};

DEVICE Shared& sharedMemory() {
    extern __shared__ uint4 dynamicShared[];
    return *(Shared*)dynamicShared;
}

// Owned is the tile of a block. Those with the most work start first, and a head's are neighbours,
// so that they share its rows in L2.
struct Owned {
    int tile, tiles, head;
    int start, rows;  // rows counts to the end of the sequence
    i64 sequence, firstRow;

    DEVICE Owned(int length, int heads, bool lastFirst) {
        tiles = (length + TILE - 1) / TILE;
        tile = lastFirst ? tiles - 1 - blockIdx.x % tiles : blockIdx.x % tiles;
        head = blockIdx.x / tiles % heads;
        sequence = blockIdx.x / tiles / heads;
        firstRow = sequence * length;
        start = tile * TILE;
        rows = length - start;
    }
};

DEVICE void fetchKeysAndValues(Stage& stage, const bf16* keys, int tile, int length, HeadLayout layout) {
    keys += tile * TILE * layout.qkvWidth();
    fetchTile(stage.first, keys, layout.qkvWidth(), length - tile * TILE);
    fetchTile(stage.second, keys + layout.kvWidth(), layout.qkvWidth(), length - tile * TILE);
}

// turnBack takes sums of weighted rows to the gradient of unrotated queries or keys. Both elements
// of a pair are in one lane, since DIM/2 is a multiple of 8.
DEVICE void turnBack(Sums<DIM>& sums, const float* angles, const Owned& own, float scale) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const float* row = angles + (i64)(own.start + min(rowOf(i), own.rows - 1)) * DIM;
#pragma unroll
        for (int low = 0; low < DIM / 16; low++) {
            const int high = low + DIM / 16;
            const float2 cosine = *(const float2*)(row + columnOf(low, i)), sine = *(const float2*)(row + columnOf(high, i));
            turn(sums[low][i], sums[high][i], scale * cosine.x, -scale * sine.x);
            turn(sums[low][i + 1], sums[high][i + 1], scale * cosine.y, -scale * sine.y);
        }
    }
}

KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 4 : 2)
    attentionForward(bf16* out, float* lse, const bf16* qkv, i64 length, i64 heads, i64 kvHeads, i64) {
    Stage(&stages)[2] = sharedMemory().stages;
    const HeadLayout layout(heads, kvHeads, DIM);
    const Owned own(length, heads, true);
    const float toScore = layout.scale() * LOG2E;
    qkv += own.firstRow * layout.qkvWidth();
    const bf16* keys = qkv + layout.key(own.head / layout.group());

    Operand q;
    fetchTile(stages[1].first, qkv + own.start * layout.qkvWidth() + own.head * DIM, layout.qkvWidth(), own.rows);
    fetchKeysAndValues(stages[0], keys, 0, length, layout);
    awaitCopies();
    loadOperand(q, stages[1].first);

    Sums<DIM> sums = {};
    float highest[2] = {NO_SCORE, NO_SCORE}, mass[2] = {};
    for (int tile = 0; tile <= own.tile; tile++) {
        awaitCopies();
        if (tile < own.tile) fetchKeysAndValues(stages[~tile & 1], keys, tile + 1, length, layout);
        const Stage& stage = stages[tile & 1];

        Sums<TILE> p;
        dotRows<TILE>(p, q, stage.first);
        if (tile == own.tile) {
#pragma unroll
            for (int block = 0; block < TILE / 8; block++)
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (columnOf(block, i) > rowOf(i)) p[block][i] = NO_SCORE;
        }
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float top = NO_SCORE;
#pragma unroll
            for (int block = 0; block < TILE / 8; block++) top = fmaxf(top, fmaxf(p[block][2 * r], p[block][2 * r + 1]));
            top = fmaxf(highest[r], maxLanes(top, 4) * toScore);
            const float fade = quickExp2(highest[r] - top);
            highest[r] = top;
            mass[r] *= fade;
#pragma unroll
            for (int i = 2 * r; i < 2 * r + 2; i++) {
#pragma unroll
                for (int block = 0; block < TILE / 8; block++) {
                    p[block][i] = quickExp2(p[block][i] * toScore - top);
                    mass[r] += p[block][i];
                }
#pragma unroll
                for (int block = 0; block < DIM / 8; block++) sums[block][i] *= fade;
            }
        }
        addWeightedRows<TILE>(sums, p, stage.second);
    }

    lse += (own.sequence * heads + own.head) * length + own.start;
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const float whole = sumLanes(mass[r], 1, 4), inverse = 1.0f / whole;
#pragma unroll
        for (int block = 0; block < DIM / 8; block++) {
            sums[block][2 * r] *= inverse;
            sums[block][2 * r + 1] *= inverse;
        }
        if (laneIndex() % 4 == 0 && rowOf(2 * r) < own.rows) lse[rowOf(2 * r)] = highest[r] + log2f(whole);
    }
    writeTile(out + (own.firstRow + own.start) * layout.outWidth() + own.head * DIM, layout.outWidth(), own.rows, sums,
               stages[~own.tile & 1].first);
}

// attentionQueryGrad also leaves delta, for attentionKeyValueGrad.
KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 4 : 2)
    attentionQueryGrad(bf16* dQkv, float* delta, const bf16* dOut, const bf16* out, const bf16* qkv,
                         const float* lse, const float* angles, i64 length, i64 heads, i64 kvHeads, i64) {
    Stage(&stages)[2] = sharedMemory().stages;
    const HeadLayout layout(heads, kvHeads, DIM);
    const Owned own(length, heads, true);
    const float toScore = layout.scale() * LOG2E;
    const i64 queryAt = (own.firstRow + own.start) * layout.qkvWidth() + own.head * DIM;
    const i64 outAt = (own.firstRow + own.start) * layout.outWidth() + own.head * DIM;
    const i64 statAt = (own.sequence * heads + own.head) * length + own.start;
    const bf16* keys = qkv + own.firstRow * layout.qkvWidth() + layout.key(own.head / layout.group());

    Operand q, dO, o;
    fetchTile(stages[1].first, qkv + queryAt, layout.qkvWidth(), own.rows);
    fetchTile(stages[1].second, dOut + outAt, layout.outWidth(), own.rows);
    fetchTile(stages[0].first, out + outAt, layout.outWidth(), own.rows);
    float ownLse[2], ownDelta[2];
#pragma unroll
    for (int r = 0; r < 2; r++) ownLse[r] = rowOf(2 * r) < own.rows ? lse[statAt + rowOf(2 * r)] : 0;
    awaitCopies();
    loadOperand(o, stages[0].first);
    __syncthreads();  // the first keys take the place of out
    fetchKeysAndValues(stages[0], keys, 0, length, layout);
    loadOperand(q, stages[1].first);
    loadOperand(dO, stages[1].second);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float dot = 0;
#pragma unroll
        for (int k = 0; k < DIM / 16; k++) dot += dotPair(dO[k][r], o[k][r]) + dotPair(dO[k][r + 2], o[k][r + 2]);
        ownDelta[r] = sumLanes(dot, 1, 4);
        if (laneIndex() % 4 == 0 && rowOf(2 * r) < own.rows) delta[statAt + rowOf(2 * r)] = ownDelta[r];
    }

    Sums<DIM> dQ = {};
    for (int tile = 0; tile <= own.tile; tile++) {
        awaitCopies();
        if (tile < own.tile) fetchKeysAndValues(stages[~tile & 1], keys, tile + 1, length, layout);
        const Stage& stage = stages[tile & 1];
        const int ahead = (own.tile - tile) * TILE;  // of the queries' tile, over the keys'
#pragma unroll 1
        for (int strip = 0; strip < TILE && strip < ahead + warpRow() + 16; strip += STRIP) {
            Sums<STRIP> scores, dScores;
            dotRows<STRIP>(scores, q, stage.first + strip);
            dotRows<STRIP>(dScores, dO, stage.second + strip);
#pragma unroll
            for (int block = 0; block < STRIP / 8; block++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const bool seen = strip + columnOf(block, i) <= ahead + rowOf(i);
                    const float p = seen ? quickExp2(scores[block][i] * toScore - ownLse[i / 2]) : 0;
                    dScores[block][i] = p * (dScores[block][i] - ownDelta[i / 2]);
                }
            addWeightedRows<STRIP>(dQ, dScores, stage.first + strip);
        }
    }
    turnBack(dQ, angles, own, layout.scale());
    writeTile(dQkv + queryAt, layout.qkvWidth(), own.rows, dQ, stages[~own.tile & 1].first);
}

// Here the scores are transposed: rows are keys and columns are queries. Queries past the end of
// the sequence need no mask, since they and their dOut are zeros.
KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 3 : 2)
    attentionKeyValueGrad(bf16* dQkv, const float* delta, const bf16* dOut, const bf16* qkv, const float* lse,
                             const float* angles, i64 length, i64 heads, i64 kvHeads, i64) {
    Shared& shared = sharedMemory();
    const HeadLayout layout(heads, kvHeads, DIM);
    const Owned own(length, kvHeads, false);
    const float toScore = layout.scale() * LOG2E;

    // A step is one tile of queries, of one of the heads that use these keys.
    const int laterTiles = own.tiles - own.tile, steps = layout.group() * laterTiles;
    const auto fetchQueries = [&](int step) {
        const int head = own.head * layout.group() + step / laterTiles, start = own.start + step % laterTiles * TILE;
        const int rows = (int)length - start, i = threadIdx.x % TILE;
        const i64 row = own.firstRow + start, stat = (own.sequence * heads + head) * length + start + min(i, rows - 1);
        fetchTile(shared.stages[step & 1].first, qkv + row * layout.qkvWidth() + head * DIM, layout.qkvWidth(), rows);
        fetchTile(shared.stages[step & 1].second, dOut + row * layout.outWidth() + head * DIM, layout.outWidth(), rows);
        const bool takesLse = threadIdx.x < TILE;
        copyAsync<4>(&(takesLse ? shared.lse : shared.delta)[step & 1][i], (takesLse ? lse : delta) + stat, i < rows);
    };

    Operand k, v;
    const i64 keysAt = own.firstRow * layout.qkvWidth() + layout.key(own.head);
    fetchKeysAndValues(shared.stages[1], qkv + keysAt, own.tile, length, layout);
    fetchQueries(0);
    awaitCopies();
    loadOperand(k, shared.stages[1].first);
    loadOperand(v, shared.stages[1].second);

    Sums<DIM> dK = {}, dV = {};
    for (int step = 0; step < steps; step++) {
        awaitCopies();
        if (step + 1 < steps) fetchQueries(step + 1);
        const Stage& stage = shared.stages[step & 1];
        const int ahead = step % laterTiles * TILE;  // of the queries' tile, over the keys'
#pragma unroll 1
        for (int strip = ahead ? 0 : warpRow() / STRIP * STRIP; strip < TILE; strip += STRIP) {
            Sums<STRIP> p, dScores;
            dotRows<STRIP>(p, k, stage.first + strip);
            dotRows<STRIP>(dScores, v, stage.second + strip);
#pragma unroll
            for (int block = 0; block < STRIP / 8; block++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int query = strip + columnOf(block, i);
                    const bool sees = rowOf(i) <= ahead + query;
                    p[block][i] = sees ? quickExp2(p[block][i] * toScore - shared.lse[step & 1][query]) : 0;
                    dScores[block][i] = p[block][i] * (dScores[block][i] - shared.delta[step & 1][query]);
                }
            addWeightedRows<STRIP>(dV, p, stage.second + strip);
            addWeightedRows<STRIP>(dK, dScores, stage.first + strip);
        }
    }
    turnBack(dK, angles, own, layout.scale());
    bf16* dKeys = dQkv + keysAt + own.start * layout.qkvWidth();
    writeTile(dKeys, layout.qkvWidth(), own.rows, dK, shared.stages[steps & 1].first);
    writeTile(dKeys + layout.kvWidth(), layout.qkvWidth(), own.rows, dV, shared.stages[steps & 1].second);
}
#endif
