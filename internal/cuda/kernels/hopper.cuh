// Hopper's barriers, tile copies (TMA) and warpgroup products (wgmma). Shared memory goes by 32-bit address.
#pragma once
#include "cluster.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

DEVICE void initBarrier(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publishBarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// waitFor returns once the barrier's phase of that parity has ended.
DEVICE void waitFor(u32 barrier, u32 parity) {
    asm volatile(
        "{\n.reg .pred done;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra AGAIN;\n}" ::"r"(barrier), "r"(parity)
        : "memory");
}

// arriveAt arrives at the barrier of the cluster's block of that rank.
DEVICE void arriveAt(u32 barrier, u32 rank) {
    asm volatile(
        "{\n.reg .b32 remote;\n"
        "mapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(barrier), "r"(rank)
        : "memory");
}

// A slot is a barrier and then, 8 bytes on, a number.
DEVICE void post(u32 slot, u32 number) {
    asm volatile("st.shared.u32 [%0 + 8], %1;\nmbarrier.arrive.shared::cta.b64 _, [%0];"
                 ::"r"(slot), "r"(number)
                 : "memory");
}

// postToSecond fills the slot of the cluster's second block.
DEVICE void postToSecond(u32 slot, u32 number) {
    asm volatile(
        "{\n.reg .b32 remote;\n"
        "mapa.shared::cluster.u32 remote, %0, 1;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [remote + 8], %1, [remote];\n"
        "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [remote], 4;\n}" ::"r"(slot), "r"(number)
        : "memory");
}

DEVICE u32 receive(u32 slot, u32 parity) {
    u32 number;
    waitFor(slot, parity);
    asm volatile("ld.shared.u32 %0, [%1 + 8];" : "=r"(number) : "r"(slot) : "memory");
    return number;
}

DEVICE void arriveExpecting(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// loadBox reads zeros outside the matrix.
DEVICE void loadBox(u32 dst, const TensorMap& map, int column, int row, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(dst), "l"(&map), "r"(column), "r"(row), "r"(barrier)
                 : "memory");
}

// This loadBox also takes the policy for the box's lines in the L2 cache.
DEVICE void loadBox(u32 dst, const TensorMap& map, int column, int row, u32 barrier, u64 policy) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(dst), "l"(&map), "r"(column), "r"(row), "r"(barrier), "l"(policy)
                 : "memory");
}

// loadBoxForPair delivers to the same place, and signals the same barrier, in both blocks of a cluster.
DEVICE void loadBoxForPair(u32 dst, const TensorMap& map, int column, int row, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(dst), "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"((unsigned short)3)
                 : "memory");
}

// Most results are not read again soon, so their lines are the first to leave the L2 cache.
DEVICE u64 evictFirst() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// storeBox and addBox write nothing outside the matrix.
DEVICE void storeBox(const TensorMap& map, int column, int row, u32 src, u64 policy = evictFirst()) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], %4;"
                 ::"l"(&map), "r"(column), "r"(row), "r"(src), "l"(policy)
                 : "memory");
}

DEVICE void addBox(const TensorMap& map, int column, int row, u32 src) {
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group.L2::cache_hint"
                 " [%0, {%1, %2}], [%3], %4;"
                 ::"l"(&map), "r"(column), "r"(row), "r"(src), "l"(evictFirst())
                 : "memory");
}

DEVICE void commitStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// waitForStores returns once all but this thread's last few committed groups have read their source.
template <int few>
DEVICE void waitForStores() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(few) : "memory"); }

// publishToCopyEngine lets a later storeBox see this thread's writes to shared memory.
DEVICE void publishToCopyEngine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void storePair(u32 dst, float x, float y) {
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(dst), "f"(x), "f"(y) : "memory");
}

// storeMatrices stores four 8×8 matrices of 16-bit elements. Lane 8m + r gives the address of row r of matrix m.
DEVICE void storeMatrices(u32 dst, const u32* pairs) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(dst), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
}

// describe makes wgmma's descriptor for boxes whose rows are 128 bytes, swizzled in groups of 8.
// nextBox counts only for a transposed operand: it leads to the next 64 columns.
DEVICE u64 describe(u32 address, u32 nextBox, u32 nextGroup) {
    constexpr u64 SWIZZLE_128 = 1;
    return (address & 0x3ffff) >> 4 | (u64)(nextBox >> 4) << 16 | (u64)(nextGroup >> 4) << 32 | SWIZZLE_128 << 62;
}

DEVICE void beginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int few>
DEVICE void waitForProducts() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(few) : "memory"); }

// pin keeps the compiler from reading the sums before the wait that precedes it.
DEVICE void pin(float (&d)[128]) {
#pragma unroll
    for (int i = 0; i < 128; i++) asm volatile("" : "+f"(d[i])::"memory");
}

#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_192 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31" \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63" \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SUMS_224 SUMS_192 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define SUMS_256 SUMS_224 \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define MULTIPLY(n) \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %130, 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16" \
                 " {" SUMS_##n "}, %128, %129, add, 1, 1, %131, %132;\n}" \
                 : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), \
                   SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112) \
                 : "l"(a), "l"(b), "r"(add), "n"(transposedA), "n"(transposedB))

// multiply starts d[64,width] = a[64,16]·b[16,width], plus d if add. In warp w of the warpgroup,
// d[4j + 2h + c] is row 16w + 8h + lane/4 and column 8j + 2·(lane%4) + c.
template <int width, int transposedA, int transposedB>
DEVICE void multiply(float (&d)[128], u64 a, u64 b, int add) {
    if constexpr (width == 192) MULTIPLY(192);
    else if constexpr (width == 224) MULTIPLY(224);
    else MULTIPLY(256);
}
