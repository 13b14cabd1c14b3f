// A cluster is a few blocks that run at once and reach one another's shared memory. A block that was launched
// without one, as every block is before Hopper, is a cluster by itself.
#pragma once
#include "common.cuh"

#if __CUDA_ARCH__ >= 900
DEVICE u32 clusterSize() {
    u32 n;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(n));
    return n;
}

DEVICE u32 rankInCluster() {
    u32 n;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(n));
    return n;
}

DEVICE void syncCluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// inBlock returns the same shared variable in the block of that rank.
template <class Value>
DEVICE Value* inBlock(Value* variable, u32 rank) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(variable) : "r"(rank));
    return variable;
}
#else
DEVICE u32 clusterSize() { return 1; }
DEVICE u32 rankInCluster() { return 0; }
DEVICE void syncCluster() { __syncthreads(); }

template <class Value>
DEVICE Value* inBlock(Value* variable, u32) { return variable; }
#endif
