// What the layer kernels share. In their modules, T is the operand type. The structs that kernels take
// as parameters have twins in the Go files that launch them.
#pragma once
#include "common.cuh"

// In a recording from Hopper on, a kernel starts while those before it are still running. Every layer
// kernel calls allowNext first, and awaitPrevious before it touches anything that they may write or
// still read; they write no weights and no tables. Elsewhere both do nothing.
DEVICE void allowNext() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void awaitPrevious() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// takeTurn is for a kernel that has nothing to do in between.
DEVICE void takeTurn() {
    allowNext();
    awaitPrevious();
}

DEVICE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// Chunk is N neighbouring elements as a thread has loaded them. Nothing touches them until they are
// used, so that the thread can have several loads in flight.
template <class Element, int N>
struct alignas(16) Chunk {
    Element at[N];

    DEVICE Element operator[](int i) const { return at[i]; }
    DEVICE void fill(int i, Element x) { at[i] = x; }
};

// Held as single elements, bfloat16 would be unpacked at once, into twice the registers.
template <int N>
struct alignas(2 * N) Chunk<bf16, N> {
    u32 pairs[N / 2];

    DEVICE float operator[](int i) const {
        return __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000u : pairs[i / 2] << 16);
    }
    DEVICE void fill(int i, bf16 x) { pairs[i / 2] |= (u32)x.bits << i % 2 * 16; }  // in the place of a zero
};

// load reads up to N of the count elements at from, and pads with zeros. Alignment decides how
// they are read and nothing else, so no result depends on where a buffer starts.
// WHOLE promises that the chunk is aligned, and lies either within the count or beyond it.
template <int N, bool WHOLE = false, class Element>
DEVICE Chunk<Element, N> load(const Element* from, i64 count) {
    if (WHOLE ? count > 0 : count >= N && (u64)from % alignof(Chunk<Element, N>) == 0)
        return *(const Chunk<Element, N>*)from;
    Chunk<Element, N> chunk = {};
    if (count <= 0) return chunk;
#pragma unroll
    for (int i = 0; i < N; i++)
        if (!WHOLE && i < count) chunk.fill(i, from[i]);
    return chunk;
}

// storeChunk is assembly because the compiler would otherwise merge the two branches of store, and
// write single elements in both.
template <class Element, int N>
DEVICE void storeChunk(Element* to, const Chunk<Element, N>& chunk) {
    u32 words[sizeof(chunk) / 4];
    memcpy(words, &chunk, sizeof(chunk));
    if constexpr (sizeof(chunk) == 8) {
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(words[0]), "r"(words[1]) : "memory");
    } else {
#pragma unroll
        for (int i = 0; i < sizeof(chunk) / 4; i += 4)
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"((u32*)to + i),
                         "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3]) : "memory");
    }
}

// store rounds values to Element and writes the first count of them.
template <bool WHOLE = false, int N, class Element, class Full>
DEVICE void store(Element* to, const Full (&values)[N], i64 count) {
    if (WHOLE ? count > 0 : count >= N && (u64)to % alignof(Chunk<Element, N>) == 0) {
        Chunk<Element, N> chunk = {};
#pragma unroll
        for (int i = 0; i < N; i++) chunk.fill(i, values[i]);
        return storeChunk(to, chunk);
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (!WHOLE && i < count) to[i] = values[i];
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 roundPair(float first, float second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
#endif

// Values is a Chunk of either type.
template <int N>
struct Values {
    u32 words[N];
    bool isBf16;

    DEVICE float operator[](int i) const {
        return __uint_as_float(!isBf16 ? words[i] : i % 2 ? words[i / 2] & 0xffff0000u : words[i / 2] << 16);
    }
};

// Matrix is a kernel.Matrix. Its type is known only at run time, so one kernel serves every mix of
// operands of either precision. An absent matrix reads as zeros.
struct Matrix {
    static constexpr bool WHOLE = false;

    void* start;
    i64 stride;
    i64 isBf16;  // bfloat16, and not float32

    template <class Element>
    DEVICE Element* at(i64 row, i64 column = 0) const { return (Element*)start + row * stride + column; }

    template <int N>
    DEVICE Values<N> read(i64 row, i64 column, i64 count) const {
        Values<N> values = {{}, isBf16 != 0};
        if (isBf16) {
            const auto chunk = load<N>(at<bf16>(row, column), count);
#pragma unroll
            for (int i = 0; i < N / 2; i++) values.words[i] = chunk.pairs[i];
        } else if (start) {
            const auto chunk = load<N>(at<float>(row, column), count);
#pragma unroll
            for (int i = 0; i < N; i++) values.words[i] = __float_as_uint(chunk[i]);
        }
        return values;
    }

    template <int N>
    DEVICE void write(i64 row, i64 column, const float (&values)[N], i64 count) const {
        if (isBf16) store(at<bf16>(row, column), values, count);
        else store(at<float>(row, column), values, count);
    }
};

// Whole is a Matrix of a known type, whose rows are aligned and hold whole chunks. Kernels have a second
// entry for such matrices: it is a fifth as long, which matters most where a kernel has few rows.
template <class Element>
struct Whole : Matrix {
    static constexpr bool WHOLE = true;

    template <int N>
    DEVICE Chunk<Element, N> read(i64 row, i64 column, i64 count) const {
        return load<N, true>(at<Element>(row, column), start ? count : 0);
    }

    template <int N>
    DEVICE void write(i64 row, i64 column, const float (&values)[N], i64 count) const {
        store<true>(at<Element>(row, column), values, count);
    }
};

DEVICE i64 globalThread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Cell is a thread's place in a matrix, in a launch with one thread for every N elements of a row.
template <int N>
struct Cell {
    i64 row, column;
    i64 count;  // elements from here to the end of the row

    DEVICE explicit Cell(i64 width) {
        const i64 chunks = (width + N - 1) / N;
        row = globalThread() / chunks;
        column = (globalThread() - row * chunks) * N;
        count = width - column;
    }
};

// sumLanes sums x over the lanes that differ only in the bits from `from` up to, but not
// including, `to`. Both are powers of two, and the whole warp must call it.
template <class Element>
DEVICE Element sumLanes(Element x, int from = 1, int to = 32) {
#pragma unroll
    for (int bit = 1; bit < 32; bit *= 2)
        if (bit >= from && bit < to) x += __shfl_xor_sync(ALL_LANES, x, bit);
    return x;
}

DEVICE float maxLanes(float x, int to = 32) {
#pragma unroll
    for (int bit = 1; bit < to; bit *= 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, bit));
    return x;
}

// A very negative x makes the divisor infinite, and the quotient is then 0.
DEVICE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

// swiglu is here since the products apply it too, with the same bits.
DEVICE float swiglu(float gate, float up) { return __fmul_rn(__fmul_rn(gate, sigmoid(gate)), up); }
