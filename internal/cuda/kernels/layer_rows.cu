// Gathering and scattering rows. One thread moves four elements.
#include "layers.cuh"

template <class To, class From>
__device__ void gatherRows(To* dst, const From* src, const int* rows, i64 n, i64 width) {
    const Cell<4> cell(width);
    if (cell.row >= n) return;
    const i64 row = rows[cell.row];
    const auto chunk = load<4>(src + row * width + cell.column, row < 0 ? 0 : cell.count);
    const decltype(chunk[0]) values[4] = {chunk[0], chunk[1], chunk[2], chunk[3]};
    store(dst + cell.row * width + cell.column, values, cell.count);
}

#define GATHER_ROWS(name, To, From) \
    KERNEL name(To* dst, const From* src, const int* rows, i64 n, i64 width) { gatherRows(dst, src, rows, n, width); }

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
__device__ void sumRuns(Element* dst, Element* partial, const Element* src, const int* order, const Run* runs, i64 n, i64 width) {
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

#define SUM_RUNS(name, Element)                                                                                          \
    KERNEL name(Element* dst, Element* partial, const Element* src, const int* order, const Run* runs, i64 n, i64 width) { \
        sumRuns(dst, partial, src, order, runs, n, width);                                                               \
    }

SUM_RUNS(sumRuns_float32, float)
SUM_RUNS(sumRuns_float64, double)
