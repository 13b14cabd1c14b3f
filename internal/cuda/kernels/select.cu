// Filtering, ranking, listing and drawing, over a block of float32 products. Unless it says
// otherwise, a kernel takes segment blockIdx.x of row blockIdx.y.
//
// Every token has a key, and a larger key sorts first, so a filter comes down to the least key
// that it keeps. That key is found one digit at a time from histograms of counts or of masses.
// Masses are whole numbers, so the order in which atomics add them does not matter.
#include "draw.cuh"

constexpr int DIGIT_BITS = 11, DIGITS = 5, BINS = 1 << DIGIT_BITS;
static_assert(32 + ID_BITS == DIGITS * DIGIT_BITS, "the digits make up a key");

// The largest token's mass is 2^(2·HALF_MASS_BITS). A segment's sum of either half fits 32 bits.
constexpr int HALF_MASS_BITS = 19;

// Search looks for the last token that has at most limit of weight before it.
struct Search {
    u64 least;  // the digits found so far, then zeros
    u64 limit;  // less the weight of all larger keys
    u32 done, arrived;
};

enum { LIST, TOP_K, TOP_P };

// State starts as zeros, which keep every token.
struct State {
    Search searches[3];
    u32 largest, listed;
};

struct alignas(16) Selection {
    float ref, sum, target, drawnU;
    int drawn, rank;
    u64 leastKept;
};

struct Select {
    Logits logits;
    Partials partials;
    Pick* picks;  // laid out like the Partials
    const Choice* choices;
    State* states;    // null without filters or a list
    u64* histograms;  // [row, BINS], zero between launches; null if a row is one segment
    u64* lists;  // [row, k] keys, in any order
    Selection* selections;
    i64 k, draw, firstID, rank, pivots;
    i64 search, digit;
    i64 count;  // the tokens that a search by count keeps; for finish, the parts in a row
};

KERNEL __launch_bounds__(SEGMENT_THREADS) find_largest(Select p) {
    float u[PER_THREAD];
    loadSegment(p.logits, blockIdx.y, u);
    float largest = largestOf(u);
    if (threadIdx.x == 0) atomicMax(&p.states[blockIdx.y].largest, ordered(largest));
}

DEVICE u64 massOf(float u, float largest, float gain) {
    return fminf(fastExp2((u - shiftFor(largest)) * (gain * LOG2E)), 1.0f) * (float)(1ull << 2 * HALF_MASS_BITS);
}

// sumBefore returns the sum of x over the earlier threads, and sets total.
DEVICE u64 sumBefore(u64 x, u64& total) {
    __shared__ u64 ofWarp[SEGMENT_THREADS / 32];
    u64 through = x;
    for (int step = 1; step < 32; step *= 2) {
        u64 earlier = __shfl_up_sync(ALL_LANES, through, step);
        if (threadIdx.x % 32 >= step) through += earlier;
    }
    if (threadIdx.x % 32 == 31) ofWarp[threadIdx.x / 32] = through;
    __syncthreads();
    total = 0;
    for (int w = 0; w < SEGMENT_THREADS / 32; w++) {
        if (w < threadIdx.x / 32) through += ofWarp[w];
        total += ofWarp[w];
    }
    return through - x;
}

// isLastToArrive tells one block of a row that the others' atomics are all visible.
DEVICE bool isLastToArrive(u32* arrived) {
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) last = atomicInc(arrived, gridDim.x - 1) == gridDim.x - 1;
    __syncthreads();
    __threadfence();
    return last;
}

// find_digit adds one digit to a Search.
KERNEL __launch_bounds__(SEGMENT_THREADS) find_digit(Select p) {
    __shared__ u32 low[BINS], high[BINS];
    int r = blockIdx.y, shift = (DIGITS - 1 - p.digit) * DIGIT_BITS;
    State& state = p.states[r];
    Search& search = state.searches[p.search];
    bool byMass = p.search == TOP_P;
    if (search.done || byMass && p.choices[r].topP >= 1) return;
    u64 least = search.least, limit = search.limit, floor = byMass ? state.searches[TOP_K].least : 0;
    float largest = unordered(state.largest), gain = p.logits.rows[r].gain;

    float u[PER_THREAD];
    loadSegment(p.logits, r, u);
    for (int bin = threadIdx.x; bin < BINS; bin += SEGMENT_THREADS) low[bin] = high[bin] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        u64 key = keyOf(u[i], tokenAt(p.logits, i)), bin = (key ^ least) >> shift;
        if (tokenAt(p.logits, i) >= p.logits.end || bin >= BINS || key < floor) continue;
        if (byMass) {
            u64 mass = massOf(u[i], largest, gain);
            atomicAdd(&low[bin], (u32)mass & ((1 << HALF_MASS_BITS) - 1));
            atomicAdd(&high[bin], (u32)(mass >> HALF_MASS_BITS));
        } else {
            atomicAdd(&low[bin], 1);
        }
    }
    __syncthreads();

    // Each thread takes a run of bins, the largest keys first.
    constexpr int RUN = BINS / SEGMENT_THREADS;
    int top = BINS - 1 - RUN * threadIdx.x;
    u64 weights[RUN], sum = 0, total;
#pragma unroll
    for (int j = 0; j < RUN; j++) weights[j] = low[top - j] + ((u64)high[top - j] << HALF_MASS_BITS);
    if (p.histograms) {
        u64* histogram = p.histograms + (i64)r * BINS + threadIdx.x;
#pragma unroll
        for (int j = 0; j < RUN; j++) {
            if (weights[j]) atomicAdd(histogram + j * SEGMENT_THREADS, weights[j]);
        }
        if (!isLastToArrive(&search.arrived)) return;
#pragma unroll
        for (int j = 0; j < RUN; j++) weights[j] = atomicExch(histogram + j * SEGMENT_THREADS, 0ull);
    }
#pragma unroll
    for (int j = 0; j < RUN; j++) sum += weights[j];
    u64 before = sumBefore(sum, total);
    if (p.digit == 0) limit = byMass ? min((u64)(p.choices[r].topP * total), total - 1) : p.count - 1;
#pragma unroll
    for (int j = 0; j < RUN; j++) {
        if (before <= limit && limit < before + weights[j]) {
            search.least = least | (u64)(top - j) << shift;
            search.limit = limit - before;
            // The search ends early if it keeps the whole bin, which takes knowing the last token's weight.
            u64 lastWeight = byMass && shift < ID_BITS ? massOf(valueOf(search.least), largest, gain) : 1;
            search.done = search.limit + lastWeight >= weights[j];
        }
        before += weights[j];
    }
}

DEVICE u64 leastKept(const Select& p, int r) {
    return p.states ? max(p.states[r].searches[TOP_K].least, p.states[r].searches[TOP_P].least) : 0;
}

DEVICE float targetU(const Logits& l, int r) {
    int v = l.rows[r].target;
    return v < 0 ? -INF : toU(productsOf(l, r)[v], l.bias, v, l.squash);
}

// choose lists, ranks, sums and draws within a segment.
KERNEL __launch_bounds__(SEGMENT_THREADS) choose(Select p) {
    const Logits& l = p.logits;
    int r = blockIdx.y, rank = 0, target = l.rows[r].target;
    Choice choice = p.choices[r];
    float u[PER_THREAD], gain2 = l.rows[r].gain * LOG2E;
    loadSegment(l, r, u);
    if (p.rank) {
        float pivot = p.pivots ? choice.pivot : targetU(l, r);
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++) rank += tokenAt(l, i) < l.end && u[i] >= pivot;
        rank = blockReduce(rank, Plus());
    }
    if (p.states) {
        u64 leastListed = p.k ? p.states[r].searches[LIST].least : ~0ull, least = leastKept(p, r);
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++) {
            if (tokenAt(l, i) >= l.end) continue;
            u64 key = keyOf(u[i], tokenAt(l, i));
            if (key >= leastListed) p.lists[r * p.k + atomicAdd(&p.states[r].listed, 1)] = key;
            if (key < least && u[i] == u[i]) u[i] = -INF;  // no filter hides a NaN
        }
    }
    float ref = largestOf(u), sum = 0;
    Race race(choice, p.firstID, tokenAt(l, 0), ref);
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        float e = fastExp2((u[i] - shiftFor(ref)) * gain2);
        sum += e;
        if (p.draw) race.enter(i * SEGMENT_THREADS, u[i], e);
        if (tokenAt(l, i) == target) p.partials.target[r] = u[i];
    }
    sum = blockReduce(sum, Plus());
    Pick pick = race.pick(rank);
    if (keyOf(pick) != blockReduce(keyOf(pick), Larger())) return;
    i64 at = blockIdx.x * p.partials.stride + r;
    p.partials.ref[at] = ref;
    p.partials.sum[at] = sum;
    p.picks[at] = pick;
}

// finish joins the p.count parts of row blockIdx.x.
KERNEL finish(Select p) {
    int r = blockIdx.x, rank = 0;
    Row row = p.logits.rows[r];
    bool greedy = p.choices[r].greedy;
    float ref = -INF, sum = 0;
    for (int i = threadIdx.x; i < p.count; i += blockDim.x) ref = fmaxf(ref, p.partials.ref[i * p.partials.stride + r]);
    ref = blockReduce(ref, Larger());

    // Until it has a part, a thread holds odds that cannot win and a token of its own.
    Pick best = {-1, 0, (int)threadIdx.x, 0};
    for (int i = threadIdx.x; i < p.count; i += blockDim.x) {
        i64 at = i * p.partials.stride + r;
        Pick pick = p.picks[at];
        float partRef = p.partials.ref[at], weight = fastExp2((partRef - shiftFor(ref)) * (row.gain * LOG2E));
        sum = fmaf(weight, p.partials.sum[at], sum);
        rank += pick.rank;
        pick.odds = greedy ? partRef == ref : weight * pick.odds;
        if (keyOf(pick) > keyOf(best)) best = pick;
    }
    sum = blockReduce(sum, Plus());
    rank = blockReduce(rank, Plus());
    if (keyOf(best) != blockReduce(keyOf(best), Larger())) return;
    p.selections[r] = {ref, sum, row.target < 0 ? -INF : p.partials.target[r], best.u, best.token, rank, leastKept(p, r)};
}
