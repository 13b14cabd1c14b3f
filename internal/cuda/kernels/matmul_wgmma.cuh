// The product instruction of matmul_hopper.cu, whose text depends on COLUMNS.
#pragma once
#include "hopper.cuh"

#define NAMES_32 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_48 NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25"
#define NAMES_64 NAMES_48 ", %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_80 NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41"
#define NAMES_128 NAMES_80 \
    ", %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57" \
    ", %58, %59, %60, %61, %62, %63, %64, %65"
#define NAMES_160 NAMES_128 ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81"
#define NAMES_192 NAMES_160 ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define NAMES_256 NAMES_192 \
    ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113" \
    ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"
#define OPERANDS_32 SIXTEEN(0)
#define OPERANDS_48 OPERANDS_32, FOUR(16), FOUR(20)
#define OPERANDS_64 OPERANDS_48, FOUR(24), FOUR(28)
#define OPERANDS_80 OPERANDS_64, FOUR(32), FOUR(36)
#define OPERANDS_128 OPERANDS_80, SIXTEEN(40), FOUR(56), FOUR(60)
#define OPERANDS_160 OPERANDS_128, SIXTEEN(64)
#define OPERANDS_192 OPERANDS_160, SIXTEEN(80)
#define OPERANDS_256 OPERANDS_192, SIXTEEN(96), SIXTEEN(112)
#define WGMMA(n, transposedB) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" NAMES_##n "}, " \
                 "%0, %1, 1, 1, 1, 0, " #transposedB ";" \
                 : "+l"(a), "+l"(b), OPERANDS_##n)
#define WGMMA_OF(n, transposedB) WGMMA(n, transposedB)

// addProduct starts d += a[64,16]·b[16,COLUMNS]. Each warp has a strip of d, as in matmul_results.cuh.
DEVICE void addProduct(float (&d)[COLUMNS / 2], u64 a, u64 b) {
    if (TRANS_B) WGMMA_OF(COLUMNS, 0);
    else WGMMA_OF(COLUMNS, 1);
}
