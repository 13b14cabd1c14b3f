// What hopper_head.cu does, on the tensor cores of compute capability 8.0 and up. A block takes every gridDim-th
// tile. Four warps share each row in the same way, however many rows the tile has, so a row's bits do not depend on
// their number.
//
// variant TILE_HEIGHT: 16 64 128
// variant TRANSPOSED: false true
#if __CUDA_ARCH__ >= 800
#include "draw.cuh"
#include "matmul_results.cuh"
#include "mma_tiles.cuh"

constexpr int QUARTERS = 4;
typedef Shape<TILE_HEIGHT, TILE_COLUMNS, (TILE_HEIGHT < 64 ? TILE_HEIGHT : 64), TILE_COLUMNS / QUARTERS, 32, 4> S;
typedef Pipeline<S, !TRANSPOSED> Products;

enum Keep : i64 { NOTHING, EXPONENTIALS, OFFSETS, LOGITS };

struct Fused {
    Matrix x, w, kept;
    Keep keep;
    Partials partials;
    const Row* rows;
    const float* bias;
    double squash;
    i64 count, vocab, hidden;
    i64 tiles;
    Draws draws;
};

// Exchange is what the quarters of each row tell one another. It borrows the stage that Products.start leaves empty.
struct Exchange {
    Pack<float, QUARTERS> refs[S::ROWS], sums[S::ROWS], dots[S::ROWS];
    Pick picks[S::ROWS][QUARTERS];

    DEVICE float refOf(int row) const {
        const Pack<float, QUARTERS> of = refs[row];
        return fmaxf(fmaxf(of.at[0], of.at[1]), fmaxf(of.at[2], of.at[3]));
    }
};

static_assert(sizeof(Exchange) <= S::STAGE_BYTES);

DEVICE void prefetchToL1(const void* at) { asm volatile("prefetch.global.L1 [%0];" ::"l"(at)); }

// A thread has OWN tokens of each of OWN_ROWS rows. Token i comes offsetOf(i) after its first.
constexpr int OWN = 4 * S::HALF, OWN_ROWS = 2 * S::STRIPS;

DEVICE constexpr int offsetOf(int i) { return i / (OWN / 2) * (TILE_COLUMNS / 2) + i % (OWN / 2) / 2 * 8 + i % 2; }

// Scale takes a row's u to log₂ e.
struct Scale {
    float shift, gain2;

    DEVICE float operator()(float u) const { return (u - shift) * gain2; }
};

typedef Scale Scales[OWN_ROWS];

// Reduction takes a tile from the sums of its products to its Partials. Each step takes all of a thread's rows,
// which then hide one another's waiting.
struct Reduction {
    const Fused& p;
    S::Sums& d;
    const Tile tile;
    Exchange& exchange = *(Exchange*)Products::stage(S::STAGES - 1);
    const int first = tile.left + S::left() + threadIdx.x % 4 * 2;  // token
    const int quarter = threadIdx.x / 32 % QUARTERS;

    // u is token i of row j. exponentiate turns it into e.
    DEVICE float& u(int j, int i) const { return d[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2]; }
    DEVICE static int inTile(int j) { return S::top() + 8 * j + laneIndex() / 4; }
    DEVICE int r(int j) const { return tile.row + inTile(j); }
    DEVICE bool has(int j) const { return r(j) < (int)p.count; }

    DEVICE void run() const {
        Row rows[OWN_ROWS];
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++) rows[j] = p.rows[min(r(j), (int)p.count - 1)];
        if (p.bias || tile.left + TILE_COLUMNS > (int)p.vocab) addBias();
        if (p.squash != 0) cap();
        offer(exchange.refs, Larger(), [&](int j, int i) { return u(j, i); });
        findTargets(rows);
        if (p.partials.total) offer(exchange.dots, Plus(), [&](int j, int i) { return isToken(i) ? u(j, i) : 0.0f; });
        if (p.keep == LOGITS) keepLogits();
        __syncthreads();  // every quarter's largest u is there

        if (p.draws.picks) draw();
        Scales scales;
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++) scales[j] = {shiftFor(exchange.refOf(inTile(j))), rows[j].gain * LOG2E};
        if (p.keep == OFFSETS) keepOffsets(scales);
        if (p.partials.dot && !p.partials.total) exponentiate<true>(scales);
        else exponentiate<false>(scales);
        if (p.keep == EXPONENTIALS) keepExponentials(rows);
        __syncthreads();  // and now its sums and its picks

        if (threadIdx.x < S::ROWS && tile.row + threadIdx.x < p.count) report(threadIdx.x);
    }

    DEVICE bool isToken(int i) const { return offsetOf(i) < (int)p.vocab - first; }

    // addBias also puts −Inf beyond the vocabulary, where W may hold anything.
    DEVICE void addBias() const {
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const float bias = p.bias && isToken(i) ? p.bias[first + offsetOf(i)] : 0.0f;
#pragma unroll
            for (int j = 0; j < OWN_ROWS; j++) u(j, i) = isToken(i) ? u(j, i) + bias : -INF;
        }
    }

    // inTurns calls f(j) for each strip, whose rows j and j + 1 are meanwhile u(0, ·) and u(1, ·). Long work
    // would take many seconds to compile if it were unrolled, and registers cannot be indexed.
    template <class F>
    DEVICE void inTurns(F f) const {
#pragma unroll 1
        for (int j = 0; j < OWN_ROWS; j += 2) {
            f(j);
#pragma unroll
            for (int i = 0; i < 2 * OWN; i++) {
                const float done = d[0][i];
#pragma unroll
                for (int strip = 1; strip < S::STRIPS; strip++) d[strip - 1][i] = d[strip][i];
                d[S::STRIPS - 1][i] = done;
            }
        }
    }

    DEVICE void cap() const {
        inTurns([&](int) {
#pragma unroll
            for (int i = 0; i < 2 * OWN; i++) d[0][i] = capped(d[0][i], p.squash);
        });
    }

    // offer combines termOf(j, i) for i < TERMS over this quarter of each row.
    template <int TERMS = OWN, class Op, class F>
    DEVICE void offer(Pack<float, QUARTERS>* to, Op op, F termOf) const {
        float own[OWN_ROWS];
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++) {
            own[j] = termOf(j, 0);
#pragma unroll
            for (int i = 1; i < TERMS; i++) own[j] = op(own[j], termOf(j, i));
            own[j] = quadReduce(own[j], op);
        }
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++)
            if (threadIdx.x % 4 == 0) to[inTile(j)].at[quarter] = own[j];
    }

    DEVICE void findTargets(const Row (&rows)[OWN_ROWS]) const {
        constexpr int OFFSET_BITS = offsetOf(OWN - 1);
        const auto holds = [&](int j) { return !((rows[j].target - first) & ~OFFSET_BITS); };
        bool any = false;
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++) any |= holds(j);
        if (!any) return;
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++) {
            if (!holds(j) || !has(j)) continue;
            float found = 0;
#pragma unroll
            for (int i = 0; i < OWN; i++) found = rows[j].target - first == offsetOf(i) ? u(j, i) : found;
            p.partials.target[r(j)] = found;
        }
    }

    DEVICE void keepLogits() const {
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++) {
            float* to = p.kept.at<float>(r(j), first);
#pragma unroll
            for (int i = 0; i < OWN; i += 2)
                if (has(j)) *(float2*)(to + offsetOf(i)) = {u(j, i), u(j, i + 1)};
        }
    }

    DEVICE void draw() const {
        inTurns([&](int j) {
            drawRow(j, 0);
            drawRow(j + 1, 1);
        });
    }

    // drawRow takes row j, which is u(h, ·).
    DEVICE void drawRow(int j, int h) const {
        if (!__any_sync(ALL_LANES, has(j))) return;
        const int row = min(r(j), (int)p.count - 1);
        const float ref = exchange.refOf(inTile(j));
        const Scale scale = {shiftFor(ref), p.rows[row].gain * LOG2E};
        Race race(p.draws.choices[row], p.draws.firstID, first, ref);
#pragma unroll
        for (int i = 0; i < OWN; i++) race.enter(offsetOf(i), u(h, i), fastExp2(scale(u(h, i))));
        const Pick pick = race.pick();
        if (keyOf(pick) == quadReduce(keyOf(pick), Larger())) exchange.picks[inTile(j)][quarter] = pick;
    }

    template <bool ENTROPY>
    DEVICE void exponentiate(const Scales& scales) const {
        float dots[OWN_ROWS] = {};
#pragma unroll
        for (int n = 0; n < OWN_ROWS * OWN; n++) {
            const int j = n / OWN, i = n % OWN;
            const float log2e = scales[j](u(j, i));
            u(j, i) = fastExp2(log2e);
            dots[j] = addDot(dots[j], u(j, i), log2e);
        }
        offer(exchange.sums, Plus(), [&](int j, int i) { return u(j, i); });
        if (ENTROPY) offer<1>(exchange.dots, Plus(), [&](int j, int) { return dots[j]; });
    }

    // keep stores pairOf(j, i) for tokens i and i + 1 of row j.
    template <class F>
    DEVICE void keep(F pairOf) const {
#pragma unroll
        for (int n = 0; n < 2 * OWN_ROWS; n++) {
            const int j = n / 2, i = n % 2 * OWN / 2;
            u32 pairs[S::HALF];
#pragma unroll
            for (int block = 0; block < S::HALF; block++) pairs[block] = pairOf(j, i + 2 * block);
            const int column = first + offsetOf(i), blocks = (int)p.kept.stride / 8 - column / 8;
            writePairs(p.kept.at<bf16>(r(j), column), pairs, has(j) ? blocks : 0);
        }
    }

    DEVICE void keepOffsets(const Scales& scales) const {
        keep([&](int j, int i) { return halfPair(scales[j](u(j, i)), scales[j](u(j, i + 1))); });
    }

    DEVICE void keepExponentials(const Row (&rows)[OWN_ROWS]) const {
        float toGuess[OWN_ROWS];
#pragma unroll
        for (int j = 0; j < OWN_ROWS; j++)
            toGuess[j] = fastExp2((exchange.refOf(inTile(j)) - rows[j].guess) * (rows[j].gain * LOG2E));
        keep([&](int j, int i) { return roundPair(u(j, i) * toGuess[j], u(j, i + 1) * toGuess[j]); });
    }

    DEVICE void report(int row) const {
        const auto added = [](Pack<float, QUARTERS> of) { return (of.at[0] + of.at[1]) + (of.at[2] + of.at[3]); };
        const i64 at = tile.left / TILE_COLUMNS * p.partials.stride + tile.row + row;
        p.partials.ref[at] = exchange.refOf(row);
        p.partials.sum[at] = added(exchange.sums[row]);
        if (p.partials.dot) p.partials.dot[at] = added(exchange.dots[row]);
        if (!p.draws.picks) return;
        Pick best = exchange.picks[row][0];
#pragma unroll
        for (int i = 1; i < QUARTERS; i++)
            if (keyOf(exchange.picks[row][i]) > keyOf(best)) best = exchange.picks[row][i];
        p.draws.picks[at] = best;
    }
};

DEVICE Tile tileOf(const Fused& p, int number) {
    const Place place(p.count, p.vocab, number, S::ROWS, S::COLUMNS);
    return {place.row, place.column, place.column + S::COLUMNS / 2};
}

DEVICE Products started(const Fused& p, const Tile& tile) {
    Products products(p.x, p.w, p.count, p.vocab, p.hidden, tile);
    products.start([] {});
    if (threadIdx.x < S::ROWS && tile.row + threadIdx.x < p.count) prefetchToL1(p.rows + tile.row + threadIdx.x);
    return products;
}

KERNEL __launch_bounds__(S::THREADS) fused(const __grid_constant__ Fused p) {
    Tile next = tileOf(p, blockIdx.x);
    Products products = started(p, next);
    for (int number = blockIdx.x; number < (int)p.tiles; number += gridDim.x) {
        const Tile tile = next;
        S::Sums d = {};
        products.finish(d);
        if (number + gridDim.x < p.tiles) {  // its operands come while this tile is reduced
            next = tileOf(p, number + gridDim.x);
            products = started(p, next);
        }
        Reduction{p, d, tile}.run();
    }
}
#endif
