// The part of matmul_hopper.cu that takes a tile from a thread's registers to C.
//
// A thread has two rows, and two neighbouring columns of every block of eight. The two halves of a tile
// are each HALF blocks wide.
#pragma once

constexpr int HALF = COLUMNS / 16;

DEVICE float2 widenPair(u32 pair) { return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)}; }

struct Results {
    const Tiled& p;
    int row, columns[2];  // the thread's first
    int blocks[2];        // of each half that lie within C
    bool has[2];          // whether each of its rows does

    DEVICE Results(const Tiled& p, const Tile& tile, int warp) : p(p) {
        const int r = 16 * warp + threadIdx.x % 32 / 4, n = p.product.n, c = threadIdx.x % 4 * 2;
        row = tile.row + r, columns[0] = tile.left + c, columns[1] = tile.right + c;
        blocks[0] = ((p.gated.start ? n / 2 : n) - tile.left) / 8, blocks[1] = (n - tile.right) / 8;
#pragma unroll
        for (int h = 0; h < 2; h++) has[h] = r + 8 * h < (int)p.rows && row + 8 * h < (int)p.product.m;
    }

    // prefetchInputs has the bias and the addend on their way while the tile is summed.
    DEVICE void prefetchInputs() const {
        const Matrix& addend = p.product.addend;
        const int half = threadIdx.x % 2, h = threadIdx.x / 2 % 2, column = (half ? columns[1] : columns[0]) & -8;
#pragma unroll
        for (int block = 0; block < HALF; block += 4) {
            if (block >= (half ? blocks[1] : blocks[0])) break;
            if (p.product.bias) prefetch(p.product.bias + column + 8 * block);
            if (addend.start && (h ? has[1] : has[0]))
                prefetch((char*)addend.start + ((row + 8 * h) * addend.stride + column + 8 * block) * (addend.isBf16 ? 2 : 4));
        }
    }

    // add adds a matrix to the sums.
    template <class Pair, class Element, class Widen>
    DEVICE void add(Sums& d, const Element* from, i64 stride, Widen widen) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int half = i / 2, h = i % 2;
            const Element* start = from + (row + 8 * h) * stride + columns[half];
#pragma unroll
            for (int block = 0; block < HALF; block++) {
                const float2 pair = widen(has[h] && block < blocks[half] ? *(const Pair*)(start + 8 * block) : Pair{});
                d[4 * (half * HALF + block) + 2 * h] += pair.x, d[4 * (half * HALF + block) + 2 * h + 1] += pair.y;
            }
        }
    }

    // writeBf16 writes one row of a half. Neighbouring lanes trade pairs, so that four fill a 32-byte sector.
    DEVICE void writeBf16(const Matrix& m, int half, int h, const u32 (&pairs)[HALF]) const {
        bf16* start = m.at<bf16>(row + 8 * h, columns[half]);
        const bool odd = threadIdx.x % 2;
#pragma unroll
        for (int block = 0; block < HALF; block += 2) {
            const u32 got = __shfl_xor_sync(ALL_LANES, odd ? pairs[block] : pairs[block + 1], 1);
            const uint2 four = {odd ? got : pairs[block], odd ? pairs[block + 1] : got};
            if (has[h] && block + odd < blocks[half]) *(uint2*)(start + 8 * block + (odd ? 6 : 0)) = four;
        }
    }

    DEVICE void writeFloat32(const Sums& d) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int half = i / 2, h = i % 2;
            float* start = p.product.c.at<float>(row + 8 * h, columns[half]);
#pragma unroll
            for (int block = 0; block < HALF; block++) {
                const float* pair = &d[4 * (half * HALF + block) + 2 * h];
                if (has[h] && block < blocks[half]) *(float2*)(start + 8 * block) = {pair[0], pair[1]};
            }
        }
    }

    DEVICE void write(Sums& d) const {
        const Matrix& addend = p.product.addend;
        const auto same = [](float2 pair) { return pair; };
        if (p.product.bias) add<float2>(d, p.product.bias, 0, same);
        if (!p.product.c.isBf16) {
            if (addend.start) add<float2>(d, addend.at<float>(0), addend.stride, same);
            return writeFloat32(d);
        }
        if (addend.start) add<u32>(d, addend.at<bf16>(0), addend.stride, [](u32 pair) { return widenPair(pair); });
#pragma unroll
        for (int h = 0; h < 2; h++) {
            u32 pairs[2][HALF];
#pragma unroll
            for (int block = 0; block < 2 * HALF; block++) pairs[block / HALF][block % HALF] = roundPair(d[4 * block + 2 * h], d[4 * block + 2 * h + 1]);
            writeBf16(p.product.c, 0, h, pairs[0]);
            writeBf16(p.product.c, 1, h, pairs[1]);
            if (!TRANS_B || !p.gated.start) continue;
#pragma unroll
            for (int block = 0; block < HALF; block++) {
                const float2 gates = widenPair(pairs[0][block]), ups = widenPair(pairs[1][block]);
                pairs[0][block] = roundPair(swiglu(gates.x, ups.x), swiglu(gates.y, ups.y));
            }
            writeBf16(p.gated, 0, h, pairs[0]);
        }
    }
};
