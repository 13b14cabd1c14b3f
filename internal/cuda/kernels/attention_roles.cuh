// How a block of attention works on Hopper. It has a multiprocessor to itself, and takes task after task.
// Each of its two consumers, which are warpgroups, owns a tile or two of a task. A third warpgroup loads
// those, and streams the tiles that both meet through a ring of stages.
#pragma once
#include "attention_wgmma.cuh"

constexpr int CONSUMERS = 2, BLOCK_THREADS = (CONSUMERS + 1) * TILE_THREADS;
constexpr int BLOCK_SHARED = 227 << 10;

// QueryTask is a step for each consumer, counted from a tile as in a KeyTask, and the positions that they see.
struct QueryTask {
    int tile, begin, end;
    int from, to;
};

struct HopperAttention {
    TensorMap q, k, v, dOut;  // with a cache, k and v are its map
    AttentionGrad p;
    const QueryTask* queryTasks;
    u32* counter;  // 0 before and after
    i64 tasks;     // for each key-value head, the longest first
    i64 together;  // key-value heads whose tasks take turns. With few, what they read stays in the L2 cache
};

// Work is a consumer's share of a task. It goes through positions or steps [from, to), and none means the end.
struct Work {
    Span span;
    int head, from, to, partial;
};

// electOne is true in one lane. Unlike a test of the lane's number, it lets the compiler keep addresses uniform.
DEVICE bool electOne() {
    u32 chosen;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(chosen));
    return chosen;
}

// Filling is a loading warp's share of a slot: every fourth piece of its tiles.
struct Filling {
    Slot slot;
    int firstRow;
    u32 engineBytes = 0;
    bool usedLanes = false;

    // add fills tile i from position `first` on, with those in [from, to).
    template <int ROWS, class Source>
    DEVICE void add(int i, const Source& source, const TensorMap& map, int first, int from, int to) {
        const Boxed<ROWS> tile = slot.tile<ROWS>(i);
#pragma unroll 1
        for (int step = 0; step < ROWS / TILE; step++) {
            const int row = firstRow + step * TILE;
            const Piece<Source> piece(source, first + row, from, to);
            if (piece.none || piece.whole) {
                engineBytes += PIECE_BYTES;
                if (electOne()) loadBoxes(tile, row, map, piece, slot.full);
            } else {
                piece.copyRagged([&](int r, int column) { return tile.at(row + r, column); });
                usedLanes = true;
            }
        }
    }

    // addHead fills tile i with one head of a span's rows.
    DEVICE void addHead(int i, const Matrix& m, const TensorMap& map, const Span& span, int head) {
        add<TILE>(i, ownRows(m, span, head), map, 0, 0, span.length);
    }

    DEVICE void finish() const {
        if (usedLanes) {
            asm volatile("cp.async.wait_all;" ::: "memory");
            publishToCopyEngine();  // and so to wgmma
        }
        __syncwarp();  // the first lane arrives for all
        if (laneIndex() == 0) arriveExpecting(slot.full, engineBytes);
    }
};

// Loader is what a loading warp keeps from task to task.
struct Loader {
    Ring ownRing, streamRing;
    Work* works;
    int firstRow;

    DEVICE Filling own() { return {ownRing.takeEmpty(), firstRow}; }
    DEVICE Filling stream() { return {streamRing.takeEmpty(), firstRow}; }

    // post hands a consumer its work, while the own tiles are being filled.
    DEVICE void post(int consumer, const Work& work) const {
        if (threadIdx.x % TILE_THREADS == 0) works[consumer] = work;
    }

    // streamKeys sends a round of a task's keys or values through the ring.
    template <int KEYS, class Source>
    DEVICE void streamKeys(const Source& source, const TensorMap& map, const QueryTask& task, int first) {
        Filling filling = stream();
        filling.add<KEYS>(0, source, map, first, task.from, task.to);
        filling.finish();
    }

    // loadQueries gives each consumer a step's queries, and their dOut if it owns two tiles. One that finds
    // no step left works on no rows. The tensor cores idle until these have come, so they are fetched into
    // the L2 cache while the task before is still running.
    template <int OWN>
    DEVICE void loadQueries(const HopperAttention& job, const QueryTask& task, int kvHead) {
        const AttentionGrad& p = job.p;
        Work each[CONSUMERS];
#pragma unroll
        for (int c = 0; c < CONSUMERS; c++) {
            const u32 group = p.group(), step = min(task.begin + c, task.end - 1);
            each[c] = {p.tiles[task.tile + step / group], (int)(kvHead * group + step % group), task.from, task.to};
            if (task.begin + c >= task.end) each[c].span.length = 0;
            prefetchHead(p.q, each[c].span, each[c].head);
            if (OWN == 2) prefetchHead(p.dOut, each[c].span, each[c].head);
        }
        Filling filling = own();
#pragma unroll
        for (int c = 0; c < CONSUMERS; c++) {
            post(c, each[c]);
            filling.addHead(OWN * c, p.q, job.q, each[c].span, each[c].head);
            if (OWN == 2) filling.addHead(OWN * c + 1, p.dOut, job.dOut, each[c].span, each[c].head);
        }
        filling.finish();
    }

    DEVICE static void prefetchHead(const Matrix& m, const Span& span, int head) {
        const int row = threadIdx.x % TILE;
#pragma unroll
        for (int first = 0; first < DIM; first += 2 * BOX_COLUMNS) {
            const int column = first + threadIdx.x / TILE % 2 * BOX_COLUMNS;
            if (row < span.length && column < DIM) prefetch(m.at<bf16>(span.first + row, head * DIM + column));
        }
    }
};

// Block is the shared memory. It has OWN tiles, and as many stages of ROWS rows as fit beside a kernel's Extra.
template <int OWN, int ROWS, class Extra>
struct Block {
    static constexpr int OWN_BYTES = OWN * Boxed<TILE>::BYTES, STAGE_BYTES = Boxed<ROWS>::BYTES;
    static constexpr int ROOM = (BLOCK_SHARED - 512 - OWN_BYTES - sizeof(Extra)) / STAGE_BYTES;
    static constexpr int STAGES = ROOM < MOST_STAGES ? ROOM : MOST_STAGES;

    char ownTiles[OWN_BYTES], stages[STAGES][STAGE_BYTES];
    Extra extra;
    Work works[CONSUMERS];
    u64 barriers[1 + STAGES][2];
    u32 numbers[2];

    DEVICE Ring ownRing() const { return {sharedAddress(ownTiles), OWN_BYTES, 1, sharedAddress(barriers[0])}; }
    DEVICE Ring streamRing() const { return {sharedAddress(stages), STAGE_BYTES, STAGES, sharedAddress(barriers[1])}; }

    // run is the body of a kernel. For each task, the loaders call load(job, loader, task, kvHead), and
    // each consumer calls consume(job.p, consumer, work, own, ring).
    template <auto load, auto consume>
    DEVICE void run(const HopperAttention& job) {
        static_assert(sizeof(Block) <= BLOCK_SHARED);
        openBarriers(barriers, 1 + STAGES, TILE_THREADS / 32, CONSUMERS * TILE_THREADS);
        const int role = uniform(threadIdx.x / TILE_THREADS);
        if (role == CONSUMERS) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
            loadTasks<load>(job);
        } else {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
            consumeTasks<consume>(job, role);
        }
    }

    template <auto load>
    DEVICE void loadTasks(const HopperAttention& job) {
        Loader loader = {ownRing(), streamRing(), works, uniform(warpRow())};
        const u32 tasks = job.tasks, together = job.together, total = tasks * (u32)job.p.kvHeads;
        for (u32 number = blockIdx.x, turn = 0; number < total; turn ^= 1) {
            load(job, loader, number / together % tasks, number / together / tasks * together + number % together);
            // Every task counts once, so the last one takes the counter back to 0.
            if (threadIdx.x % TILE_THREADS == 0) numbers[turn] = gridDim.x + atomicInc(job.counter, total - 1);
            syncRole();
            number = uniform(numbers[turn]);
        }
        const Filling last = loader.own();
        for (int consumer = 0; consumer < CONSUMERS; consumer++) loader.post(consumer, {});
        last.finish();
    }

    template <auto consume>
    DEVICE void consumeTasks(const HopperAttention& job, int consumer) {
        Ring own = ownRing(), ring = streamRing();
        for (;;) {
            const Slot slot = own.takeFull();
            Work work = works[consumer];
            work.span.position = uniform(work.span.position);
            work.from = uniform(work.from);
            work.to = uniform(work.to);
            if (work.to == 0) return;
            consume(job.p, consumer, work, slot, ring);
            __syncwarp();  // the compiler would otherwise take the whole loop for divergent
        }
    }
};
