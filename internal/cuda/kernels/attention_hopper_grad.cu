// The backward pass of attention on Hopper. While one consumer turns dot products into gradients, the tensor
// cores work for the other.
//
// target: sm_90a
// variant HEAD_DIM: 64 128 256
#include "attention_grad.cuh"
#include "attention_roles.cuh"

// For the queries' gradient, a consumer owns one head of a tile of queries and its dOut. The values go through
// the ring before their keys, since they are released first.
constexpr int KEYS = DIM <= 128 ? 128 : 64;
typedef Block<2 * CONSUMERS, KEYS, char> OfQueries;

DEVICE void loadForQueries(const HopperAttention& job, Loader& loader, int number, int kvHead) {
    const AttentionGrad& p = job.p;
    const QueryTask task = job.queryTasks[number];
    const Placement placement = placementOf(p, p.tiles[task.tile]);
    for (int first = task.from / KEYS * KEYS; first < task.to; first += KEYS) {
        loader.streamKeys<KEYS>(PackedSource{p.v, kvHead, placement}, job.v, task, first);
        loader.streamKeys<KEYS>(PackedSource{p.k, kvHead, placement}, job.k, task, first);
        if (first <= task.from) loader.loadQueries<2>(job, task, kvHead);
    }
}

DEVICE void sumQueries(const AttentionGrad& p, int consumer, const Work& work, Slot own, Ring& ring) {
    const QueryStatistics of(p, work.span, work.head);
    const float toScore = p.toScore();
    Sums<DIM> dQ = {};
    for (int first = work.from / KEYS * KEYS; first < work.to; first += KEYS) {
        Sums<KEYS> weights, dDots;
        Rounded<KEYS> rounded;
        const Slot values = ring.takeFull();
        const Slot keys = ring.takeFull();
        startDots(weights, own.tile<TILE>(2 * consumer), keys.tile<KEYS>());
        startDots(dDots, own.tile<TILE>(2 * consumer + 1), values.tile<KEYS>());

        awaitSums<1>(weights);
        eachSum(weights, [&](int block, int i) {
            weights[block][i] = quickExp2(weights[block][i] * toScore - of.lse[i / 2]);
        });
        pin(weights);
        // Here, this branch also keeps the assembler from waiting for dDots before it has the weights.
        hideKeys(weights, work.span.position - first, p.window, 0);

        awaitSums<0>(dDots);
        values.release();
        if (first + KEYS >= work.to) own.release();
        eachSum(dDots, [&](int block, int i) {
            dDots[block][i] = weights[block][i] * (dDots[block][i] - of.delta[i / 2]);
        });
        roundSums(rounded, dDots);
        startWeightedRows(dQ, rounded, keys.tile<KEYS>());
        awaitSums<0>(dQ);
        keys.release();
    }
    turnBack(dQ, p, work.span);
    writeHead(p.dQ, work.span, work.head, dQ);
}

KERNEL __launch_bounds__(BLOCK_THREADS, 1) queryGrad(const __grid_constant__ HopperAttention job) {
    boxedMemory<OfQueries>().run<loadForQueries, sumQueries>(job);
}

// For the gradients of keys and values, a consumer owns a tile of each, or else a slice of the block's one
// tile. A stage is a step's queries and their dOut, and it has a Step beside it. Rows are keys and columns are queries.
constexpr int KEY_TILES = CONSUMERS / SLICES;

struct alignas(8) Step {
    float statistics[2][TILE];  // lse and delta
    int position;
};

typedef Block<2 * KEY_TILES, 2 * TILE, Step[MOST_STAGES]> OfKeys;

DEVICE void loadKeys(const HopperAttention& job, Loader& loader, const KeyTask& task, int kvHead) {
    const AttentionGrad& p = job.p;
    Filling filling = loader.own();
#pragma unroll 1
    for (int i = 0; i < KEY_TILES; i++) {
        Work work = {{}, kvHead, task.begin, task.end, -1};
        if (i < task.tiles) work.span = p.tiles[task.tile + i];
        if (i < task.tiles && task.partial >= 0) work.partial = task.partial + i;
        for (int slice = 0; slice < SLICES; slice++) loader.post(i + slice, work);
        filling.addHead(2 * i, p.k, job.k, work.span, kvHead);
        filling.addHead(2 * i + 1, p.v, job.v, work.span, kvHead);
    }
    filling.finish();
}

DEVICE void loadForKeys(const HopperAttention& job, Loader& loader, int number, int kvHead) {
    const AttentionGrad& p = job.p;
    const KeyTask task = p.tasks[number];
    const u32 group = p.group();
    for (u32 s = task.begin; s < task.end; s++) {
        const Span queries = p.tiles[task.tile + s / group];
        const int head = kvHead * group + s % group;
        Filling filling = loader.stream();
        Step& step = boxedMemory<OfKeys>().extra[filling.slot.stage];
        if (threadIdx.x % TILE_THREADS == 0) step.position = queries.position;
        fetchStatistic(p, queries, head, [&](int query, int which) { return &step.statistics[which][query]; });
        trackCopies(filling.slot.full);
        filling.addHead(0, p.q, job.q, queries, head);
        filling.addHead(1, p.dOut, job.dOut, queries, head);
        filling.finish();
        if (s == task.begin) loadKeys(job, loader, task, kvHead);
    }
}

// Columns is a statistic of each of a lane's queries. While products run, shared memory is slow to answer,
// so it is read well before its use.
struct Columns {
    float2 pairs[TILE / 8];

    DEVICE explicit Columns(const float* statistics) {
#pragma unroll
        for (int block = 0; block < TILE / 8; block++) pairs[block] = *(const float2*)&statistics[columnOf(block, 0)];
    }

    DEVICE float at(int block, int i) const { return i % 2 ? pairs[block].y : pairs[block].x; }
};

DEVICE void sumKeys(const AttentionGrad& p, int consumer, const Work& work, Slot own, Ring& ring) {
    const Boxed<TILE> keys = own.tile<TILE>(consumer / SLICES * 2), values = own.tile<TILE>(consumer / SLICES * 2 + 1);
    const float toScore = p.toScore();
    KeySums sums = {p, work.head, consumer % SLICES};
    for (int s = work.from; s < work.to; s++) {
        Sums<TILE> weights, dDots;
        Rounded<TILE> roundedWeights, roundedDDots;
        const Slot slot = ring.takeFull();
        const Boxed<TILE> queries = slot.tile<TILE>(0), dOut = slot.tile<TILE>(1);
        const Step& step = boxedMemory<OfKeys>().extra[slot.stage];
        const int position = step.position;
        const Columns lse(step.statistics[0]);
        startDots(weights, keys, queries);
        startDots(dDots, values, dOut);

        awaitSums<1>(weights);
        eachSum(weights, [&](int block, int i) { weights[block][i] = weights[block][i] * toScore - lse.at(block, i); });
        const Columns delta(step.statistics[1]);
        eachSum(weights, [&](int block, int i) { weights[block][i] = quickExp2(weights[block][i]); });
        pin(weights);
        hideQueries(weights, uniform(position) - work.span.position, p.window, 0);

        awaitSums<0>(dDots);
        if (s + 1 == work.to) own.release();
        eachSum(dDots, [&](int block, int i) {
            dDots[block][i] = weights[block][i] * (dDots[block][i] - delta.at(block, i));
        });
        roundSums(roundedWeights, weights);
        roundSums(roundedDDots, dDots);
        startWeightedRows(sums.dV, roundedWeights, dOut, sums.slice);
        startWeightedRows(sums.dK, roundedDDots, queries, sums.slice);
        awaitSums<0>(sums.dK);
        pin(sums.dV);
        slot.release();
    }
    sums.write(work.span, work.partial);
}

KERNEL __launch_bounds__(BLOCK_THREADS, 1) keyValueGrad(const __grid_constant__ HopperAttention job) {
    boxedMemory<OfKeys>().run<loadForKeys, sumKeys>(job);
}
