// What comes before the source of a kernel.RowOp. It includes nothing, and keeps its own names in a
// namespace, so that the source is free to use any but Row, forward and backward.
#pragma once

struct Row {
    float* elements;
    int width;

    __device__ float& operator[](int i) const { return elements[i]; }
};

__device__ void forward(Row y, const Row* x);
__device__ void backward(const Row* dx, Row dy, const Row* x);

namespace logitless {

constexpr int MAX_INPUTS = 4;

// A block works on one row.
struct Rows {
    float* start;
    long long stride, width;

    __device__ Row own() const { return {start + blockIdx.x * stride, (int)width}; }
};

struct Job {
    Rows y, x[MAX_INPUTS], dx[MAX_INPUTS];
};

extern "C" __global__ void logitlessForward(const Job p) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");  // takeTurn, of layers.cuh
#endif
    Row x[MAX_INPUTS];
#pragma unroll
    for (int i = 0; i < MAX_INPUTS; i++) x[i] = p.x[i].own();
    forward(p.y.own(), x);
}

extern "C" __global__ void logitlessBackward(const Job p) {
    Row x[MAX_INPUTS], dx[MAX_INPUTS];
#pragma unroll
    for (int i = 0; i < MAX_INPUTS; i++) {
        x[i] = p.x[i].own();
        dx[i] = p.dx[i].own();
        for (int c = threadIdx.x; c < dx[i].width; c += blockDim.x) dx[i][c] = 0;
    }
    __syncthreads();  // any thread may add to any element
    backward(dx, p.y.own(), x);
}

}  // namespace logitless
