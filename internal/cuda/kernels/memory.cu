// The element-wise kernels of kernel.Memory.
#include "common.cuh"

// forEach sets dst[i] = f(a[i], b[i]), four at a time where the addresses allow. dst may be a or b.
template <class Dst, class Src, class F>
DEVICE void forEach(Dst* dst, const Src* a, const Src* b, i64 n, F f) {
    typedef Pack<Dst, 4> Out;
    typedef Pack<Src, 4> In;
    bool aligned = (u64)dst % sizeof(Out) == 0 && ((u64)a | (u64)b) % sizeof(In) == 0;
    i64 packs = aligned ? n / 4 : 0;
    GRID_LOOP(i, packs) {
        In x = ((const In*)a)[i], y = ((const In*)b)[i];
        Out out;
#pragma unroll
        for (int j = 0; j < 4; j++) out.at[j] = f((float)x.at[j], (float)y.at[j]);
        ((Out*)dst)[i] = out;
    }
    i64 done = 4 * packs;
    GRID_LOOP(i, n - done) dst[done + i] = f((float)a[done + i], (float)b[done + i]);
}

KERNEL narrow(bf16* dst, const float* src, i64 n) {
    forEach(dst, src, src, n, [](float x, float) { return x; });
}

KERNEL widen(float* dst, const bf16* src, i64 n) {
    forEach(dst, src, src, n, [](float x, float) { return x; });
}

KERNEL scale(float* x, i64 n, double factor) {
    forEach(x, x, x, n, [f = (float)factor](float x, float) { return x * f; });
}

KERNEL add(float* dst, const float* a, const float* b, i64 n) { forEach(dst, a, b, n, Plus()); }
