// What every module needs. Kernel arguments are 8 bytes each: a pointer, an i64 or a double.
#pragma once

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void
#define INF __int_as_float(0x7f800000)

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr float LOG2E = 1.4426950408889634f;
constexpr float LN2 = 0.6931471805599453f;

// bf16 converts to and from float, so one source serves both operand types.
struct bf16 {
    unsigned short bits;

    bf16() = default;

    // Rounds to nearest even and keeps NaN a NaN.
    DEVICE bf16(float f) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(f));
#else
        u32 u = __float_as_uint(f);
        bits = f != f ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16;
#endif
    }

    DEVICE operator float() const { return __uint_as_float((u32)bits << 16); }
};

// Pack moves n elements in one access. Its address must be a multiple of its size.
template <class Element, int n>
struct alignas(sizeof(Element) * n) Pack {
    Element at[n];
};

// GRID_LOOP spreads 0 <= i < n over all threads of a one-dimensional grid.
#define GRID_LOOP(i, n) \
    for (i64 i = blockIdx.x * (i64)blockDim.x + threadIdx.x; i < (n); i += gridDim.x * (i64)blockDim.x)

struct Plus {
    template <class Value>
    DEVICE Value operator()(Value a, Value b) const { return a + b; }
};

// Larger ignores NaN.
struct Larger {
    template <class Value>
    DEVICE Value operator()(Value a, Value b) const { return max(a, b); }
};

// warpReduce gives every lane the same result, combined in a fixed order.
template <class Value, class Op>
DEVICE Value warpReduce(Value x, Op op) {
#pragma unroll
    for (int step = 16; step > 0; step /= 2) x = op(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

// blockReduce does the same for a one-dimensional block of whole warps. All threads must call it.
template <class Value, class Op>
DEVICE Value blockReduce(Value x, Op op) {
    __shared__ Value ofWarp[32];
    x = warpReduce(x, op);
    __syncthreads();  // the previous call may still be reading ofWarp
    if (threadIdx.x % 32 == 0) ofWarp[threadIdx.x / 32] = x;
    __syncthreads();
    x = ofWarp[0];
    for (int w = 1; w < blockDim.x / 32; w++) x = op(x, ofWarp[w]);
    return x;
}
