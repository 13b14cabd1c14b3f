// A warp's 16 rows of results, as the tensor cores leave them, for mma.sync and wgmma alike. HEAD_DIM is
// a multiple of 16, and rows in device memory start on 16 bytes.
#pragma once
#include "attention.cuh"
#include "mma.cuh"

constexpr int DIM = HEAD_DIM;
constexpr int TILE_THREADS = 128;  // four warps take a tile's rows

// Sums is float32 results: [column/8][2·(row/8) + column%2].
template <int COLUMNS>
using Sums = float[COLUMNS / 8][4];

// Rounded is bfloat16 as the left side of a product: [column/16][2·(column/8 % 2) + row/8].
template <int COLUMNS>
using Rounded = u32[COLUMNS / 16][4];

DEVICE int warpRow() { return threadIdx.x % TILE_THREADS / 32 * 16; }

// The row within the tile, and the column, of sums[block][i].
DEVICE int rowOf(int i) { return warpRow() + laneIndex() / 4 + i / 2 * 8; }
DEVICE int columnOf(int block, int i) { return block * 8 + laneIndex() % 4 * 2 + i % 2; }

// eachSum calls f(block, i) for each of a lane's sums.
template <int BLOCKS, class F>
DEVICE void eachSum(const float (&)[BLOCKS][4], F f) {
#pragma unroll
    for (int block = 0; block < BLOCKS; block++)
#pragma unroll
        for (int i = 0; i < 4; i++) f(block, i);
}

// Two neighbouring blocks of results lie in the lanes just as one left operand does, so they stay in the registers.
template <int BLOCKS>
DEVICE void roundSums(u32 (&rounded)[BLOCKS / 2][4], const float (&sums)[BLOCKS][4]) {
    eachSum(sums, [&](int block, int i) {
        if (i % 2 == 0) rounded[block / 2][block % 2 * 2 + i / 2] = roundPair(sums[block][i], sums[block][i + 1]);
    });
}

// Unlike exp2f, this spends nothing on subnormal results.
DEVICE float quickExp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// hide sets a score to `hidden` unless 0 ≤ start + PER_ROW·row + PER_COLUMN·column < count.
template <int PER_ROW, int PER_COLUMN, int BLOCKS>
DEVICE void hide(float (&scores)[BLOCKS][4], int start, u32 count, float hidden = -INF) {
    start += PER_ROW * rowOf(0) + PER_COLUMN * columnOf(0, 0);
    asm volatile("" : "+r"(start));  // or the compiler would keep each score's offset in a register of its own
    eachSum(scores, [&](int block, int i) {
        if ((u32)(start + PER_ROW * (i / 2 * 8) + PER_COLUMN * (8 * block + i % 2)) >= count) scores[block][i] = hidden;
    });
}

// hideKeys is for a tile of queries whose first is so far ahead of the first key. Rows are queries.
template <int BLOCKS>
DEVICE void hideKeys(float (&scores)[BLOCKS][4], int ahead, int window, float hidden = -INF) {
    if (ahead >= 8 * BLOCKS - 1 && ahead + TILE <= window) return;
    hide<1, -1>(scores, ahead, window, hidden);
}

// hideQueries is hideKeys where rows are keys.
template <int BLOCKS>
DEVICE void hideQueries(float (&scores)[BLOCKS][4], int ahead, int window, float hidden = -INF) {
    if (ahead >= TILE - 1 && ahead + 8 * BLOCKS <= window) return;
    hide<-1, 1>(scores, ahead, window, hidden);
}

// Where sums would not fit in the registers, they are a slice of a head: 64 columns from each of its halves.
// sliceColumn returns the column of the head at which a block of them starts.
template <int BLOCKS>
DEVICE int sliceColumn(int block, int slice) {
    return 8 * BLOCKS == DIM ? 8 * block : 64 * slice + block / 8 * (DIM / 2) + block % 8 * 8;
}

// transposeFour leaves, in word i of lane j of each four, what was word j of lane i.
DEVICE void transposeFour(u32 (&words)[4]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit++) {
        const bool upper = threadIdx.x & bit;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i & bit) continue;
            const u32 received = __shfl_xor_sync(ALL_LANES, upper ? words[i] : words[i + bit], bit);
            words[i] = upper ? received : words[i];
            words[i + bit] = upper ? words[i + bit] : received;
        }
    }
}

// writeHead rounds sums and writes them as one head of a span's rows, 16 bytes from each lane at a time.
template <int BLOCKS>
DEVICE void writeHead(const Matrix& m, const Span& span, int head, const float (&sums)[BLOCKS][4], int slice = 0) {
    const int row = rowOf(laneIndex() % 2 * 2);
    bf16* to = m.at<bf16>(span.first + row, head * DIM + laneIndex() % 4 / 2 * 8);
    Rounded<8 * BLOCKS> rounded;
    roundSums(rounded, sums);
#pragma unroll
    for (int k = 0; k < BLOCKS / 2; k++) {
        u32(&words)[4] = rounded[k];
        transposeFour(words);
        if (row < span.length)
            *(uint4*)(to + sliceColumn<BLOCKS>(2 * k, slice)) = {words[0], words[1], words[2], words[3]};
    }
}
