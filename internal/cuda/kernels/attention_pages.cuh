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

// HeldPages is a loading warp's pages among some positions. It has one in each TILE, which one lane holds:
// while the card's memory is busy, looking up each page in turn would take longer than copying it.
struct HeldPages {
    static constexpr u32 POSITIONS = 32 * TILE;
    int page;

    DEVICE void lookUp(const Attention& p, const Task& task, u32 position) {
        const u32 t = position / POSITIONS * POSITIONS + laneIndex() * TILE + warpRow();
        page = t < task.cached && t + PAGE > task.from ? PagedSource{p, 0, task.pages}.place(t) : 0;
    }

    DEVICE int at(u32 t) const { return __shfl_sync(ALL_LANES, page, t / TILE % 32); }
};

// copyPage starts to bring the positions from t on to their rows of a tile, and clears those that the task lacks.
// They are the first to leave the L2 cache, where they would push out the tables and the queries.
template <int KEYS>
DEVICE void copyPage(Boxed<KEYS> tile, const bf16* page, u32 t, const Task& task) {
#pragma unroll
    for (int step = 0; step < DIM / 16; step++) {
        const u32 chunk = 32 * step + laneIndex(), row = chunk / (DIM / 8);
        const u32 to = sharedAddress(tile.at(t % KEYS + row, chunk % (DIM / 8) * 8));
        const u32 bytes = t + row - task.from < (u32)(task.cached - task.from) ? 16 : 0;
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
                     ::"r"(to), "l"(page + 8 * chunk), "r"(bytes), "l"(evictFirst()) : "memory");
    }
}

// loadPages is the work of four warps, which take every fourth page. They keep the ring filled with the keys and
// then the values of each round, and run on into the block's next task. A recording writes no earlier position,
// so they need not wait for the kernels before it.
template <int KEYS>
DEVICE void loadPages(const Decode& job, Ring ring) {
    eachTask(job, [&](const Task& task, int kvHead) {
        HeldPages held;
        for (int first = task.from / KEYS * KEYS; first < task.to; first += KEYS) {
            if (first <= task.from || first % held.POSITIONS == 0) held.lookUp(job.attention, task, first);
#pragma unroll 1
            for (int part = 2 * kvHead; part < 2 * kvHead + 2; part++) {
                const PagedSource source = {job.attention, part, task.pages};
                const Slot slot = ring.takeEmpty();
#pragma unroll
                for (int i = 0; i < KEYS / TILE; i++) {
                    const u32 t = first + i * TILE + warpRow();
                    copyPage(slot.tile<KEYS>(), source.at(held.at(t), 0), t, task);
                }
                arriveAfterCopies(slot.full);
            }
        }
    });
    asm volatile("cp.async.wait_all;" ::: "memory");  // a lane stays until its copies have landed
}
