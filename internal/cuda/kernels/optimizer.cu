// The gradient norm, AdamW, and the arithmetic that other rules are made of.
// variant T: float bf16
#include "layers.cuh"

// Each block leaves one sum for the host to add. In float64 no finite float32 overflows when squared.
KERNEL sumSquares(double* ofBlock, const float* x, i64 n) {
    double sum = 0;
    GRID_LOOP(chunk, (n + 3) / 4) {
        const auto xs = load<4>(x + 4 * chunk, n - 4 * chunk);
#pragma unroll
        for (int i = 0; i < 4; i++) sum += (double)xs[i] * xs[i];
    }
    sum = blockReduce(sum, Plus());
    if (threadIdx.x == 0) ofBlock[blockIdx.x] = sum;
}

// One thread updates four parameters. The host works out in float64 whatever would lose digits in
// float32: gain = 1 − beta, keep = 1 − rate·decay, step = rate/(1 − beta1^t), unbias2 = 1/(1 − beta2^t).
KERNEL adamw(float* param, float* m, float* v, const float* grad, T* operand, i64 n,
                                 double gradScale, double beta1, double gain1, double beta2, double gain2,
                                 double keep, double step, double unbias2, double eps) {
    const i64 at = globalThread() * 4, count = n - at;
    if (count <= 0) return;
    auto ps = load<4>(param + at, count), ms = load<4>(m + at, count), vs = load<4>(v + at, count);
    const auto gs = load<4>(grad + at, count);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float g = (float)gradScale * gs[i];
        ms.at[i] = (float)beta1 * ms[i] + (float)gain1 * g;
        vs.at[i] = (float)beta2 * vs[i] + (float)gain2 * g * g;
        ps.at[i] = (float)keep * ps[i] - (float)step * ms[i] / (sqrtf(vs[i] * (float)unbias2) + (float)eps);
    }
    store(param + at, ps.at, count);
    store(m + at, ms.at, count);
    store(v + at, vs.at, count);
    if (operand) store(operand + at, ps.at, count);
}

enum Combination { WEIGHTED_SUM, TIMES, OVER, ROOT, SIGN };  // kernel.Combination

struct Combine {
    Matrix y, x, z;
    i64 rows, width, func;
    double a, b;
};

DEVICE float combined(int func, float a, float x, float b, float z) {
    switch (func) {
        case WEIGHTED_SUM: return a * x + b * z;
        case TIMES: return x * z;
        case OVER: return x / (z + b);
        case ROOT: return sqrtf(x);
        default: return x > 0 ? 1.0f : x < 0 ? -1.0f : x;
    }
}

// One thread takes eight elements of a row.
KERNEL combine(const Combine p) {
    constexpr int RUN = 8;
    const Cell<RUN> cell(p.width);
    if (cell.row >= p.rows) return;
    const auto xs = p.x.read<RUN>(cell.row, cell.column, cell.count);
    const auto zs = p.z.read<RUN>(cell.row, cell.column, cell.count);
    const float a = p.a, b = p.b;
    float y[RUN];
#pragma unroll
    for (int i = 0; i < RUN; i++) y[i] = combined(p.func, a, xs[i], b, zs[i]);
    p.y.write(cell.row, cell.column, y, cell.count);
}
