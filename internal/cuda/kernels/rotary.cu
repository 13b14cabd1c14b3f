// Rotary positions. One thread takes 16 bytes from each half of a head.
// variant T: float bf16
#include "attention.cuh"

struct Rotary {
    Matrix y, x;
    const float* angles;
    const int* positions;
    i64 rows, heads, dim, turned;
    double direction;
};

KERNEL rotate(const Rotary p) {
    const Cell<Pairs<T>::COUNT> cell(p.turned / 2);
    const i64 row = cell.row / p.heads, head = cell.row % p.heads;
    takeTurn();
    if (row >= p.rows) return;
    const float* angles = p.angles + p.positions[row] * p.turned;
    const Pairs<T> pairs(p.x.at<T>(row, head * p.dim), angles, cell.column, p.turned, p.direction);
    pairs.write(p.y.at<T>(row, head * p.dim));
}

// prepareTile turns the queries of a tile in place. It does the same to its keys or, if there is a cache,
// puts turned keys and plain values there. The threads of a tile are spread over blockIdx.y.
template <bool WHOLE>
DEVICE void prepareTile(const Attention& p) {
    constexpr int COUNT = Pairs<T>::COUNT;
    const bool paged = p.cache.start != nullptr;
    const int dim = p.dim, heads = p.heads, kvHeads = p.kvHeads, allHeads = heads + (paged ? 2 : 1) * kvHeads;
    const u32 perHead = ((dim + 1) / 2 + COUNT - 1) / COUNT, thread = blockIdx.y * blockDim.x + threadIdx.x;
    const int column = thread % perHead * COUNT, head = thread / perHead % allHeads, r = thread / perHead / allHeads;
    takeTurn();
    const Span span = p.tiles[blockIdx.x];
    if (r >= span.length) return;

    const int row = span.first + r, position = span.position + r, kvHead = (head - heads) % kvHeads;
    const bool isQuery = head < heads, isValue = head >= heads + kvHeads;
    T* from = isQuery ? p.q.at<T>(row, head * dim) : (isValue ? p.v : p.k).at<T>(row, kvHead * dim);
    T* to = from;
    if (paged && !isQuery) {
        const History<T> history(p, span, kvHead, true);
        to = isValue ? history.value(position) : history.key(position);
    }
    Pairs<T, WHOLE>(from, isValue ? nullptr : p.anglesAt(position), column, dim).write(to);
}

KERNEL prepare(const Attention p) { prepareTile<false>(p); }
KERNEL prepareWhole(const Attention p) { prepareTile<true>(p); }
