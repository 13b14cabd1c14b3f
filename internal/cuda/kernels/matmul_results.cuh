// Taking sums from the registers of a warp to C. Both mma and wgmma leave them in strips of 16 rows:
// d[4·block + 2·h + c] is row lane/4 + 8·h and column 8·block + 2·(lane%4) + c.
#pragma once
#include "matmul.cuh"

DEVICE float2 widen(float2 pair) { return pair; }
DEVICE float2 widen(u32 pair) { return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)}; }

// writePairs writes a thread's 16-bit pairs from the first few blocks of a row. The whole warp calls it:
// neighbouring lanes trade pairs, so that four fill a 32-byte sector.
template <int BLOCKS>
DEVICE void writePairs(bf16* own, const u32 (&pairs)[BLOCKS], int blocks) {
    const bool odd = threadIdx.x % 2;
#pragma unroll
    for (int block = 0; block + 1 < BLOCKS; block += 2) {
        const u32 got = __shfl_xor_sync(ALL_LANES, odd ? pairs[block] : pairs[block + 1], 1);
        const uint2 four = {odd ? got : pairs[block], odd ? pairs[block + 1] : got};
        if (block + odd < blocks) *(uint2*)(own + 8 * block + (odd ? 6 : 0)) = four;
    }
    if (BLOCKS % 2 && BLOCKS <= blocks) *(u32*)(own + 8 * (BLOCKS - 1)) = pairs[BLOCKS - 1];
}

// Results is where a strip goes. It has HALF blocks in each half of its tile. C, the addend and the
// bias are aligned and hold whole blocks.
template <int HALF>
struct Results {
    typedef float Sums[8 * HALF];

    const Product& p;
    int row, columns[2];  // the thread's first
    int blocks[2];        // of each half that lie within C
    bool has[2];          // whether each of its rows does

    // The strip starts at corner, and its rows count up to but not including end.
    DEVICE Results(const Product& p, const Tile& corner, int end) : p(p) {
        const int n = p.n, c = threadIdx.x % 4 * 2;
        row = corner.row + threadIdx.x % 32 / 4;
        columns[0] = corner.left + c;
        columns[1] = corner.right + c;
        blocks[0] = ((p.gated.start ? n / 2 : n) - corner.left) / 8;
        blocks[1] = (n - corner.right) / 8;
        has[0] = row < end;
        has[1] = row + 8 < end;
    }

    DEVICE static int at(int half, int block, int h) { return 4 * (half * HALF + block) + 2 * h; }

    // prefetchInputs has the bias and the addend on their way while the tile is summed.
    DEVICE void prefetchInputs() const {
        const Matrix& addend = p.addend;
        const int half = threadIdx.x % 2, h = threadIdx.x / 2 % 2, column = (half ? columns[1] : columns[0]) & -8;
#pragma unroll
        for (int block = 0; block < HALF; block += 4) {
            if (block >= (half ? blocks[1] : blocks[0])) break;
            const i64 element = (row + 8 * h) * addend.stride + column + 8 * block;
            if (p.bias) prefetch(p.bias + column + 8 * block);
            if (addend.start && (h ? has[1] : has[0]))
                prefetch((char*)addend.start + element * (addend.isBf16 ? 2 : 4));
        }
    }

    DEVICE void addInputs(Sums& d) const {
        if (p.bias) add<float2>(d, p.bias, 0);
        if (p.addend.isBf16) add<u32>(d, p.addend.at<bf16>(0), p.addend.stride);
        else if (p.addend.start) add<float2>(d, p.addend.at<float>(0), p.addend.stride);
    }

    DEVICE void write(const Sums& d) const {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            if (p.c.isBf16) writeBf16(d, h);
            else writeFloat32(d, h);
        }
    }

private:
    template <class Pair, class Element>
    DEVICE void add(Sums& d, const Element* from, i64 stride) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int half = i / 2, h = i % 2;
            const Element* start = from + (row + 8 * h) * stride + columns[half];
#pragma unroll
            for (int block = 0; block < HALF; block++) {
                const float2 pair = widen(has[h] && block < blocks[half] ? *(const Pair*)(start + 8 * block) : Pair{});
                d[at(half, block, h)] += pair.x;
                d[at(half, block, h) + 1] += pair.y;
            }
        }
    }

    DEVICE void writeFloat32(const Sums& d, int h) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float* start = p.c.at<float>(row + 8 * h, columns[half]);
#pragma unroll
            for (int block = 0; block < HALF; block++) {
                const float2 pair = {d[at(half, block, h)], d[at(half, block, h) + 1]};
                if (has[h] && block < blocks[half]) *(float2*)(start + 8 * block) = pair;
            }
        }
    }

    DEVICE void writeBf16(const Sums& d, int h) const {
        u32 pairs[2][HALF];
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int block = 0; block < HALF; block++)
                pairs[half][block] = roundPair(d[at(half, block, h)], d[at(half, block, h) + 1]);
            if (!p.c.start) continue;
            writePairs(p.c.at<bf16>(row + 8 * h, columns[half]), pairs[half], has[h] ? blocks[half] : 0);
        }
        if (!p.gated.start) return;
#pragma unroll
        for (int block = 0; block < HALF; block++) {
            const float2 gates = widen(pairs[0][block]), ups = widen(pairs[1][block]);
            pairs[0][block] = roundPair(swiglu(gates.x, ups.x), swiglu(gates.y, ups.y));
        }
        writePairs(p.gated.at<bf16>(row + 8 * h, columns[0]), pairs[0], has[h] ? blocks[0] : 0);
    }
};
