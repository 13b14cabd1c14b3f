// The products of attention on Hopper. A warpgroup starts each for its 64 rows, as one group to wait for.
#pragma once
#include "attention_boxes.cuh"

#define NAMES_64 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_128 NAMES_64 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_256 SUMS_256
#define OPERANDS_64 SIXTEEN(0), SIXTEEN(16)
#define OPERANDS_128 OPERANDS_64, SIXTEEN(32), SIXTEEN(48)
#define OPERANDS_256 OPERANDS_128, SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112)
#define WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" NAMES_##n "}, "

// multiplyShared starts d = a[64,16]·b[COLUMNS,16]ᵀ, plus d if ADD.
template <int COLUMNS, int ADD>
DEVICE void multiplyShared(float* d, u64 a, u64 b) {
    if constexpr (COLUMNS == 64)
        asm volatile(WGMMA(64) "%32, %33, %34, 1, 1, 0, 0;" : OPERANDS_64 : "l"(a), "l"(b), "n"(ADD));
    else
        asm volatile(WGMMA(128) "%64, %65, %66, 1, 1, 0, 0;" : OPERANDS_128 : "l"(a), "l"(b), "n"(ADD));
}

// multiplyHeld starts d += a[64,16]·b[16,COLUMNS], with a in the registers.
template <int COLUMNS>
DEVICE void multiplyHeld(float* d, const u32 (&a)[4], u64 b) {
#define MULTIPLY_HELD(n, names) \
    asm volatile(WGMMA(n) names ", 1, 1, 1, 1;" : OPERANDS_##n : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
    if constexpr (COLUMNS == 64) MULTIPLY_HELD(64, "{%32, %33, %34, %35}, %36");
    else if constexpr (COLUMNS == 128) MULTIPLY_HELD(128, "{%64, %65, %66, %67}, %68");
    else MULTIPLY_HELD(256, "{%128, %129, %130, %131}, %132");
}

// further moves a descriptor on, whose address counts in 16 bytes. In assembly this stays one addition.
DEVICE u64 further(u64 descriptor, int bytes) {
    asm("{\n.reg .b32 low, high;\nmov.b64 {low, high}, %0;\nadd.u32 low, low, %1;\nmov.b64 %0, {low, high};\n}"
        : "+l"(descriptor) : "r"(bytes / 16));
    return descriptor;
}

// pin keeps the compiler from moving the use of registers across the start of a product, or across a wait.
template <int BLOCKS>
DEVICE void pin(float (&sums)[BLOCKS][4]) {
    eachSum(sums, [&](int block, int i) { asm volatile("" : "+f"(sums[block][i])::"memory"); });
}

template <int BLOCKS>
DEVICE void pin(u32 (&rounded)[BLOCKS][4]) {
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS; i++) asm volatile("" : "+r"(rounded[i / 4][i % 4])::"memory");
}

// awaitSums returns once all but the last FEW products have ended, and with them the one that made sums.
template <int FEW, int BLOCKS>
DEVICE void awaitSums(float (&sums)[BLOCKS][4]) {
    waitForProducts<FEW>();
    pin(sums);
}

// startDots sets dots[r][c] to the dot product of row r of left with row c of right.
template <int COLUMNS>
DEVICE void startDots(Sums<COLUMNS>& dots, Boxed<TILE> left, Boxed<COLUMNS> right) {
    const u64 a = describe(left.start, 16, 1024), b = describe(right.start, 16, 1024);
    beginProducts();
    multiplyShared<COLUMNS, 0>(dots[0], a, b);
#pragma unroll
    for (int k = 1; k < DIM / 16; k++) {
        const int box = k / 4, inRow = k % 4 * 32;
        multiplyShared<COLUMNS, 1>(dots[0], further(a, box * left.BOX_BYTES + inRow),
                                   further(b, box * right.BOX_BYTES + inRow));
    }
    commitProducts();
}

// startWeightedRows adds Σ weights[r][c]·rows[c] to row r of sums, which may be a slice of the head.
template <int BLOCKS, int ROWS>
DEVICE void startWeightedRows(float (&sums)[BLOCKS][4], Rounded<ROWS>& weights, Boxed<ROWS> rows, int slice = 0) {
    constexpr int COLUMNS = 8 * BLOCKS, NEXT_BOX = DIM / COLUMNS * Boxed<ROWS>::BOX_BYTES;
    const u64 b = describe(rows.start + slice * rows.BOX_BYTES, NEXT_BOX, 1024);
    pin(sums);
    pin(weights);
    beginProducts();
#pragma unroll
    for (int k = 0; k < ROWS / 16; k++) multiplyHeld<COLUMNS>(sums[0], weights[k], further(b, k * 16 * BOX_ROW_BYTES));
    commitProducts();
}
