// Functions of each element, and their gradients. One thread takes eight elements of a row.
#include "layers.cuh"

enum Func { SCALE, ADD, MULTIPLY, GELU, GELU_TANH, SILU, RELU, SWIGLU, SQUARED_RELU, SIGMOID };  // kernel.Func

constexpr int RUN = 8;
constexpr float CUBIC = 0.044715f, TWICE_ROOT_2_OVER_PI = 1.5957691216057308f;

// Written with erfc and the sigmoid, the two GELUs lose nothing to cancellation where x is negative.
DEVICE float normalBelow(float x) { return 0.5f * erfcf(-0.7071067811865476f * x); }
DEVICE float tanhGate(float x) { return sigmoid(TWICE_ROOT_2_OVER_PI * (x + CUBIC * x * x * x)); }

DEVICE float siluDerivative(float x) {
    const float s = sigmoid(x);
    return s * (1.0f + x * (1.0f - s));
}

DEVICE float geluDerivative(float x) { return normalBelow(x) + x * 0.3989422804014327f * expf(-0.5f * x * x); }

DEVICE float geluTanhDerivative(float x) {
    const float s = tanhGate(x);
    return s + x * s * (1.0f - s) * TWICE_ROOT_2_OVER_PI * (1.0f + 3 * CUBIC * x * x);
}

// EACH keeps the choice of function outside the loop over elements.
#define EACH(statement)                             \
    _Pragma("unroll") for (int i = 0; i < RUN; i++) { \
        const float x = xs[i], z = zs[i];           \
        statement;                                  \
    }                                               \
    break

template <class M>
struct Map {
    M y, x, z;
    i64 rows, width, func;
    double factor;
};

template <class M>
DEVICE void mapCell(const Map<M>& p) {
    const Cell<RUN> cell(p.width);
    takeTurn();
    if (cell.row >= p.rows) return;
    const auto xs = p.x.template read<RUN>(cell.row, cell.column, cell.count);
    const auto zs = p.z.template read<RUN>(cell.row, cell.column, cell.count);
    float y[RUN];
    switch (p.func) {
        case SCALE: EACH(y[i] = (float)p.factor * x);
        case ADD: EACH(y[i] = x + z);
        case MULTIPLY: EACH(y[i] = x * z);
        case GELU: EACH(y[i] = x * normalBelow(x));
        case GELU_TANH: EACH(y[i] = x * tanhGate(x));
        case SILU: EACH(y[i] = x * sigmoid(x));
        case RELU: EACH(y[i] = x <= 0 ? 0 : x);
        case SQUARED_RELU: EACH(y[i] = x <= 0 ? 0 : x * x);
        case SIGMOID: EACH(y[i] = sigmoid(x));
        default: EACH(y[i] = swiglu(x, z));
    }
    p.y.write(cell.row, cell.column, y, cell.count);
}

KERNEL map(const Map<Matrix> p) { mapCell(p); }
KERNEL mapBf16(const Map<Whole<bf16>> p) { mapCell(p); }

struct MapGrad {
    Matrix dx, dz, dy, x, z;
    i64 rows, width, func;
};

KERNEL mapGrad(const MapGrad p) {
    const Cell<RUN> cell(p.width);
    if (cell.row >= p.rows) return;
    const auto xs = p.x.read<RUN>(cell.row, cell.column, cell.count);
    const auto zs = p.z.read<RUN>(cell.row, cell.column, cell.count);
    const auto dy = p.dy.read<RUN>(cell.row, cell.column, cell.count);
    float dx[RUN], dz[RUN] = {};
    switch (p.func) {
        case GELU: EACH(dx[i] = dy[i] * geluDerivative(x));
        case GELU_TANH: EACH(dx[i] = dy[i] * geluTanhDerivative(x));
        case SILU: EACH(dx[i] = dy[i] * siluDerivative(x));
        case RELU: EACH(dx[i] = x > 0 ? dy[i] : 0);
        case SQUARED_RELU: EACH(dx[i] = x > 0 ? 2 * x * dy[i] : 0);
        case SIGMOID: EACH(dx[i] = dy[i] * sigmoid(x) * sigmoid(-x));
        default: EACH(dx[i] = dy[i] * z * siluDerivative(x); dz[i] = dy[i] * x * sigmoid(x));
    }
    p.dx.write(cell.row, cell.column, dx, cell.count);
    if (p.dz.start) p.dz.write(cell.row, cell.column, dz, cell.count);
}
