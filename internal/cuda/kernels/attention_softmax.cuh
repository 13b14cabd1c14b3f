// The order of the sums in the forward pass on tensor cores, which training, prompts and decoding all keep.
//
// A sequence is cut into stretches at fixed positions. Within a stretch, a query takes the keys in rounds of
// a fixed size, and adds their weighted values to running sums, which fade as the highest score rises. So a
// stretch gives a Part that depends on no other, and the parts are merged in order. A kernel may work on the
// stretches one after another or side by side, and gets the same bits. Hidden keys change nothing.
#pragma once
#include "attention_sums.cuh"

// The keys in a round, where the forward pass uses wgmma. Elsewhere a round is a TILE.
constexpr int HOPPER_KEYS = DIM == 64 || DIM == 128 ? 128 : TILE;

// Training pays for each merge, and decoding can share and spread only whole stretches. The first is
// cut in two for the sake of short prompts. Package attentionplan repeats this.
constexpr u32 STRETCH = 512;

DEVICE bool startsStretch(u32 t) { return t == STRETCH / 2 || t % STRETCH == 0; }
DEVICE int stretchOf(u32 t) { return t < STRETCH / 2 ? 0 : 1 + t / STRETCH; }
DEVICE int stretchEnd(u32 t) { return t < STRETCH / 2 ? STRETCH / 2 : (t / STRETCH + 1) * STRETCH; }

// Part is the highest score among some keys, and the sum of their weights 2^(score − highest).
struct alignas(8) Part {
    float highest = NO_SCORE, mass = 0;
};

// Merge adds a Part to a running one, and then their weighted sums of values.
struct Merge {
    float ofRunning, ofPart;

    DEVICE Merge(Part& running, Part part) {
        const float highest = fmaxf(running.highest, part.highest);
        ofRunning = quickExp2(__fsub_rn(running.highest, highest));
        ofPart = quickExp2(__fsub_rn(part.highest, highest));
        running = {highest, (*this)(running.mass, part.mass)};
    }

    DEVICE float operator()(float running, float part) const {
        return fmaf(running, ofRunning, __fmul_rn(part, ofPart));
    }
};

// Spare is room for sums in a thread's local memory.
struct Spare {
    float4 blocks[DIM / 8];
};

// These are assembly so that what is put aside really leaves the registers, 16 bytes at a time.
DEVICE void putAside(float4* at, const float (&s)[4]) {
    asm volatile("st.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at), "f"(s[0]), "f"(s[1]), "f"(s[2]), "f"(s[3]));
}

DEVICE void takeBack(float (&s)[4], const float4* at) {
    asm volatile("ld.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(s[0]), "=f"(s[1]), "=f"(s[2]), "=f"(s[3]) : "l"(at));
}

// highestDot returns that of a lane's query r.
template <int BLOCKS>
DEVICE float highestDot(const float (&dots)[BLOCKS][4], int r) {
    float even = dots[0][2 * r], odd = dots[0][2 * r + 1];
#pragma unroll
    for (int block = 1; block < BLOCKS; block++) {
        even = fmaxf(even, dots[block][2 * r]);
        odd = fmaxf(odd, dots[block][2 * r + 1]);
    }
    return maxLanes(fmaxf(even, odd), 4);
}

// Softmax follows a lane's two queries. For each round a kernel calls weigh and then fade, and adds the
// weighted values to its sums. The merged sums of earlier stretches wait in every STRIDE-th element of `earlier`.
template <int STRIDE>
struct Softmax {
    float4* earlier;
    Part whole[2];             // of the stretches that have been merged
    Part current[2], last[2];  // whose mass is the lane's share
    float fades[2] = {};
    bool lastEnded = false, hasEarlier = false;

    // weigh turns a round's dot products into weights. Decoding takes its steps apart.
    template <int BLOCKS>
    DEVICE void weigh(float (&dots)[BLOCKS][4], float toScore, bool newStretch) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            raise(r, highestDot(dots, r), toScore, newStretch);
            float quarters[4];
#pragma unroll
            for (int i = 0; i < 4; i++) quarters[i] = weighQuarter<BLOCKS / 4>(dots + i * BLOCKS / 4, r, toScore);
            addMass(r, quarters);
        }
    }

    DEVICE void raise(int r, float highestDot, float toScore, bool newStretch) {
        lastEnded = newStretch;
        last[r] = current[r];
        const Part before = newStretch ? Part() : current[r];
        current[r] = {fmaxf(before.highest, __fmul_rn(highestDot, toScore)), before.mass};
        fades[r] = newStretch ? 0 : quickExp2(__fsub_rn(before.highest, current[r].highest));
    }

    // weighQuarter returns the sum of the lane's weights.
    template <int BLOCKS>
    DEVICE float weighQuarter(float (*dots)[4], int r, float toScore) const {
        float sum;
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS; i++) {
            float& dot = dots[i / 2][2 * r + i % 2];
            dot = quickExp2(fmaf(dot, toScore, -current[r].highest));
            sum = i == 0 ? dot : __fadd_rn(sum, dot);
        }
        return sum;
    }

    DEVICE void addMass(int r, const float (&quarters)[4]) {
        const float sum = __fadd_rn(__fadd_rn(quarters[0], quarters[1]), __fadd_rn(quarters[2], quarters[3]));
        current[r].mass = fmaf(current[r].mass, fades[r], sum);
    }

    // fade readies the sums for the round that was weighed last.
    template <int BLOCKS>
    DEVICE void fade(float (&sums)[BLOCKS][4]) {
        if (lastEnded) {
            asm volatile("" : "+l"(earlier));  // or the compiler would keep the address of each block in registers
            merge(sums, last, [&](int block, const float (&merged)[4]) { putAside(earlier + block * STRIDE, merged); });
            hasEarlier = true;
        }
        eachSum(sums, [&](int block, int i) { sums[block][i] = __fmul_rn(sums[block][i], fades[i / 2]); });
    }

    // finish merges the last stretch, so that sums and whole are those of all the keys.
    template <int BLOCKS>
    DEVICE void finish(float (&sums)[BLOCKS][4]) {
        merge(sums, current, [&](int block, const float (&merged)[4]) { memcpy(sums[block], merged, sizeof merged); });
    }

    template <int BLOCKS>
    DEVICE void normalize(float (&sums)[BLOCKS][4]) const {
        const float inverses[2] = {1.0f / whole[0].mass, 1.0f / whole[1].mass};
        eachSum(sums, [&](int block, int i) { sums[block][i] *= inverses[i / 2]; });
    }

    // write ends the forward pass of one head of a tile.
    DEVICE void write(const Attention& p, const Span& span, int head, Sums<DIM>& sums) {
        finish(sums);
        normalize(sums);
        writeHead(p.out, span, head, sums);
#pragma unroll
        for (int r = 0; r < 2; r++)
            if (p.lse && laneIndex() % 4 == 0 && rowOf(2 * r) < span.length)
                p.lse[p.statistic(head, span.first + rowOf(2 * r))] = whole[r].highest + log2f(whole[r].mass);
    }

private:
    template <int BLOCKS, class Keep>
    DEVICE void merge(const float (&sums)[BLOCKS][4], const Part (&parts)[2], Keep keep) {
        const Merge upper(whole[0], {parts[0].highest, sumLanes(parts[0].mass, 1, 4)});
        const Merge lower(whole[1], {parts[1].highest, sumLanes(parts[1].mass, 1, 4)});
        if (!hasEarlier) {
#pragma unroll
            for (int block = 0; block < BLOCKS; block++) keep(block, sums[block]);
            return;
        }
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            float merged[4];
            takeBack(merged, earlier + block * STRIDE);
#pragma unroll
            for (int i = 0; i < 4; i++) merged[i] = (i < 2 ? upper : lower)(merged[i], sums[block][i]);
            keep(block, merged);
        }
    }
};
