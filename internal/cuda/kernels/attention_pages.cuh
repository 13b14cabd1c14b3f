// The tasks of attention_decode.cu, and how a block brings their pages into shared memory.
#pragma once
#include "attention_boxes.cuh"
#include "attention_softmax.cuh"

constexpr int QUERIES = 16;  // the rows of a product

// Task counts the queries of one key-value head through all the rows. One without any ends the list.
struct alignas(16) Task {
    int first, count;
    int from, to;  // positions
    int cached;    // the end of those in the cache: `to`, or one less if the last is new
    int pages;     // in the table
    i64 isPart;    // it has only some of the stretches that its queries see
};

// Partial is what one stretch gives one query.
struct alignas(16) Partial {
    float sums[DIM];
    Part part;
};

struct Decode {
    TensorMap pages;
    Attention attention;
    const Task* tasks;
    const int* firstParts;  // for each row whose stretches are tasks of their own
    Partial* partials;
    u32* counters;  // of the parts that each query has so far: 0 before and after
    i64 stages;

    DEVICE Partial& partial(int part, int head) const { return partials[part * attention.heads + head]; }
};

// eachTask calls f(task, kvHead) for every gridDim-th.
template <class F>
DEVICE void eachTask(const Decode& job, F f) {
    const u32 kvHeads = job.attention.kvHeads;
    for (u32 number = blockIdx.x;; number += gridDim.x) {
        const Task task = job.tasks[number / kvHeads];
        if (task.count == 0) return;
        f(task, number % kvHeads);
    }
}

// loadByEngine is one warp's work. Each of its first lanes gives a page to the copy engine, if that can take it.
template <int KEYS>
DEVICE void loadByEngine(Ring& ring, const TensorMap& map, const PagedSource& source, const Task& task, int first) {
    constexpr int PIECES = KEYS / PAGE;
    const int row = laneIndex() % PIECES * PAGE;
    const Piece<PagedSource> own(source, first + row, task.from, task.cached);
    const bool isRagged = !own.none && !own.whole;
    const u32 ragged = __ballot_sync(ALL_LANES, laneIndex() < PIECES && isRagged);

    const Slot slot = ring.takeEmpty();
    const Boxed<KEYS> tile = slot.tile<KEYS>();
    if (laneIndex() < PIECES && !isRagged) loadBoxes(tile, row, map, own, slot.full);
    for (u32 rest = ragged; rest; rest &= rest - 1) {
        const int top = (__ffs(rest) - 1) * PAGE;
        const Piece<PagedSource> piece(source, first + top, task.from, task.cached);
        piece.copyRagged([&](int r, int column) { return tile.at(top + r, column); });
    }
    if (ragged) trackCopies(slot.full);
    __syncwarp();  // the first lane arrives for all
    if (laneIndex() == 0) arriveExpecting(slot.full, (PIECES - __popc(ragged)) * PIECE_BYTES);
}

// loadByLanes is the work of four warps, each of which takes a page.
DEVICE void loadByLanes(Ring& ring, const PagedSource& source, const Task& task, int first) {
    const Piece<PagedSource> piece(source, first + warpRow(), task.from, task.cached);
    const Slot slot = ring.takeEmpty();
    piece.copy([&](int r, int column) { return slot.tile<TILE>().at(warpRow() + r, column); });
    trackCopies(slot.full);
    arrive(slot.full);
}

// loadPages keeps the ring filled with the keys and then the values of each round, and runs on into the block's
// next task. A recording writes no earlier position, so it need not wait for the kernels before it.
template <int KEYS, bool ENGINE>
DEVICE void loadPages(const Decode& job, Ring ring) {
    eachTask(job, [&](const Task& task, int kvHead) {
        for (int first = task.from / KEYS * KEYS; first < task.to; first += KEYS)
#pragma unroll 1
            for (int part = 2 * kvHead; part < 2 * kvHead + 2; part++) {
                const PagedSource source = {job.attention, part, task.pages};
                if constexpr (ENGINE) loadByEngine<KEYS>(ring, job.pages, source, task, first);
                else loadByLanes(ring, source, task, first);
            }
    });
    asm volatile("cp.async.wait_all;" ::: "memory");  // a lane stays until its copies have landed
}
