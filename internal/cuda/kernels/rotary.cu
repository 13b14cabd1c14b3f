// Rotary positions. One thread takes 16 bytes from each half of a head.
// variant T: float bf16
#include "attention.cuh"

constexpr int PAIRS = 16 / sizeof(T);

// movePairs copies a thread's share of a head, and turns it unless angles is null.
DEVICE void movePairs(T* to, const T* from, const float* angles, Cell<PAIRS> cell, i64 half) {
    const auto lows = load<PAIRS>(from + cell.column, cell.count), highs = load<PAIRS>(from + half + cell.column, cell.count);
    const auto cosines = load<PAIRS>(angles + cell.column, angles ? cell.count : 0);
    const auto sines = load<PAIRS>(angles + half + cell.column, angles ? cell.count : 0);
    float low[PAIRS], high[PAIRS];
#pragma unroll
    for (int i = 0; i < PAIRS; i++) {
        low[i] = lows[i];
        high[i] = highs[i];
        if (angles) turn(low[i], high[i], cosines[i], sines[i]);
    }
    store(to + cell.column, low, cell.count);
    store(to + half + cell.column, high, cell.count);
}

KERNEL rotate(T* qkv, const float* angles, i64 n, i64 length, i64 heads, i64 kvHeads, i64 dim) {
    const HeadLayout layout(heads, kvHeads, dim);
    const Cell<PAIRS> cell(dim / 2);
    const i64 row = cell.row / (heads + kvHeads), head = cell.row % (heads + kvHeads);
    if (row >= n) return;
    T* at = qkv + row * layout.qkvWidth() + head * dim;
    movePairs(at, at, angles + row % length * dim, cell, dim / 2);
}

// rotateAndCache turns queries in place, and puts turned keys and plain values in their slots.
KERNEL rotateAndCache(T* qkv, T* cache, const CacheRow* rows, const float* angles, i64 n,
                                            i64 heads, i64 kvHeads, i64 dim) {
    const HeadLayout layout(heads, kvHeads, dim);
    const Cell<PAIRS> cell(dim / 2);
    const i64 row = cell.row / (heads + 2 * kvHeads), head = cell.row % (heads + 2 * kvHeads);
    if (row >= n) return;
    const CacheRow place = rows[row];
    T* from = qkv + cell.row * dim;
    T* to = head < heads ? from : cache + place.slot * 2 * layout.kvWidth() + (head - heads) * dim;
    movePairs(to, from, head < heads + kvHeads ? angles + place.position() * dim : nullptr, cell, dim / 2);
}
