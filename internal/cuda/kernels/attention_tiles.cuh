// Tiles of 64 positions of one bfloat16 head, and their products on the tensor cores of compute
// capability 8.0 and up. HEAD_DIM is a multiple of 16, and rows in device memory start on 16 bytes.
//
// Each of a block's four warps owns 16 rows of every product. In the fragments of mma.m16n8k16, lane l
// holds rows l/4 and l/4 + 8, and columns 2·(l%4) and 2·(l%4) + 1 of every eight.
#pragma once
#include "attention.cuh"

constexpr int TILE = 64;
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

DEVICE int laneIndex() { return threadIdx.x % 32; }
DEVICE int warpRow() { return threadIdx.x / 32 * 16; }

// The row within the tile, and the column, of sums[block][i].
DEVICE int rowOf(int i) { return warpRow() + laneIndex() / 4 + i / 2 * 8; }
DEVICE int columnOf(int block, int i) { return block * 8 + laneIndex() % 4 * 2 + i % 2; }

DEVICE u32 sharedAddress(const void* at) { return (u32)__cvta_generic_to_shared(at); }

// copyAsync starts to copy BYTES to shared memory, or to write zeros there if they are not wanted.
template <int BYTES>
DEVICE void copyAsync(void* to, const void* from, bool wanted) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(from), "r"(wanted ? 16 : 0) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(sharedAddress(to)), "l"(from), "r"(wanted ? 4 : 0) : "memory");
}

// awaitCopies returns once every thread's copies have landed, and every thread has finished with
// what it read before: the tiles of the previous step may then be overwritten.
DEVICE void awaitCopies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// loadMatrices reads four 8×8 matrices. Lane l names row l%8 of matrix l/8.
template <bool TRANSPOSE>
DEVICE void loadMatrices(u32 (&m)[4], const bf16* row) {
    if (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(sharedAddress(row)) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(sharedAddress(row)) : "memory");
}

DEVICE void mma(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE u32 roundPair(float first, float second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// Unlike exp2f, this spends nothing on subnormal results.
DEVICE float quickExp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float dotPair(u32 a, u32 b) {
    return __uint_as_float(a << 16) * __uint_as_float(b << 16) + __uint_as_float(a & 0xffff0000u) * __uint_as_float(b & 0xffff0000u);
}

// fetchTile starts to copy the first `rows` rows at from, and to clear the rest of the tile.
DEVICE void fetchTile(Tile& tile, const bf16* from, int stride, int rows) {
#pragma unroll
    for (int step = 0; step < DIM / 16; step++) {
        const int piece = step * TILE_THREADS + threadIdx.x, row = piece / (DIM / 8), column = piece % (DIM / 8) * 8;
        copyAsync<16>(&tile[row][column], from + (row < rows ? row * stride + column : 0), row < rows);
    }
}

DEVICE void loadOperand(Operand& a, const Tile& tile) {
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) loadMatrices<false>(a[k], &tile[warpRow() + laneIndex() % 16][k * 16 + laneIndex() / 16 * 8]);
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

// writeTile rounds sums and writes the first `rows` rows. They pass through the warp's own rows of
// an idle tile, so that each lane stores 16 bytes at a time.
DEVICE void writeTile(bf16* to, int stride, int rows, const Sums<DIM>& sums, Tile& idle) {
#pragma unroll
    for (int block = 0; block < DIM / 8; block++)
#pragma unroll
        for (int i = 0; i < 4; i += 2) *(u32*)&idle[rowOf(i)][columnOf(block, i)] = roundPair(sums[block][i], sums[block][i + 1]);
    __syncwarp();
#pragma unroll
    for (int step = 0; step < DIM / 16; step++) {
        const int piece = step * 32 + laneIndex(), row = warpRow() + piece / (DIM / 8), column = piece % (DIM / 8) * 8;
        if (row < rows) *(uint4*)(to + row * stride + column) = *(const uint4*)&idle[row][column];
    }
}
