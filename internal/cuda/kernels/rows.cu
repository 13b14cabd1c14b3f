// Gathering, scattering and summing rows. One thread moves four elements.
#include "layers.cuh"

// If there are drawn tokens, rows chooses among those.
template <class To, class From>
__device__ void gatherRows(To* dst, const From* src, const int* drawn, const int* rows, i64 n, i64 width) {
    takeTurn();
    const Cell<4> cell(width);
    if (cell.row >= n) return;
    const i64 row = drawn ? drawn[rows[cell.row]] : rows[cell.row];
    const auto chunk = load<4>(src + row * width + cell.column, row < 0 ? 0 : cell.count);
    const decltype(chunk[0]) values[4] = {chunk[0], chunk[1], chunk[2], chunk[3]};
    store(dst + cell.row * width + cell.column, values, cell.count);
}

#define GATHER_ROWS(name, To, From) \
    KERNEL name(To* dst, const From* src, const int* drawn, const int* rows, i64 n, i64 width) { \
        gatherRows(dst, src, drawn, rows, n, width); \
    }

GATHER_ROWS(gather_float32_from_float32, float, float)
GATHER_ROWS(gather_float64_from_float64, double, double)
GATHER_ROWS(gather_float32_from_bfloat16, float, bf16)
GATHER_ROWS(gather_bfloat16_from_float32, bf16, float)
GATHER_ROWS(gather_bfloat16_from_bfloat16, bf16, bf16)

// Run names the rows order[begin:end] of a source. Their sum is added to row target of the
// destination or, if target is negative, stored as row ~target of the partial sums.
struct Run {
    int target, begin, end;
};

// No two runs of a launch share a target, so there are no atomics and the order of the sum is fixed.
template <class Element>
__device__ void sumRuns(Element* dst, Element* partial, const Element* src, const int* order, const Run* runs,
                        i64 n, i64 width) {
    constexpr int IN_FLIGHT = 4;
    const Cell<4> cell(width);
    if (cell.row >= n) return;
    const Run run = runs[cell.row];
    Element* to = (run.target < 0 ? partial + ~run.target * width : dst + run.target * width) + cell.column;
    const auto before = load<4>(to, run.target < 0 ? 0 : cell.count);
    Element sum[4] = {};
    for (int first = run.begin; first < run.end; first += IN_FLIGHT) {
        int rows[IN_FLIGHT];
        Chunk<Element, 4> terms[IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++) rows[r] = order[min(first + r, run.end - 1)];
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++)
            terms[r] = load<4>(src + rows[r] * width + cell.column, first + r < run.end ? cell.count : 0);
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++)
#pragma unroll
            for (int i = 0; i < 4; i++) sum[i] += terms[r][i];
    }
#pragma unroll
    for (int i = 0; i < 4; i++) sum[i] += before[i];
    store(to, sum, cell.count);
}

#define SUM_RUNS(name, Element) \
    KERNEL name(Element* dst, Element* partial, const Element* src, const int* order, const Run* runs, \
                i64 n, i64 width) { \
        sumRuns(dst, partial, src, order, runs, n, width); \
    }

SUM_RUNS(sumRuns_float32, float)
SUM_RUNS(sumRuns_float64, double)

struct RowSums {
    Matrix x;
    float* partial;
    i64 rows, width, groups;
};

// sumGroups sets row g of partial to the sum of rows g, g + groups, and so on, for addColumns to finish.
KERNEL sumGroups(const RowSums p) {
    constexpr int IN_FLIGHT = 4;
    const Cell<4> cell(p.width);
    if (cell.row >= p.groups) return;
    float sum[4] = {};
    for (i64 first = cell.row; first < p.rows; first += IN_FLIGHT * p.groups) {
        Values<4> terms[IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++) {
            const i64 row = first + r * p.groups;
            terms[r] = p.x.read<4>(row, cell.column, row < p.rows ? cell.count : 0);
        }
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++)
#pragma unroll
            for (int i = 0; i < 4; i++) sum[i] += terms[r][i];
    }
    store(p.partial + cell.row * p.width + cell.column, sum, cell.count);
}

constexpr int SUM_COLUMNS = 8;  // for each block: one 32-byte sector of every row
constexpr int SUM_THREADS = 1024;

KERNEL __launch_bounds__(SUM_THREADS) addColumns(float* sums, const float* x, i64 n, i64 width) {
    __shared__ float ofWarp[SUM_THREADS / 32][SUM_COLUMNS];
    const i64 column = (i64)blockIdx.x * SUM_COLUMNS + threadIdx.x % SUM_COLUMNS;
    float sum = 0;
    if (column < width) {
#pragma unroll 8
        for (int row = threadIdx.x / SUM_COLUMNS; row < (int)n; row += SUM_THREADS / SUM_COLUMNS)
            sum += x[row * width + column];
    }
    sum = sumLanes(sum, SUM_COLUMNS);
    if (threadIdx.x % 32 < SUM_COLUMNS) ofWarp[threadIdx.x / 32][threadIdx.x % 32] = sum;
    __syncthreads();
    if (threadIdx.x >= SUM_COLUMNS || column >= width) return;
    for (int warp = 1; warp < SUM_THREADS / 32; warp++) sum += ofWarp[warp][threadIdx.x];
    sums[column] += sum;
}
