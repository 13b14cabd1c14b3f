// Where the kernels on tensor cores find one head at each position, and how a warp copies a piece of 16.
//
// A copy reads only the positions that are wanted, and clears the other rows. They may hold anything, and
// a weight of 0 would not hide a NaN.
#pragma once
#include "attention_sums.cuh"

// A source has the piece from position t on in the row or the page place(t), if it is all together there.
struct PackedSource {
    const Matrix& matrix;
    int head;
    Placement placement;

    DEVICE bool together(int t) const { return t >= placement.prefixLength || t + PAGE <= placement.prefixLength; }
    DEVICE int place(int t) const { return placement.row(t); }
    DEVICE int stride() const { return matrix.stride; }
    DEVICE bf16* at(int, int t) const { return matrix.at<bf16>(placement.row(t), head * DIM); }
};

// ownRows is a source whose positions count the rows of a span.
DEVICE PackedSource ownRows(const Matrix& m, const Span& span, int head) { return {m, head, {0, 0, span.first}}; }

struct PagedSource {
    const Attention& p;
    int part;   // of a page: twice the key-value head, and one more for its values
    int pages;  // in the table

    DEVICE bool together(int) const { return true; }
    DEVICE int place(u32 t) const { return p.pageTable[pages + (int)(t / PAGE)]; }
    DEVICE int stride() const { return DIM; }
    DEVICE bf16* at(int page, u32 t) const { return p.cache.at<bf16>(page, (part * PAGE + t % PAGE) * DIM); }
};

// Piece is the 16 positions from t on, of which those in [from, to) are wanted.
template <class Source>
struct Piece {
    const Source& source;
    int t, from, to;
    bool none, whole;
    int place;  // negative if none is wanted

    DEVICE Piece(const Source& source, int t, int from, int to)
        : source(source), t(t), from(from), to(to), none(t >= to || t + PAGE <= from),
          whole(t >= from && t + PAGE <= to && source.together(t)), place(none ? -PAGE : source.place(t)) {}

    // copy starts to bring each 16 bytes to destination(row, column).
    template <class Destination>
    DEVICE void copy(Destination destination) const {
        if (!whole) return copyRagged(destination);
        const bf16* start = source.at(place, t);
#pragma unroll
        for (int step = 0; step < DIM / 16; step++) {
            const bf16* own = start + (i64)row(step) * source.stride() + column(step);
            copyAsync<16>(destination(row(step), column(step)), own, 16);
        }
    }

    template <class Destination>
    DEVICE void copyRagged(Destination destination) const {
#pragma unroll 1
        for (int step = 0; step < DIM / 16; step++) {
            const int position = t + row(step), bytes = position >= from && position < to ? 16 : 0;
            copyAsync<16>(destination(row(step), column(step)), source.at(place, position) + column(step), bytes);
        }
    }

    DEVICE static int row(u32 step) { return (32 * step + threadIdx.x % 32) / (DIM / 8); }
    DEVICE static int column(u32 step) { return (32 * step + threadIdx.x % 32) % (DIM / 8) * 8; }
};
