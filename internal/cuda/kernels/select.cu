// Filtering, ranking, listing and drawing, once the product has left each tile's Moments and Pick.
// A plain draw needs no more than those. With SEARCH, the logits are read too, but for the tiles that cannot matter.
// variant SEARCH: false true
#include "merge.cuh"
#include "search.cuh"

struct alignas(16) Selection {
    Summary full;   // of the whole vocabulary
    float keptSum;  // Moments.sum of the tokens kept
    float drawnU;
    int drawn, rank;
    u64 leastKept;  // 0 if all are
    i64 targetKept;
};

struct Select {
    Kept kept;
    const Row* rows;
    Partials partials;
    Draws draws;
    Selection* selections;
    u64* lists;  // [row, k] keys, in any order
    int* drawn;  // null, or where the next position reads each row's token
    i64 k, topK;  // topK is 0 or below the vocabulary
    i64 rank, pivots;
};

// draw returns the best of this thread's share of the tiles. A tile's Pick stands if it is kept. If not, the
// tile is drawn again among its kept tokens, unless even that Pick would have lost.
DEVICE Pick draw(const Select& p, const Tokens& tokens, float gain, u64 leastKept) {
    bool greedy = p.draws.choices[tokens.r].greedy;
    auto inRow = [&](Pick pick, int tile) {
        float ref = tokens.refOf(tile);
        pick.odds = greedy ? ref == tokens.ref : pick.odds * fastExp2((ref - tokens.ref) * tokens.gain2);
        return pick;
    };
    auto pickOf = [&](int tile) { return inRow(p.draws.picks[tile * p.partials.stride + tokens.r], tile); };
    auto isKept = [&](float u, int token) { return keyOf(u, token) >= leastKept; };

    // Until it has a tile, a thread holds odds that cannot win and a token of its own.
    Pick best = {-1, 0, (int)threadIdx.x};
#pragma unroll 3
    for (int tile = threadIdx.x; tile < p.partials.tiles; tile += blockDim.x) {
        Pick pick = pickOf(tile);
        if (isKept(pick.u, pick.token) && keyOf(pick) > keyOf(best)) best = pick;
    }
    if (!SEARCH || leastKept == 0) return best;

    float toBeat = blockReduce(best.odds, Larger());
    auto undecided = [&](int tile) {
        Pick pick = pickOf(tile);
        return !isKept(pick.u, pick.token) && pick.odds >= toBeat && tokens.refOf(tile) >= valueOf(leastKept);
    };
    tokens.eachTile(undecided, [&](int first, Kept::Run run) {
        int tile = first / TILE_COLUMNS;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) run.u[i] = isKept(run.u[i], first + i) ? run.u[i] : -INF;
        Pick pick = inRow(drawInTile(p.draws, tokens.r, first, 1, run.u, tokens.refOf(tile), gain), tile);
        if (pick.u > -INF && keyOf(pick) > keyOf(best)) best = pick;
    });
    return best;
}

// search applies top-k and then top-p, lists the first tokens and ranks the target.
DEVICE void search(const Select& p, const Tokens& tokens, Selection& s) {
    __shared__ Searcher searcher;
    const Choice& choice = p.draws.choices[tokens.r];
    int vocab = p.kept.vocab;
    bool topP = choice.topP < 1;
    Cut kept = {0, 0};
    u64 leastListed = 0;

    // A loop, since code that runs once is slow to fetch.
    enum { LIST, TOP_K, TOP_P };
#pragma unroll 1
    for (int step = isHelper() ? TOP_P : LIST; step <= TOP_P; step++) {
        int k = step == LIST ? p.k : step == TOP_K ? p.topK : 0;
        if (step == TOP_P ? !topP : k == 0 || k == vocab) continue;
        Cut cut = searcher.cut(tokens, Floor(k ? searcher.floorFor(tokens, k) : kept.key, vocab), k, choice.topP);
        if (step == LIST) leastListed = cut.key;
        else kept = cut;
    }
    if (isHelper()) return;
    if (p.topK && !topP) {
        Floor floor(kept.key, vocab);
        u64 mass = 0;
        tokens.eachRun(floor, [&](int first, const Kept::Run& run) {
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) mass += floor.admits(run.u[i], first + i) ? tokens.massOf(run.u[i]) : 0;
        });
        kept.weight = blockReduce(mass, Plus());
    }
    if (p.topK || topP) s.leastKept = kept.key, s.keptSum = kept.weight / tokens.unit;
    if (p.k) {
        Floor floor(leastListed, vocab);
        if (threadIdx.x == 0) searcher.count = 0;
        __syncthreads();
        tokens.eachRun(floor, [&](int first, const Kept::Run& run) {
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) {
                if (floor.admits(run.u[i], first + i))
                    p.lists[tokens.r * p.k + atomicAdd(&searcher.count, 1)] = keyOf(run.u[i], first + i);
            }
        });
    }
    if (p.rank) {
        Floor floor(leastKeyOf(p.pivots ? choice.pivot : s.full.target), vocab);
        tokens.eachRun(floor, [&](int first, const Kept::Run& run) {
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) s.rank += floor.admits(run.u[i], first + i);
        });
        s.rank = blockReduce(s.rank, Plus());
    }
}

// select_tokens takes a row for each cluster, which may be a pair only without top-k. It needs SEARCH_THREADS to
// search, and otherwise any whole warps.
KERNEL __launch_bounds__(SEARCH_THREADS) select_tokens(const __grid_constant__ Select p) {
    __shared__ Moments full;
    int r = blockIdx.x / clusterSize();
    Row row = p.rows[r];
    if (threadIdx.x < 32) {
        Merger merger = {p.partials, row.gain};
        Moments m = merger.tree(merger.chain(r, threadIdx.x));
        if (threadIdx.x == 0) full = m;
    }
    __syncthreads();
    Selection s = {{full, row.target < 0 ? -INF : p.partials.target[r]}, full.sum};
    bool reports = threadIdx.x == 0 && !isHelper();

    // A row of NaN, or with every token forbidden, gets token 0. The host reports the error.
    if (full.sum > 0) {
        // The row's masses sum to just under 2⁴⁴, so few need a Histogram's upper word. The unit is a power
        // of two, so equal tokens share the mass exactly.
        Tokens tokens = {p.kept, p.partials, r, row.gain * LOG2E, full.ref, ldexpf(1.0f, 43 - ilogbf(full.sum))};
        if constexpr (SEARCH) search(p, tokens, s);
        s.targetKept = keyOf(s.full.target, row.target) >= s.leastKept;
        if (p.draws.picks && !isHelper()) {
            Pick best = draw(p, tokens, row.gain, s.leastKept);
            reports = keyOf(best) == blockReduce(keyOf(best), Larger());
            s.drawn = best.token, s.drawnU = best.u;
        }
    }
    if (reports) p.selections[r] = s;
    if (reports && p.drawn) p.drawn[r] = s.drawn;
}
