// Asynchronous copies and tensor cores, from compute capability 8.0 up. In the fragments of
// mma.m16n8k16, lane l holds rows l/4 and l/4 + 8, and columns 2·(l%4) and 2·(l%4) + 1 of every eight.
#pragma once
#include "common.cuh"

DEVICE int laneIndex() { return threadIdx.x % 32; }

// The name of this variable tells the tests how much shared memory a module's launches must ask for.
template <int BYTES>
__device__ __attribute__((used)) char dynamicSharedBytes;

template <class Layout>
DEVICE Layout& sharedMemory() {
    (void)&dynamicSharedBytes<sizeof(Layout)>;
    extern __shared__ __align__(128) uint4 dynamicShared[];
    return *(Layout*)dynamicShared;
}

DEVICE u32 sharedAddress(const void* at) { return (u32)__cvta_generic_to_shared(at); }

// copyAsync starts to fill BYTES of shared memory: with the first `wanted` bytes at from, and then zeros.
template <int BYTES>
DEVICE void copyAsync(void* to, const void* from, int wanted) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     ::"r"(sharedAddress(to)), "l"(from), "r"(wanted)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                     ::"r"(sharedAddress(to)), "l"(from), "r"(wanted)
                     : "memory");
}

DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// awaitOwnCopies returns once all but this thread's last FEW committed groups have landed.
template <int FEW>
DEVICE void awaitOwnCopies() { asm volatile("cp.async.wait_group %0;" ::"n"(FEW) : "memory"); }

// awaitCopies returns once every thread's copies have landed, and every thread has finished with
// what it read before: the tiles of the previous step may then be overwritten.
DEVICE void awaitCopies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// loadMatrices reads four 8×8 matrices. Lane l names row l%8 of matrix l/8.
template <bool TRANSPOSE>
DEVICE void loadMatrices(u32 (&m)[4], const bf16* row) {
    if (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(sharedAddress(row)) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(sharedAddress(row)) : "memory");
}

DEVICE void mma(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
