// The forward pass of attention on Hopper, for training and prompts.
//
// A consumer owns one head of a tile of queries. It weighs a round of keys while the tensor cores add the
// values of the round before, and while they work for the other consumer.
//
// target: sm_90a
// variant HEAD_DIM: 64 128 256
#include "attention_roles.cuh"
#include "attention_softmax.cuh"

constexpr int KEYS = HOPPER_KEYS;

// The sums of earlier stretches wait in shared memory, unless the head is too wide for that.
constexpr bool SPARE = DIM > 128;
typedef float4 Earlier[CONSUMERS][SPARE ? 1 : DIM / 8][SPARE ? 1 : TILE_THREADS];
typedef Block<CONSUMERS, KEYS, Earlier> Forward;

// The keys go one round ahead of the values, and the first need not wait for the task before to end.
template <class Source>
DEVICE void loadFrom(const HopperAttention& job, Loader& loader, const QueryTask& task, int kvHead, const Source& keys,
                     const Source& values) {
    int first = task.from / KEYS * KEYS;
    loader.streamKeys<KEYS>(keys, job.k, task, first);
    loader.loadQueries<1>(job, task, kvHead);
    for (; first < task.to; first += KEYS) {
        if (first + KEYS < task.to) loader.streamKeys<KEYS>(keys, job.k, task, first + KEYS);
        loader.streamKeys<KEYS>(values, job.v, task, first);
    }
}

DEVICE void loadForward(const HopperAttention& job, Loader& loader, int number, int kvHead) {
    const Attention& p = job.p;
    const QueryTask task = job.queryTasks[number];
    const Span span = p.tiles[task.tile];
    if (p.cache.start) {
        const PagedSource keys = {p, 2 * kvHead, span.source}, values = {p, 2 * kvHead + 1, span.source};
        return loadFrom(job, loader, task, kvHead, keys, values);
    }
    const Placement placement = placementOf(p, span);
    const PackedSource keys = {p.k, kvHead, placement}, values = {p.v, kvHead, placement};
    loadFrom(job, loader, task, kvHead, keys, values);
}

DEVICE void sumValues(const Attention& p, int consumer, const Work& work, Slot own, Ring& ring) {
    const Boxed<TILE> queries = own.tile<TILE>(consumer);
    const float toScore = p.toScore();
    Spare spare;
    float4* earlier = SPARE ? spare.blocks : &boxedMemory<Forward>().extra[consumer][0][threadIdx.x % TILE_THREADS];
    Softmax<SPARE ? 1 : TILE_THREADS> softmax = {earlier};
    Sums<DIM> sums = {};
    Sums<KEYS> dots;
    Rounded<KEYS> weights;
    Slot keys = ring.takeFull();
    const auto weigh = [&](int first, bool newStretch) {
        keys.release();
        if (first + KEYS >= work.to) own.release();
        hideKeys(dots, work.span.position - first, p.window);
        softmax.weigh(dots, toScore, newStretch);
        pin(dots);
        // This branch also keeps the assembler from waiting for the values before it has weighed the keys.
        if (first + KEYS < work.to) keys = ring.takeFull();
    };
    const auto startValues = [&] {
        softmax.fade(sums);
        const Slot values = ring.takeFull();
        startWeightedRows(sums, weights, values.tile<KEYS>());
        return values;
    };

    int first = work.from / KEYS * KEYS;
    startDots(dots, queries, keys.tile<KEYS>());
    awaitSums<0>(dots);
    weigh(first, false);
    roundSums(weights, dots);
    for (first += KEYS; first < work.to; first += KEYS) {
        startDots(dots, queries, keys.tile<KEYS>());
        const Slot values = startValues();
        awaitSums<1>(dots);
        weigh(first, startsStretch(first));
        awaitSums<0>(sums);
        values.release();
        roundSums(weights, dots);
    }
    const Slot values = startValues();
    awaitSums<0>(sums);
    values.release();
    softmax.write(p, work.span, work.head, sums);
}

KERNEL __launch_bounds__(BLOCK_THREADS, 1) attend(const __grid_constant__ HopperAttention job) {
    boxedMemory<Forward>().run<loadForward, sumValues>(job);
}
