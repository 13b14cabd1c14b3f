// The forward pass around the product: bringing rows in, and reducing logits to moments.
// variant T: float bf16
#include "head.cuh"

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
};

// summarize takes segment blockIdx.x of row blockIdx.y to its moments.
KERNEL __launch_bounds__(SEGMENT_THREADS) summarize(Summarize p) {
    int r = blockIdx.y;
    Row row = p.logits.rows[r];
    float u[PER_THREAD];
    loadSegment(p.logits, r, u);
    float ref = largestOf(u), sum = 0, dot = 0;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        float log2e = (u[i] - shiftFor(ref)) * (row.gain * LOG2E), e = fastExp2(log2e);
        sum += e;
        dot = addDot(dot, e, log2e);
        if (tokenAt(p.logits, i) == row.target) p.partials.target[r] = u[i];
    }
    sum = blockReduce(sum, Plus());
    if (p.partials.dot) dot = blockReduce(dot, Plus());
    if (threadIdx.x > 0) return;
    i64 at = (p.logits.first / SEGMENT + blockIdx.x) * p.partials.stride + r;
    p.partials.ref[at] = ref;
    p.partials.sum[at] = sum;
    if (p.partials.dot) p.partials.dot[at] = dot;
}

struct alignas(16) Summary {
    Moments moments;
    float target;
};

struct Merge {
    Partials partials;
    i64 parts, count;
    const Row* rows;
    Summary* summaries;
    float* guesses;  // null, or receives Row.guess
};

// merge_parts gives each lane a row and each of its 32 warps every 32nd part.
KERNEL __launch_bounds__(1024) merge_parts(Merge p) {
    constexpr int AT_ONCE = 10;  // loads in flight: the kernel waits for little else
    __shared__ Moments ofWarp[32][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int r = min(blockIdx.x * 32 + lane, (int)p.count - 1);
    Row row = p.rows[r];
    Moments m = {-INF, 0, 0};
    for (int first = warp; first < p.parts; first += 32 * AT_ONCE) {
        Moments loaded[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            i64 part = first + 32 * i, at = part * p.partials.stride + r;
            loaded[i] = {-INF, 0, 0};
            if (part < p.parts) loaded[i] = {p.partials.ref[at], p.partials.sum[at], p.partials.dot ? p.partials.dot[at] : 0};
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) m = merge(m, loaded[i], row.gain * LOG2E);
    }
    ofWarp[warp][lane] = m;
    __syncthreads();
    if (warp > 0 || blockIdx.x * 32 + lane >= p.count) return;
    for (int w = 1; w < 32; w++) m = merge(m, ofWarp[w][lane], row.gain * LOG2E);
    if (p.partials.dot == nullptr) m.dot = 0;
    p.summaries[r] = {m, row.target < 0 ? -INF : p.partials.target[r]};
    if (p.guesses) p.guesses[r] = row.guess;
}
