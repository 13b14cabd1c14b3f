// The portable backward pass of attention on tensor cores.
// variant HEAD_DIM: 16 32 48 64 80 96 112 128 256
#if __CUDA_ARCH__ >= 800
#include "attention_grad.cuh"
#include "attention_tiles.cuh"

// A tile is taken in strips, so that its two sets of scores fit in the registers.
constexpr int STRIP = DIM <= 64 ? 32 : 16;

struct Stage {
    Tile first, second;
};

// A block owns two tiles, which it holds in its registers, and streams pairs of tiles through two stages.
// With a wide head it has one stage, and its own second tile stays behind that.
struct Shared {
    Tile tiles[WIDE ? 3 : 4];

    DEVICE Stage& stage(int step) { return ((Stage*)tiles)[WIDE ? 0 : step & 1]; }
    DEVICE Tile& ownFirst() { return tiles[WIDE ? 0 : 2]; }
    DEVICE Tile& ownSecond() { return tiles[WIDE ? 2 : 3]; }

    // start fetches the first step as early as there is room for it.
    template <class Fetch>
    DEVICE void start(Fetch fetch) {
        if (!WIDE) fetch(stage(0), 0);
        awaitCopies();
    }

    template <class Fetch>
    DEVICE const Stage& await(int step, int steps, Fetch fetch) {
        if (WIDE) {
            __syncthreads();  // every warp has finished with the stage
            fetch(stage(step), step);
        }
        awaitCopies();
        if (!WIDE && step + 1 < steps) fetch(stage(step + 1), step + 1);
        return stage(step);
    }
};

KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 4 : 2) queryGrad(const __grid_constant__ AttentionGrad p) {
    Shared& shared = sharedMemory<Shared>();
    const OwnQueries own(p);
    const Span& span = own.span;
    const Placement placement = placementOf(p, span);
    const int head = own.head, steps = (own.to - own.firstKey() + TILE - 1) / TILE;
    const float toScore = p.toScore();
    const auto fetch = [&](Stage& stage, int step) {
        own.fetchSeen(stage.first, PackedSource{p.k, own.kvHead, placement}, own.firstKey() + step * TILE);
        own.fetchSeen(stage.second, PackedSource{p.v, own.kvHead, placement}, own.firstKey() + step * TILE);
    };

    fetchHead(shared.ownFirst(), p.q, span, head);
    fetchHead(shared.ownSecond(), p.dOut, span, head);
    const QueryStatistics of(p, span, head);
    shared.start(fetch);
    const Operand<true> q(shared.ownFirst());
    const Operand<!WIDE> dOut(shared.ownSecond());

    Sums<DIM> dQ = {};
    for (int step = 0; step < steps; step++) {
        const Stage& stage = shared.await(step, steps, fetch);
        const int ahead = span.position - own.firstKey() - step * TILE;  // of the queries, over these keys
        const int seenByWarp = warpRow() < span.length ? min(TILE, ahead + warpRow() + 16) : 0;
#pragma unroll 1
        for (int strip = 0; strip < seenByWarp; strip += STRIP) {
            Sums<STRIP> dots, dDots;
            dotRows(dots, q, stage.first + strip);
            dotRows(dDots, dOut, stage.second + strip);
            hideKeys(dots, ahead - strip, p.window);
            eachSum(dots, [&](int block, int i) {
                const float weight = quickExp2(dots[block][i] * toScore - of.lse[i / 2]);
                dDots[block][i] = weight * (dDots[block][i] - of.delta[i / 2]);
            });
            addWeightedRows(dQ, dDots, stage.first + strip);
        }
    }
    turnBack(dQ, p, span);
    writeHead(p.dQ, span, head, dQ);
}

// Here rows are keys and columns are queries. A query's lse and delta lie in the padding of its row.
KERNEL __launch_bounds__(TILE_THREADS, DIM <= 64 ? 3 : 2) keyValueGrad(const __grid_constant__ AttentionGrad p) {
    Shared& shared = sharedMemory<Shared>();
    const u32 kvHeads = p.kvHeads, kvHead = blockIdx.x % kvHeads, group = p.group();
    const KeyTask task = p.tasks[blockIdx.x / kvHeads];
    const Span span = p.tiles[task.tile];
    const int steps = task.end - task.begin;
    const float toScore = p.toScore();
    const auto tileOf = [&](int step) { return p.tiles[task.tile + (task.begin + step) / group]; };
    const auto fetch = [&](Stage& stage, int step) {
        const Span queries = tileOf(step);
        const int head = kvHead * group + (task.begin + step) % group;
        fetchHead(stage.first, p.q, queries, head);
        fetchHead(stage.second, p.dOut, queries, head);
        fetchStatistic(p, queries, head, [&](int query, int which) { return &stage.first[query][DIM + 2 * which]; });
    };

    fetchHead(shared.ownFirst(), p.k, span, kvHead);
    fetchHead(shared.ownSecond(), p.v, span, kvHead);
    shared.start(fetch);
    const Operand<true> k(shared.ownFirst());
    const Operand<!WIDE> v(shared.ownSecond());

    KeySums sums = {p, (int)kvHead, (int)blockIdx.y};
    for (int step = 0; step < steps; step++) {
        const Span queries = tileOf(step);
        const Stage& stage = shared.await(step, steps, fetch);
        const int ahead = queries.position - span.position, count = warpRow() < span.length ? queries.length : 0;
#pragma unroll 1
        for (int strip = ahead ? 0 : warpRow() / STRIP * STRIP; strip < count; strip += STRIP) {
            Sums<STRIP> weights, dDots;
            dotRows(weights, k, stage.first + strip);
            dotRows(dDots, v, stage.second + strip);
            hideQueries(weights, ahead + strip, p.window);
            eachSum(weights, [&](int block, int i) {
                const float2 statistics = *(const float2*)&stage.first[strip + columnOf(block, i)][DIM];
                weights[block][i] = quickExp2(weights[block][i] * toScore - statistics.x);
                dDots[block][i] = weights[block][i] * (dDots[block][i] - statistics.y);
            });
            addWeightedRows(sums.dV, weights, stage.second + strip, sums.slice);
            addWeightedRows(sums.dK, dDots, stage.first + strip, sums.slice);
        }
    }
    sums.write(span, task.partial);
}
#endif
