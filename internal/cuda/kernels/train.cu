// The backward pass around its two products.
//
// The first step makes row i of the block, times RowGrad.factor, the gradient of x·W_v + bias_v for
// grads[i]. Only rows with a gradient are listed. Each stays in its place or, from beyond the
// last listed place, moves into that of a row without one, so the step can work in place.
// variant T: float bf16
#include "head.cuh"

struct alignas(8) RowGrad {
    int source;          // the row of the block
    float ref, targetU;  // its largest u, and its target's
    float refLogProb;    // ln p at ref
    float target, prob, logProb, uniform;

    // The first step fills these in.
    float factor;
    float atTarget;  // the gradient's entry, not rounded
    int targetID;
};

// Differentiator gives the gradient of one row's tokens.
struct Differentiator {
    RowGrad s;
    float gain, squash;

    DEVICE float logProbAt(float u) const { return fmaf(u - s.ref, gain, s.refLogProb); }

    // ofLogit leaves out the target's own term.
    DEVICE float ofLogit(float logProb) const {
        if (logProb == -INF) return s.uniform;
        return fmaf(fastExp2(logProb * LOG2E), fmaf(s.logProb, logProb, s.prob), s.uniform);
    }

    DEVICE float derivative(float u) const { return derivativeAt(u, gain, squash); }

    DEVICE float at(float u) const { return u == -INF ? 0.0f : ofLogit(logProbAt(u)) * derivative(u); }

    // The two terms nearly cancel when the model is sure, so they are added before any rounding to bfloat16.
    DEVICE float atTarget() const { return fmaf(s.target, derivative(s.targetU), at(s.targetU)); }

    DEVICE void record(RowGrad& out, float factor, int target) const {
        out.factor = factor;
        out.atTarget = atTarget();
        out.targetID = target;
    }
};

struct Differentiate {
    Logits logits;
    RowGrad* grads;
    T* block;  // with logits.byLive, DX
    i64 stride;
};

// differentiate starts from float32 products, a segment of a listed row to each block of threads.
KERNEL __launch_bounds__(SEGMENT_THREADS) differentiate(Differentiate p) {
    RowGrad s = p.grads[blockIdx.y];
    Row row = p.logits.rows[s.source];
    Differentiator d = {s, row.gain, (float)p.logits.squash};
    if (blockIdx.x == 0 && threadIdx.x == 0) d.record(p.grads[blockIdx.y], 1, row.target);
    float u[PER_THREAD];
    loadSegment(p.logits, s.source, u);
    T* out = p.block + (p.logits.byLive ? row.live : blockIdx.y) * p.stride;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        int v = tokenAt(p.logits, i);
        if (v < p.logits.end) out[v] = v == row.target ? d.atTarget() : d.at(u[i]);
    }
}

// differentiate_offsets starts from a fused kernel's float16 offsets, eight columns to a thread.
KERNEL differentiate_offsets(bf16* block, i64 stride, RowGrad* grads, const Row* rows, const float* tileRefs,
                             i64 refStride, double squash) {
    int first = 8 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (first >= stride) return;
    RowGrad s = grads[blockIdx.y];
    Row row = rows[s.source];
    Differentiator d = {s, row.gain, (float)squash};
    if (first == 0) d.record(grads[blockIdx.y], 1, row.target);
    Pack<bf16, 8> values = *(const Pack<bf16, 8>*)(block + s.source * stride + first);
    float tileRef = tileRefs[first / TILE_COLUMNS * refStride + s.source];
    float tileLogProb = d.logProbAt(tileRef), toUnits = LN2 / row.gain;
#pragma unroll
    for (int j = 0; j < 8; j++) {
        float offset;
        asm("cvt.f32.f16 %0, %1;" : "=f"(offset) : "h"(values.at[j].bits));
        float logProb = offset == -INF ? -INF : fmaf(offset, LN2, tileLogProb);
        float dz = d.ofLogit(logProb) * d.derivative(fmaf(offset, toUnits, tileRef));
        values.at[j] = first + j == row.target ? d.atTarget() : dz;
    }
    *(Pack<bf16, 8>*)(block + blockIdx.y * stride + first) = values;
}

// factor_exponentials starts from a fused kernel's exponentials, which are the gradient already
// but for a factor and the target's entry. One block of threads a listed row.
KERNEL factor_exponentials(bf16* block, i64 stride, RowGrad* grads, const Row* rows) {
    RowGrad s = grads[blockIdx.x];
    Row row = rows[s.source];
    Differentiator d = {s, row.gain, 0};
    float atTarget = row.target < 0 ? 0.0f : d.atTarget(), factor = d.at(row.guess);

    // Where the softmax adds nothing that float32 could hold beside the target's entry, as in a
    // shard with no mass, the factor may be too small to divide by.
    bool targetOnly = fabsf(d.at(s.ref)) <= 1e-10f * fabsf(atTarget) || factor == 0;
    uint4* out = (uint4*)(block + blockIdx.x * stride);
    if (targetOnly) {
        factor = 1;
        for (int i = threadIdx.x; i < stride / 8; i += blockDim.x) out[i] = {};
    } else if (s.source != blockIdx.x) {
        const uint4* in = (const uint4*)(block + s.source * stride);
#pragma unroll 4
        for (int i = threadIdx.x; i < stride / 8; i += blockDim.x) out[i] = in[i];
    }
    __syncthreads();  // the target's entry goes in last
    if (threadIdx.x > 0) return;
    if (row.target >= 0) ((bf16*)out)[row.target] = atTarget / factor;
    d.record(grads[blockIdx.x], factor, row.target);
}

// gather_scaled lines hidden states up with the listed rows, for dW. Each run of width elements
// starts a slot of dst. One warp a run.
KERNEL gather_scaled(T* dst, const T* x, const RowGrad* grads, const Row* rows, i64 count, i64 hidden, i64 width,
                     i64 slot) {
    int runs = (hidden + width - 1) / width;
    i64 i = warpIndex() / runs, first = warpIndex() % runs * width;
    if (i >= count) return;
    warpScaleRow(dst + warpIndex() * slot, x + rows[grads[i].source].live * hidden + first, min(width, hidden - first),
                 grads[i].factor);
}

// scatter_scaled puts the listed rows' gradients into DX. One warp a row.
KERNEL scatter_scaled(float* dx, const float* src, const RowGrad* grads, const Row* rows, i64 count, i64 hidden) {
    i64 i = warpIndex();
    if (i < count) warpScaleRow(dx + rows[grads[i].source].live * hidden, src + i * hidden, hidden, grads[i].factor);
}

// clear_targets leaves the targets out of a product with the block's exponentials.
KERNEL clear_targets(bf16* block, i64 stride, const Row* rows, i64 count) {
    GRID_LOOP(r, count) {
        if (rows[r].target >= 0) block[r * stride + rows[r].target] = 0.0f;
    }
}

// scatter_with_targets is scatter_scaled for such a product, whose rows have not moved.
KERNEL scatter_with_targets(float* dx, const float* src, const RowGrad* grads, const Row* rows, i64 count, i64 hidden,
                            const T* weights, i64 tokenStride, i64 hiddenStride) {
    if (warpIndex() >= count) return;
    RowGrad s = grads[warpIndex()];
    Row row = rows[s.source];
    Weight<T> w = {weights, tokenStride, hiddenStride};
    float factor = Differentiator{s, row.gain, 0}.at(row.guess);
#pragma unroll 8
    for (int h = threadIdx.x % 32; h < hidden; h += 32) {
        float ofTarget = row.target < 0 ? 0.0f : s.atTarget * w.at(row.target, h);
        dx[row.live * hidden + h] = fmaf(factor, src[s.source * hidden + h], ofTarget);
    }
}

// add_columns adds the listed rows to dBias. A block of 512 threads takes 64 columns, 8 rows at a time.
KERNEL __launch_bounds__(512) add_columns(float* dBias, const T* block, i64 stride, i64 byLive, i64 vocab,
                                          const RowGrad* grads, const Row* rows, i64 count) {
    __shared__ float sums[8][64];
    int column = threadIdx.x % 64, turn = threadIdx.x / 64, v = blockIdx.x * 64 + column;
    float sum = 0;
    if (v < vocab) {
#pragma unroll 8
        for (int i = turn; i < count; i += 8) {
            float entry = grads[i].factor * block[(byLive ? rows[grads[i].source].live : i) * stride + v];
            sum += v == grads[i].targetID ? grads[i].atTarget : entry;
        }
    }
    sums[turn][column] = sum;
    __syncthreads();
    if (turn > 0 || v >= vocab) return;
    for (int t = 1; t < 8; t++) sum += sums[t][column];
    dBias[v] += sum;
}
