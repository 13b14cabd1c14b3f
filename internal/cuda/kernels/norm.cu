// RMSNorm, LayerNorm and their gradients. Each passes over a run of elements more than once, and the
// later passes find it in registers or in L1.
#include "layers.cuh"

// Runs says how the rows of a job divide into the runs that are normalised.
struct Runs {
    i64 count, perRow, width;  // the count is below 2³¹
    i64 center;
    double eps;

    DEVICE i64 row(i64 run) const { return perRow == 1 ? run : (u32)run / (u32)perRow; }
    DEVICE i64 column(i64 run) const { return (run - row(run) * perRow) * width; }
    DEVICE float inverseRms(float squares) const { return 1.0f / sqrtf(squares / (float)width + (float)eps); }
};

constexpr int NORM_THREADS = 256;
constexpr int SHARE = 8;  // elements that a thread takes at a time

// sumSubgroup sums x over each subgroup of neighbouring threads. All threads of the block must call it.
DEVICE float sumSubgroup(float x, int subgroup) {
    __shared__ float ofWarp[NORM_THREADS / 32];
    x = sumLanes(x, 1, subgroup);
    if (subgroup <= 32) return x;
    __syncthreads();  // the previous call may still be reading ofWarp
    if (threadIdx.x % 32 == 0) ofWarp[threadIdx.x / 32] = x;
    __syncthreads();
    x = 0;
#pragma unroll
    for (int warp = 0; warp < NORM_THREADS / 32; warp++)
        if (warp < subgroup / 32) x += ofWarp[(threadIdx.x & -subgroup) / 32 + warp];
    return x;
}

template <class Y, class X>
struct Norm {
    Y y;
    X x;
    const float *weight, *bias;
    Runs runs;
    i64 subgroup;  // threads for each run: a power of two that follows from the width alone
};

// Shares is a thread's part of a run. It loads the first two together and holds them.
// Only a very wide run has more.
template <class Y, class X>
struct Shares {
    static constexpr int HELD = 2;
    typedef decltype(X().template read<SHARE>(0, 0, 0)) Elements;
    typedef Chunk<float, SHARE> Weights;

    const Norm<Y, X>& p;
    const int subgroup = p.subgroup, first = (threadIdx.x & (subgroup - 1)) * SHARE, step = subgroup * SHARE;
    const i64 run = globalThread() >> (__ffs(subgroup) - 1), row = p.runs.row(run), column = p.runs.column(run);
    const int width = run < p.runs.count ? p.runs.width : 0;
    Elements elements[HELD];
    Weights weights[HELD];

    DEVICE Elements elementsAt(int c) const { return p.x.template read<SHARE>(row, column + c, width - c); }
    DEVICE Weights weightsAt(int c) const { return load<SHARE, X::WHOLE>(p.weight + c, width - c); }

    DEVICE explicit Shares(const Norm<Y, X>& p) : p(p) {
#pragma unroll
        for (int i = 0; i < HELD; i++) weights[i] = weightsAt(first + i * step);
#pragma unroll 1
        for (int c = first; p.bias && c < width; c += step) prefetch(p.bias + c);
        awaitPrevious();
#pragma unroll
        for (int i = 0; i < HELD; i++) elements[i] = elementsAt(first + i * step);
    }

    // each calls f(column, elements, weights).
    template <class F>
    DEVICE void each(F f) const {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (first + i * step < width) f(first + i * step, elements[i], weights[i]);
#pragma unroll 1
        for (int c = first + HELD * step; c < width; c += step) f(c, elementsAt(c), weightsAt(c));
    }
};

template <class Y, class X>
DEVICE void normalizeRun(const Norm<Y, X>& p) {
    typedef typename Shares<Y, X>::Elements Elements;
    typedef typename Shares<Y, X>::Weights Weights;
    allowNext();
    const Shares<Y, X> own(p);

    float mean = 0;
    if (p.runs.center) {
        own.each([&](int, const Elements& xs, const Weights&) {
#pragma unroll
            for (int i = 0; i < SHARE; i++) mean += xs[i];
        });
        mean = sumSubgroup(mean, own.subgroup) / (float)p.runs.width;
    }

    float squares = 0;
    own.each([&](int c, const Elements& xs, const Weights&) {
#pragma unroll
        for (int i = 0; i < SHARE; i++)
            if (X::WHOLE || c + i < own.width) squares = fmaf(xs[i] - mean, xs[i] - mean, squares);
    });
    const float scale = p.runs.inverseRms(sumSubgroup(squares, own.subgroup));

    own.each([&](int c, const Elements& xs, const Weights& ws) {
        float ys[SHARE];
#pragma unroll
        for (int i = 0; i < SHARE; i++) ys[i] = __fmul_rn((xs[i] - mean) * scale, ws[i]);
        if (p.bias) {
            const Weights bs = load<SHARE, X::WHOLE>(p.bias + c, own.width - c);
#pragma unroll
            for (int i = 0; i < SHARE; i++) ys[i] += bs[i];
        }
        p.y.write(own.row, own.column + c, ys, own.width - c);
    });
}

// With few registers, a product has room to start beside the block.
#define NORMALIZE(name, Y, X) \
    KERNEL __launch_bounds__(NORM_THREADS, X::WHOLE ? 4 : 1) name(const Norm<Y, X> p) { normalizeRun(p); }

NORMALIZE(normalize, Matrix, Matrix)
NORMALIZE(normalize_bfloat16_from_float32, Whole<bf16>, Whole<float>)
NORMALIZE(normalize_bfloat16_from_bfloat16, Whole<bf16>, Whole<bf16>)

constexpr int GRAD_RUNS = 4;  // that a block works on at once, a warp for each
constexpr int GRAD_THREADS = 32 * GRAD_RUNS;

template <class X, class DY>
struct NormGrad {
    X dx, addend;
    DY dy;
    X x;
    Matrix rounded;  // absent, or receives dx too
    const float* weight;
    float* partial;  // null if the weight has no gradient
    Runs runs;
};

// With n = (x − mean)·scale and g = dy·weight, dx = scale·(g − shift − n·pull) and dWeight = Σ dy·n.
// pull is the mean of g·n, and shift is that of g under centring.
struct Statistics {
    i64 row, column;
    float mean, scale, shift, pull;
};

// measure is the work of one warp.
template <class X, class DY>
DEVICE Statistics measure(const NormGrad<X, DY>& p, i64 run) {
    const int first = threadIdx.x % 32 * 4, width = p.runs.width;
    Statistics s = {p.runs.row(run), p.runs.column(run)};
    if (p.runs.center) {
        for (int c = first; c < width; c += 32 * 4) {
            const auto xs = p.x.template read<4>(s.row, s.column + c, width - c);
            s.mean += xs[0] + xs[1] + xs[2] + xs[3];
        }
        s.mean = sumLanes(s.mean) / (float)width;
    }
    float squares = 0, dot = 0, sum = 0;
    for (int c = first; c < width; c += 32 * 4) {
        const auto xs = p.x.template read<4>(s.row, s.column + c, width - c);
        const auto dys = p.dy.template read<4>(s.row, s.column + c, width - c);
        const auto ws = load<4, X::WHOLE>(p.weight + c, width - c);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float x = X::WHOLE || c + i < width ? xs[i] - s.mean : 0, g = __fmul_rn(dys[i], ws[i]);
            squares += x * x;
            dot += g * x;
            sum += g;
        }
    }
    s.scale = p.runs.inverseRms(sumLanes(squares));
    s.pull = sumLanes(dot) / (float)width * s.scale;
    if (p.runs.center) s.shift = sumLanes(sum) / (float)width;
    return s;
}

// A block sums its runs' share of dWeight in its own row of partial, for addColumns to finish.
template <class X, class DY>
DEVICE void normalizeRunsGrad(const NormGrad<X, DY>& p) {
    __shared__ Statistics of[GRAD_RUNS];
    const int warp = threadIdx.x / 32, width = p.runs.width;
    const i64 start = (i64)blockIdx.x * GRAD_RUNS;
    float* partial = p.partial + (i64)blockIdx.x * width;

    for (i64 top = start; top < p.runs.count; top += (i64)gridDim.x * GRAD_RUNS) {
        const int runs = min((i64)GRAD_RUNS, p.runs.count - top);
        if (warp < runs) {
            const Statistics s = measure(p, top + warp);
            if (threadIdx.x % 32 == 0) of[warp] = s;
        }
        __syncthreads();  // from here a thread takes columns, and needs every run's statistics

        for (int c = threadIdx.x * 4; c < width; c += GRAD_THREADS * 4) {
            const int count = width - c;
            decltype(p.addend.template read<4>(0, 0, 0)) addends[GRAD_RUNS];
#pragma unroll
            for (int r = 0; r < GRAD_RUNS; r++)
                if (r < runs) addends[r] = p.addend.template read<4>(of[r].row, of[r].column + c, count);
            const auto ws = load<4, X::WHOLE>(p.weight + c, count);
            auto dws = load<4, X::WHOLE>(partial + c, p.partial && top > start ? count : 0);
#pragma unroll
            for (int r = 0; r < GRAD_RUNS; r++) {
                if (r >= runs) break;
                const Statistics& s = of[r];
                const auto xs = p.x.template read<4>(s.row, s.column + c, count);
                const auto dys = p.dy.template read<4>(s.row, s.column + c, count);
                float dxs[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const float normed = (xs[i] - s.mean) * s.scale;
                    dxs[i] = s.scale * (__fmul_rn(dys[i], ws[i]) - s.shift - normed * s.pull) + addends[r][i];
                    dws.at[i] += dys[i] * normed;
                }
                p.dx.write(s.row, s.column + c, dxs, count);
                if (p.rounded.isBf16) store<X::WHOLE>(p.rounded.template at<bf16>(s.row, s.column + c), dxs, count);
            }
            if (p.partial) store<X::WHOLE>(partial + c, dws.at, count);
        }
        __syncthreads();  // the next runs overwrite the statistics
    }
}

#define NORMALIZE_GRAD(name, X, DY) \
    KERNEL __launch_bounds__(GRAD_THREADS, 8) name(const NormGrad<X, DY> p) { normalizeRunsGrad(p); }

NORMALIZE_GRAD(normalizeGrad, Matrix, Matrix)
NORMALIZE_GRAD(normalizeGrad_float32_from_bfloat16, Whole<float>, Whole<bf16>)
NORMALIZE_GRAD(normalizeGrad_float32_from_float32, Whole<float>, Whole<float>)
