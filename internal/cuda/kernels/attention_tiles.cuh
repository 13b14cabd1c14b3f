// Tiles of 64 positions of one bfloat16 head, and their products on the tensor cores of compute
// capability 8.0 and up. HEAD_DIM is a multiple of 16, and rows in device memory start on 16 bytes.
// Each warp owns 16 rows of every product.
#pragma once
#include "attention.cuh"
#include "mma.cuh"

constexpr int TILE_THREADS = 128;
constexpr int DIM = HEAD_DIM;

// 16 bytes of padding put the eight rows that ldmatrix reads together in different banks.
typedef bf16 TileRow[DIM + 8];
typedef TileRow Tile[TILE];

// Operand is a warp's 16 rows of a tile as the left side of a product: [column/16][register].
typedef u32 Operand[DIM / 16][4];

// Sums is 16 rows of float32 results: [column/8][2·(row/8) + column%2].
template <int COLUMNS>
using Sums = float[COLUMNS / 8][4];

DEVICE int warpRow() { return threadIdx.x / 32 * 16; }

// The row within the tile, and the column, of sums[block][i].
DEVICE int rowOf(int i) { return warpRow() + laneIndex() / 4 + i / 2 * 8; }
DEVICE int columnOf(int block, int i) { return block * 8 + laneIndex() % 4 * 2 + i % 2; }

// Unlike exp2f, this spends nothing on subnormal results.
DEVICE float quickExp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// fetchTile starts to copy the first `rows` rows, each from locate(row), and to clear the rest of the tile.
template <class Locate>
DEVICE void fetchTile(Tile& tile, int rows, Locate locate) {
#pragma unroll
    for (int step = 0; step < DIM / 16; step++) {
        const int piece = step * TILE_THREADS + threadIdx.x, row = piece / (DIM / 8), column = piece % (DIM / 8) * 8;
        copyAsync<16>(&tile[row][column], locate(min(row, rows - 1)) + column, row < rows ? 16 : 0);
    }
}

// fetchHead is fetchTile for one head of a span's rows.
DEVICE void fetchHead(Tile& tile, const Matrix& m, const Span& span, int head) {
    const bf16* from = m.at<bf16>(span.first, head * DIM);
    fetchTile(tile, span.length, [&](int row) { return from + (i64)row * (int)m.stride; });
}

struct Stage {
    Tile first, second;
};

// fetchKeysAndValues takes the positions of one tile of a sequence that come before end.
DEVICE void fetchKeysAndValues(Stage& stage, const History<bf16>& history, int tile, int end) {
    fetchTile(stage.first, end - tile * TILE, [&](int row) { return history.key(tile * TILE + row); });
    fetchTile(stage.second, end - tile * TILE, [&](int row) { return history.value(tile * TILE + row); });
}

DEVICE void loadOperand(Operand& a, const TileRow* rows) {
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) loadMatrices<false>(a[k], &rows[laneIndex() % 16][k * 16 + laneIndex() / 16 * 8]);
}

// dotRows sets dots[r][c] to the dot product of row r of a with rows[c].
template <int COUNT>
DEVICE void dotRows(Sums<COUNT>& dots, const Operand& a, const TileRow* rows) {
    const int lane = laneIndex();
#pragma unroll
    for (int block = 0; block < COUNT / 8; block++) dots[block][0] = dots[block][1] = dots[block][2] = dots[block][3] = 0;
#pragma unroll
    for (int k = 0; k < DIM / 16; k++)
#pragma unroll
        for (int n = 0; n < COUNT / 16; n++) {
            u32 b[4];
            loadMatrices<false>(b, &rows[n * 16 + lane / 16 * 8 + lane % 8][k * 16 + lane / 8 % 2 * 8]);
            mma(dots[2 * n], a[k], b[0], b[1]);
            mma(dots[2 * n + 1], a[k], b[2], b[3]);
        }
}

// addWeightedRows adds Σ weights[r][c]·rows[c] to row r of sums. Two neighbouring blocks of
// results lie in the lanes just as one left operand does, so the weights never leave the registers.
template <int COUNT>
DEVICE void addWeightedRows(Sums<DIM>& sums, const Sums<COUNT>& weights, const TileRow* rows) {
    const int lane = laneIndex();
#pragma unroll
    for (int k = 0; k < COUNT / 16; k++) {
        const float(&left)[4] = weights[2 * k], (&right)[4] = weights[2 * k + 1];
        const u32 a[4] = {roundPair(left[0], left[1]), roundPair(left[2], left[3]),
                               roundPair(right[0], right[1]), roundPair(right[2], right[3])};
#pragma unroll
        for (int n = 0; n < DIM / 16; n++) {
            u32 b[4];
            loadMatrices<true>(b, &rows[k * 16 + lane % 16][n * 16 + lane / 16 * 8]);
            mma(sums[2 * n], a, b[0], b[1]);
            mma(sums[2 * n + 1], a, b[2], b[3]);
        }
    }
}

// writeHead rounds sums and writes them as one head of a span's rows. They pass through the warp's own rows of
// an idle tile, so that each lane stores 16 bytes at a time.
DEVICE void writeHead(const Matrix& m, const Span& span, int head, const Sums<DIM>& sums, Tile& idle) {
#pragma unroll
    for (int block = 0; block < DIM / 8; block++)
#pragma unroll
        for (int i = 0; i < 4; i += 2) *(u32*)&idle[rowOf(i)][columnOf(block, i)] = roundPair(sums[block][i], sums[block][i + 1]);
    __syncwarp();
#pragma unroll
    for (int step = 0; step < DIM / 16; step++) {
        const int piece = step * 32 + laneIndex(), row = warpRow() + piece / (DIM / 8), column = piece % (DIM / 8) * 8;
        if (row < span.length) *(uint4*)m.at<bf16>(span.first + row, head * DIM + column) = *(const uint4*)&idle[row][column];
    }
}
