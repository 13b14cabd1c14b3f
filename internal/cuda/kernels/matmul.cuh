// What the kernels of MatMul share. Each of them sums the terms of an element in the order of K, in one
// accumulator, so the size and the place of a tile make no difference to its bits.
#pragma once
#include "layers.cuh"

struct Product {
    Matrix a, b, c, addend;
    const float* bias;
    i64 m, n, k;
    i64 transA, transB;
};

// Place is the first row and column of a block's tile. Blocks go down bands of tiles, so that those
// which run together share both operands in L2.
struct Place {
    int row, column;

    DEVICE Place(const Product& p, int tileRows, int tileColumns) {
        constexpr u32 BAND = 16;
        const u32 down = ((u32)p.m + tileRows - 1) / tileRows, across = ((u32)p.n + tileColumns - 1) / tileColumns;
        const u32 top = blockIdx.x / (BAND * across) * BAND, within = blockIdx.x - top * across, height = min(BAND, down - top);
        row = (top + within % height) * tileRows;
        column = within / height * tileColumns;
    }
};

DEVICE Chunk<float, 4> loadBias(const Product& p, int column) { return load<4>(p.bias + column, p.bias ? p.n - column : 0); }

// finish writes four neighbouring elements of C.
DEVICE void finish(const Product& p, int row, int column, float4 sums, const Chunk<float, 4>& bias, const Values<4>& addend) {
    float results[4] = {sums.x, sums.y, sums.z, sums.w};
#pragma unroll
    for (int i = 0; i < 4; i++) results[i] = results[i] + bias[i] + addend[i];
    p.c.write(row, column, results, p.n - column);
}

// Sums from tensor cores pass through shared memory, so that a warp writes whole rows. The padding
// spreads the rows of a fragment over the banks.
template <int WIDTH>
using SumRow = float[WIDTH + 8];

// finishTile writes `rows` rows of C from place on. It is the work of THREADS threads, of which this is one.
template <int WIDTH, int THREADS>
DEVICE void finishTile(const Product& p, const SumRow<WIDTH>* sums, Place place, int rows, int thread) {
    constexpr int ACROSS = WIDTH / 4, DOWN = THREADS / ACROSS, IN_FLIGHT = WIDTH < 64 ? 2 : 4;
    const int c = thread % ACROSS * 4, column = place.column + c;
    const auto bias = loadBias(p, column);
    rows = column < p.n ? min(rows, (int)p.m - place.row) : 0;
    for (int first = thread / ACROSS; first < rows; first += IN_FLIGHT * DOWN) {
        Values<4> addends[IN_FLIGHT];
#pragma unroll
        for (int i = 0, r = first; i < IN_FLIGHT; i++, r += DOWN)
            if (r < rows) addends[i] = p.addend.read<4>(place.row + r, column, p.n - column);
#pragma unroll
        for (int i = 0, r = first; i < IN_FLIGHT; i++, r += DOWN)
            if (r < rows) finish(p, place.row + r, column, *(const float4*)&sums[r][c], bias, addends[i]);
    }
}
