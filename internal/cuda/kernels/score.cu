// The forward pass around the product: bringing rows in, and reducing logits to moments.
// variant T: float bf16
#include "draw.cuh"
#include "merge.cuh"

// fetch copies two runs of words from host memory. Between kernels, a kernel starts sooner than a copy engine.
KERNEL fetch(u64* dst, const u64* src, i64 n, u64* dst2, const u64* src2, i64 n2) {
    GRID_LOOP(i, n + n2) {
        if (i < n) dst[i] = src[i];
        else dst2[i - n] = src2[i - n];
    }
}

// One warp a row.
KERNEL gather_hidden(T* dst, const T* x, const Row* rows, i64 count, i64 hidden) {
    i64 r = warpIndex();
    if (r < count) warpScaleRow(dst + r * hidden, x + rows[r].live * hidden, hidden, 1.0f);
}

// guess_refs estimates each row's largest u from the target's, which cannot be above it and is
// seldom far below. One warp a row.
KERNEL guess_refs(Row* rows, i64 count, const T* x, i64 hidden, const T* w, i64 tokenStride, i64 hiddenStride,
                  const float* bias, double headroom) {
    i64 r = warpIndex();
    if (r >= count) return;
    int v = max(rows[r].target, 0);
    float u = toU(warpDot(x + r * hidden, Weight<T>{w, tokenStride, hiddenStride}, v, hidden), bias, v, 0);
    if (threadIdx.x % 32 == 0) rows[r].guess = shiftFor(u) + (float)headroom / rows[r].gain;
}

struct Summarize {
    Logits logits;
    Partials partials;
    Draws draws;
    i64 count;
    i64 keep;  // turn the products into Kept, in place
};

// summarize does for products in memory what a fused kernel does in registers. Block (x, y) takes
// tile x of the logits, and gives each of its warps a row.
KERNEL __launch_bounds__(256) summarize(Summarize p) {
    int r = blockIdx.y * (blockDim.x / 32) + threadIdx.x / 32, tile = p.logits.first / TILE_COLUMNS + blockIdx.x;
    if (r >= p.count) return;
    int first = tile * TILE_COLUMNS + threadIdx.x % 32, end = p.logits.end;
    bool rewrite = p.keep && (p.logits.bias || p.logits.squash != 0 || (tile + 1) * TILE_COLUMNS > end);
    Row row = p.logits.rows[r];
    float u[PER_LANE], ref = -INF, sum = 0, dot = 0;
    loadLogits(p.logits, r, first, 32, u);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) ref = fmaxf(ref, u[i]);
    ref = warpReduce(ref, Larger());
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
        float log2e = (u[i] - shiftFor(ref)) * (row.gain * LOG2E), e = fastExp2(log2e);
        sum += e;
        if (!p.partials.total) dot = addDot(dot, e, log2e);
        else if (first + 32 * i < end) dot += u[i];
        if (first + 32 * i == row.target) p.partials.target[r] = u[i];
        if (rewrite) ((float*)productsOf(p.logits, r))[first + 32 * i] = u[i];
    }
    sum = warpReduce(sum, Plus());
    if (p.partials.dot) dot = warpReduce(dot, Plus());
    i64 at = tile * p.partials.stride + r;
    if (p.draws.picks) {
        Pick pick = drawInTile(p.draws, r, first, 32, u, ref, row.gain);
        if (keyOf(pick) == warpReduce(keyOf(pick), Larger())) p.draws.picks[at] = pick;
    }
    if (threadIdx.x % 32 > 0) return;
    p.partials.ref[at] = ref;
    p.partials.sum[at] = sum;
    if (p.partials.dot) p.partials.dot[at] = dot;
}

struct Merge {
    Partials partials;
    i64 count;
    const Row* rows;
    Summary* summaries;
    float* guesses;  // null, or receives Row.guess
};

// merge_tiles takes 32 rows. Each lane has a row while the chains are read, so that loads coalesce,
// and each warp has one for the tree.
KERNEL __launch_bounds__(1024) merge_tiles(Merge p) {
    __shared__ Moments chains[32][33];  // the padding spreads a column over the banks
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, last = p.count - 1;
    int r = min((int)blockIdx.x * 32 + lane, last);
    Row row = p.rows[r];
    chains[lane][warp] = Merger{p.partials, row.gain}.chain(r, warp);
    __syncthreads();
    Moments m = Merger{p.partials, __shfl_sync(ALL_LANES, row.gain, warp)}.tree(chains[warp][lane]);

    // One warp writes all the results, since they may cross the bus.
    if (lane == 0) chains[warp][32] = m;
    __syncthreads();
    if (warp > 0 || (int)blockIdx.x * 32 + lane > last) return;
    p.summaries[r] = {chains[lane][32], row.target < 0 ? -INF : p.partials.target[r]};
    if (p.guesses) p.guesses[r] = row.guess;
}
