// The forward pass of attention on tensor cores, for training, prompts and decoding.
//
// All three cut a sequence into the same tiles of keys, counted from its start. For each query, a tile
// gives a Part that depends on no other tile, and the parts are merged in order. So a kernel may work on
// the tiles one after another or side by side, and gets the same bits.
// variant HEAD_DIM: 16 32 48 64 80 96 112 128
#if __CUDA_ARCH__ >= 800
#include "attention_tiles.cuh"

// Part is the highest score among some keys, and the sum of their weights 2^(score − highest).
struct Part {
    float highest = NO_SCORE, mass = 0;
};

// Merge adds a Part to a running one, and then their weighted sums of values. A part whose keys are all
// hidden changes nothing.
struct Merge {
    float ofRunning, ofPart;

    DEVICE Merge(Part& running, Part part) {
        const float highest = fmaxf(running.highest, part.highest);
        ofRunning = quickExp2(__fsub_rn(running.highest, highest)), ofPart = quickExp2(__fsub_rn(part.highest, highest));
        running = {highest, (*this)(running.mass, part.mass)};
    }

    DEVICE float operator()(float running, float part) const { return fmaf(running, ofRunning, __fmul_rn(part, ofPart)); }
};

// weigh sets the weights of a tile's keys for 8·ROWS queries. The lane's rows see keys up to lastSeen.
template <int ROWS>
DEVICE void weigh(Sums<TILE>& weights, Part (&parts)[ROWS], const Operand& q, const Tile& keys, const int (&lastSeen)[ROWS], float toScore) {
    dotRows<TILE>(weights, q, keys);
    if (lastSeen[0] < TILE - 1) {
#pragma unroll
        for (int block = 0; block < TILE / 8; block++)
#pragma unroll
            for (int i = 0; i < 2 * ROWS; i++)
                if (columnOf(block, i) > lastSeen[i / 2]) weights[block][i] = -INF;
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        float top = -INF, mass = 0;
#pragma unroll
        for (int block = 0; block < TILE / 8; block++) top = fmaxf(top, fmaxf(weights[block][2 * r], weights[block][2 * r + 1]));
        top = fmaxf(NO_SCORE, __fmul_rn(maxLanes(top, 4), toScore));
#pragma unroll
        for (int block = 0; block < TILE / 8; block++)
#pragma unroll
            for (int i = 2 * r; i < 2 * r + 2; i++) {
                weights[block][i] = quickExp2(fmaf(weights[block][i], toScore, -top));
                mass += weights[block][i];
            }
        parts[r] = {top, sumLanes(mass, 1, 4)};
    }
}

// A block owns one tile of queries of one head, and streams the keys through two stages of shared memory.
// The later tiles of a sequence have the most work, and start first.
DEVICE void attendTile(const Attention& p, bool paged) {
    Stage(&stages)[2] = sharedMemory<Stage[2]>();
    takeTurn();
    const u32 heads = p.heads, head = blockIdx.x % heads;
    const Span span = p.tiles[(gridDim.x - 1 - blockIdx.x) / heads];
    const History<bf16> history(p, span, head / p.group(), paged);
    const int end = span.position + span.length, last = (end - 1) / TILE;
    const float toScore = p.toScore();

    Operand q;
    fetchHead(stages[1].first, p.q, span, head);
    fetchKeysAndValues(stages[0], history, 0, end);
    awaitCopies();
    loadOperand(q, stages[1].first + warpRow());

    Sums<DIM> sums = {};
    Part running[2];
    for (int tile = 0; tile <= last; tile++) {
        awaitCopies();
        if (tile < last) fetchKeysAndValues(stages[~tile & 1], history, tile + 1, end);
        const int ahead = span.position - tile * TILE;  // of the queries, over these keys
        if (warpRow() >= span.length || ahead + warpRow() + 15 < 0) continue;

        Sums<TILE> weights;
        Sums<DIM> ofTile = {};
        Part parts[2];
        weigh(weights, parts, q, stages[tile & 1].first, {ahead + rowOf(0), ahead + rowOf(2)}, toScore);
        addWeightedRows<TILE>(ofTile, weights, stages[tile & 1].second);
        const Merge merges[2] = {{running[0], parts[0]}, {running[1], parts[1]}};
#pragma unroll
        for (int block = 0; block < DIM / 8; block++)
#pragma unroll
            for (int i = 0; i < 4; i++) sums[block][i] = merges[i / 2](sums[block][i], ofTile[block][i]);
    }

#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        const Part whole = running[i / 2];
        const float inverse = 1.0f / whole.mass;
#pragma unroll
        for (int block = 0; block < DIM / 8; block++) sums[block][i] *= inverse, sums[block][i + 1] *= inverse;
        if (!paged && laneIndex() % 4 == 0 && rowOf(i) < span.length)
            p.lse[p.statistic(head, span.first + rowOf(i))] = whole.highest + log2f(whole.mass);
    }
    writeHead(p.out, span, head, sums, stages[~last & 1].first);
}

KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 4 : 2) attend(const Attention p) { attendTile(p, false); }
KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 3 : 2) attendPaged(const Attention p) { attendTile(p, true); }

#include "attention_decode.cuh"
#endif
