// What the kernels of MatMul share. Each of them sums the terms of an element in the order of K, in one
// accumulator, so the size and the place of a tile make no difference to its bits.
//
// The product that makes Low runs beside the one that needs it. It lets that one start only when A is
// ready, so that one need not wait for anything until it comes to Low.
#pragma once
#include "layers.cuh"

struct Product {
    Matrix a, b, c, addend;
    const float* bias;
    i64 m, n, k;
    i64 transA, transB;

    // Only the kernels on tensor cores take these.
    Matrix low, up;  // a low-rank term, whose terms follow those of A and B
    i64 rank;        // of that term, or 0
    i64 isLow;       // this product is Low, and the next one adds the term
    Matrix gated;    // if present, the left half of a tile is gates and the right half their ups, and C may be absent

    DEVICE void start() const {
        if (!isLow) allowNext();
    }

    // awaitOperand comes before the first read of A, which is pair 0, and before that of Low, which is pair 1.
    DEVICE void awaitOperand(int pair) const {
        if (pair != (rank > 0)) return;
        awaitPrevious();
        allowNext();
    }
};

// Place is the first row and column of a tile. Their numbers go down bands of tiles, so that those
// which run together share both operands in L2.
struct Place {
    int row, column;

    DEVICE Place(u32 rows, u32 columns, u32 tile, int tileRows, int tileColumns) {
        constexpr u32 BAND = 16;
        const u32 down = (rows + tileRows - 1) / tileRows, across = (columns + tileColumns - 1) / tileColumns;
        const u32 top = tile / (BAND * across) * BAND, within = tile - top * across, height = min(BAND, down - top);
        row = (top + within % height) * tileRows;
        column = within / height * tileColumns;
    }
};

// Tile is the first row of a tile, and the first column of each of its halves.
struct Tile {
    int row, left, right;

    DEVICE static Tile of(const Product& p, int number, int rows, int columns) {
        const Place place(p.m, p.n, number, rows, columns);
        if (p.gated.start) return {place.row, place.column / 2, place.column / 2 + (int)p.n / 2};
        return {place.row, place.column, place.column + columns / 2};
    }
};

// finish writes four neighbouring elements of C, at any alignment. Every kernel adds in this order.
DEVICE void finish(const Product& p, int row, int column, float4 four) {
    const int count = row < p.m ? (int)p.n - column : 0;
    const auto biases = load<4>(p.bias + column, p.bias ? count : 0);
    const auto addends = p.addend.read<4>(row, column, count);
    float sums[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] = sums[i] + biases[i] + addends[i];
    p.c.write(row, column, sums, count);
}
