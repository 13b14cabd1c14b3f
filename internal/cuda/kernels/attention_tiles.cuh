// Tiles of 64 positions of one bfloat16 head, and their products on the tensor cores of compute
// capability 8.0 and up. Each warp owns 16 rows of every product.
#pragma once
#include "attention_sources.cuh"

// Three tiles of a wide head are all the shared memory that a block gets on most cards: 99 KiB.
constexpr bool WIDE = DIM > 128;

// 16 bytes of padding put the eight rows that ldmatrix reads together in different banks.
typedef bf16 TileRow[DIM + 8];
typedef TileRow Tile[TILE];

// fetchTile starts to fill a tile from position `first` on, with those in [from, to).
template <class Source>
DEVICE void fetchTile(Tile& tile, const Source& source, int first, int from, int to) {
    const Piece<Source> piece(source, first + warpRow(), from, to);
    piece.copy([&](int row, int column) { return &tile[warpRow() + row][column]; });
}

DEVICE void fetchHead(Tile& tile, const Matrix& m, const Span& span, int head) {
    fetchTile(tile, ownRows(m, span, head), 0, 0, span.length);
}

// OwnQueries is a block's head of a tile of queries, and the positions [from, to) that some of them see.
// The later tiles of a sequence have the most work, and start first.
struct OwnQueries {
    Span span;
    int head, kvHead, from, to;

    DEVICE explicit OwnQueries(const Attention& p)
        : span(p.tiles[(gridDim.x - 1 - blockIdx.x) / (u32)p.heads]), head(blockIdx.x % (u32)p.heads),
          kvHead(head / p.group()), from(p.firstSeen(span.position)), to(span.position + span.length) {}

    DEVICE int firstKey() const { return from / TILE * TILE; }

    template <class Source>
    DEVICE void fetchSeen(Tile& tile, const Source& source, int first) const {
        fetchTile(tile, source, first, from, to);
    }
};

// Operand is a warp's 16 rows of a tile as the left side of a product. Unless it is HELD in the registers,
// it is read again for each product, and the tile must stay.
template <bool HELD>
struct Operand {
    const bf16* row;
    Rounded<DIM> held;

    DEVICE explicit Operand(const Tile& tile) : row(&tile[warpRow() + laneIndex() % 16][laneIndex() / 16 * 8]) {
#pragma unroll
        for (int k = 0; HELD && k < DIM / 16; k++) loadMatrices<false>(held[k], row + 16 * k);
    }

    DEVICE void get(u32 (&a)[4], int k) const {
        if (HELD) memcpy(a, held[k], sizeof a);
        else loadMatrices<false>(a, row + 16 * k);
    }
};

// dotRows sets dots[r][c] to the dot product of row r of left with rows[c].
template <int BLOCKS, bool HELD>
DEVICE void dotRows(float (&dots)[BLOCKS][4], const Operand<HELD>& left, const TileRow* rows) {
    const int lane = laneIndex();
    eachSum(dots, [&](int block, int i) { dots[block][i] = 0; });
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) {
        u32 a[4], b[4];
        left.get(a, k);
#pragma unroll
        for (int n = 0; n < BLOCKS / 2; n++) {
            loadMatrices<false>(b, &rows[n * 16 + lane / 16 * 8 + lane % 8][k * 16 + lane / 8 % 2 * 8]);
            mma(dots[2 * n], a, b[0], b[1]);
            mma(dots[2 * n + 1], a, b[2], b[3]);
        }
    }
}

// addWeightedRows adds Σ weights[r][c]·rows[c] to row r of sums.
template <int BLOCKS, int WEIGHT_BLOCKS>
DEVICE void addWeightedRows(float (&sums)[BLOCKS][4], const float (&weights)[WEIGHT_BLOCKS][4], const TileRow* rows,
                            int slice = 0) {
    const int lane = laneIndex();
    Rounded<8 * WEIGHT_BLOCKS> a;
    roundSums(a, weights);
#pragma unroll
    for (int k = 0; k < WEIGHT_BLOCKS / 2; k++)
#pragma unroll
        for (int n = 0; n < BLOCKS; n += 2) {
            u32 b[4];
            loadMatrices<true>(b, &rows[k * 16 + lane % 16][sliceColumn<BLOCKS>(n, slice) + lane / 16 * 8]);
            mma(sums[n], a[k], b[0], b[1]);
            mma(sums[n + 1], a[k], b[2], b[3]);
        }
}
