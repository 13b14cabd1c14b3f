// SwiGLU and its gradient. One thread takes 16 bytes of gates and the ups that go with them.
// variant T: float bf16
#include "layers.cuh"

constexpr int GATES = 16 / sizeof(T);

// A very negative x makes the divisor infinite, and the quotient is then 0.
DEVICE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + expf(-x)); }

KERNEL swiglu(T* y, const T* gateUp, i64 n, i64 width) {
    const Cell<GATES> cell(width);
    if (cell.row >= n) return;
    gateUp += cell.row * 2 * width + cell.column;
    const auto gates = load<GATES>(gateUp, cell.count), ups = load<GATES>(gateUp + width, cell.count);
    float ys[GATES];
#pragma unroll
    for (int i = 0; i < GATES; i++) ys[i] = gates[i] * sigmoid(gates[i]) * ups[i];
    store(y + cell.row * width + cell.column, ys, cell.count);
}

KERNEL swigluGrad(T* dGateUp, const T* dy, const T* gateUp, i64 n, i64 width) {
    const Cell<GATES> cell(width);
    if (cell.row >= n) return;
    const i64 at = cell.row * 2 * width + cell.column;
    const auto gates = load<GATES>(gateUp + at, cell.count), ups = load<GATES>(gateUp + at + width, cell.count);
    const auto dys = load<GATES>(dy + cell.row * width + cell.column, cell.count);
    float dGates[GATES], dUps[GATES];
#pragma unroll
    for (int i = 0; i < GATES; i++) {
        const float s = sigmoid(gates[i]);
        dGates[i] = dys[i] * ups[i] * s * (1.0f + gates[i] * (1.0f - s));
        dUps[i] = dys[i] * gates[i] * s;
    }
    store(dGateUp + at, dGates, cell.count);
    store(dGateUp + at + width, dUps, cell.count);
}
