// What the kernels of MatMul share. Each of them sums the terms of an element in the order of K, in one
// accumulator, so the size and the place of a tile make no difference to its bits.
#pragma once
#include "layers.cuh"

struct Product {
    Matrix a, b, c, addend;
    const float* bias;
    i64 m, n, k;
    i64 transA, transB;
    i64 whole;  // C, the addend and the bias are aligned and hold whole chunks
};

// Place is the first row and column of a tile. Their numbers go down bands of tiles, so that those
// which run together share both operands in L2.
struct Place {
    int row, column;

    DEVICE Place(const Product& p, u32 tile, int tileRows, int tileColumns) {
        constexpr u32 BAND = 16;
        const u32 down = ((u32)p.m + tileRows - 1) / tileRows, across = ((u32)p.n + tileColumns - 1) / tileColumns;
        const u32 top = tile / (BAND * across) * BAND, within = tile - top * across, height = min(BAND, down - top);
        row = (top + within % height) * tileRows;
        column = within / height * tileColumns;
    }
};

// addTo finishes some sums. Every kernel adds in this order.
template <int N, class Biases, class Addends>
DEVICE void addTo(float (&sums)[N], const Biases& biases, const Addends& addends) {
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = sums[i] + biases[i] + addends[i];
}

// finish writes four neighbouring elements of C, which is a Matrix or a Whole one.
template <class C = Matrix>
DEVICE void finish(const Product& p, int row, int column, float4 four) {
    const int count = row < p.m ? (int)p.n - column : 0;
    float sums[4] = {four.x, four.y, four.z, four.w};
    addTo(sums, load<4, C::WHOLE>(p.bias + column, p.bias ? count : 0), ((const C&)p.addend).template read<4>(row, column, count));
    ((const C&)p.c).write(row, column, sums, count);
}
