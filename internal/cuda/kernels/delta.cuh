// What the sweeps of the gated delta rule share: see kernel.DeltaRuleJob.
//
// A line is a column of a head's matrix, or a row. Lines do not depend on each other, so a block takes
// a few of them through a prompt and then through each of its completions, in registers.
#pragma once
#include "sequences.cuh"

constexpr int MAX_DIM = 128;
constexpr int LINE_LANES = 8;
constexpr int BLOCK_LINES = 16;
constexpr int DELTA_THREADS = BLOCK_LINES * LINE_LANES;

struct DeltaRule {
    Matrix out, q, k, v, step, write, states;
    const float *logRate, *stepBias;
    const Piece* pieces;
    i64 heads, keyHeads, keyDim, valueDim;
};

DEVICE float exactSigmoid(float x) { return 1 / (1 + expf(-x)); }

struct Gates {
    float logDecay, slope;  // g, and its derivative by the step
    float strength;         // β

    DEVICE Gates(const DeltaRule& p, i64 row, int head) {
        const float rate = expf(p.logRate[head]);
        const float step = p.step.read<4>(row, head, 1)[0] + p.stepBias[head];
        logDecay = __fmul_rn(-rate, fmaxf(step, 0) + log1pf(expf(-fabsf(step))));
        slope = -rate * exactSigmoid(step);
        strength = exactSigmoid(p.write.read<4>(row, head, 1)[0]);
    }
};

DEVICE int lineInBlock() { return threadIdx.x / LINE_LANES; }
DEVICE int firstLine() { return blockIdx.z * BLOCK_LINES; }
DEVICE int ownLine() { return firstLine() + lineInBlock(); }

// speaksFor reports whether this thread writes the results of one of so many lines.
DEVICE bool speaksFor(int lines) { return threadIdx.x % LINE_LANES == 0 && ownLine() < lines; }

// Line is a thread's share of a line: four elements of every 32, and zeros beyond its length.
struct Line {
    static constexpr int QUADS = MAX_DIM / LINE_LANES / 4;

    float at[QUADS][4];

    static DEVICE int start(int quad) { return (quad * LINE_LANES + threadIdx.x % LINE_LANES) * 4; }

    template <bool WHOLE = false>
    static DEVICE Line from(const float* line, int length) {
        Line x;
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) {
            const auto chunk = load<4, WHOLE>(line + start(quad), WHOLE ? 4 : length - start(quad));
#pragma unroll
            for (int i = 0; i < 4; i++) x.at[quad][i] = chunk[i];
        }
        return x;
    }

    DEVICE void save(float* line, int length) const {
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) store(line + start(quad), at[quad], length - start(quad));
    }

    // The whole warp must call dot. Here and in update, the roundings are spelled out, so that every kernel has the same.
    DEVICE float dot(const Line& other) const {
        float sums[4] = {};
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++)
#pragma unroll
            for (int i = 0; i < 4; i++) sums[i] = fmaf(at[quad][i], other.at[quad][i], sums[i]);
        return sumLanes((sums[0] + sums[1]) + (sums[2] + sums[3]), 1, LINE_LANES);
    }

    // update sets it to keep times itself, plus scale times other.
    DEVICE void update(float keep, const Line& other, float scale) {
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++)
#pragma unroll
            for (int i = 0; i < 4; i++) at[quad][i] = fmaf(other.at[quad][i], scale, __fmul_rn(keep, at[quad][i]));
    }
};

// Head is one head's columns of a matrix.
struct Head {
    Matrix matrix;
    i64 index, size;

    DEVICE Values<4> read(i64 row, int element, bool wanted) const {
        return matrix.read<4>(row, index * size + element, wanted ? size - element : 0);
    }

    DEVICE void write(i64 row, int element, float x) const {
        if (matrix.isBf16) *matrix.at<bf16>(row, index * size + element) = x;
        else *matrix.at<float>(row, index * size + element) = x;
    }
};

DEVICE void widen(float* to, const Values<4>& xs) { *(float4*)to = make_float4(xs[0], xs[1], xs[2], xs[3]); }

// Stage holds the operands of a few rows in shared memory. Those that run along the lines are there in
// whole, and of those that run across them, the element of each of the block's lines.
template <int ALONG, int ACROSS, int STAGE_ROWS = 16>
struct alignas(16) Stage {
    struct Sources {
        Head along[ALONG], across[ACROSS];
    };

    float alongs[ALONG][STAGE_ROWS][MAX_DIM];
    float acrosses[ACROSS][STAGE_ROWS][BLOCK_LINES];
    float decay[STAGE_ROWS], strength[STAGE_ROWS];

    DEVICE Line along(int source, int r) const { return Line::from<true>(alongs[source][r], MAX_DIM); }
    DEVICE float across(int source, int r) const { return acrosses[source][r][lineInBlock()]; }

    // fill starts all its loads before it uses any.
    DEVICE void fill(const DeltaRule& p, int head, const Sources& sources, int first, int rows) {
        constexpr int WARPS = DELTA_THREADS / 32, TURNS = STAGE_ROWS / WARPS;
        const int warp = threadIdx.x / 32, element = threadIdx.x % 32 * 4;
        const int acrossRow = threadIdx.x / (BLOCK_LINES / 4), line = threadIdx.x % (BLOCK_LINES / 4) * 4;
        Values<4> xs[TURNS][ALONG], ys[ACROSS];
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
#pragma unroll
            for (int s = 0; s < ALONG; s++)
                if (const int r = turn * WARPS + warp; r < rows) xs[turn][s] = sources.along[s].read(first + r, element, true);
#pragma unroll
        for (int s = 0; s < ACROSS; s++) ys[s] = sources.across[s].read(first + acrossRow, firstLine() + line, acrossRow < rows);

        // The last warp has the fewest other loads.
        if (const int r = DELTA_THREADS - 1 - threadIdx.x; r < rows) {
            const Gates gates(p, first + r, head);
            decay[r] = expf(gates.logDecay);
            strength[r] = gates.strength;
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
#pragma unroll
            for (int s = 0; s < ALONG; s++)
                if (const int r = turn * WARPS + warp; r < rows) widen(&alongs[s][r][element], xs[turn][s]);
#pragma unroll
        for (int s = 0; s < ACROSS; s++)
            if (acrossRow < rows) widen(&acrosses[s][acrossRow][line], ys[s]);
    }

    // sweep calls step(r, row) for each row of a piece, where r is its place here.
    template <bool BACKWARDS, class Step>
    DEVICE void sweep(const DeltaRule& p, int head, const Sources& sources, const Piece& piece, Step step) {
        for (int done = 0; done < piece.len; done += STAGE_ROWS) {
            const int rows = min(STAGE_ROWS, piece.len - done);
            const int first = piece.first + (BACKWARDS ? piece.len - done - rows : done);
            fill(p, head, sources, first, rows);
            __syncthreads();
#pragma unroll 2
            for (int i = 0; i < rows; i++) {
                const int r = BACKWARDS ? rows - 1 - i : i;
                step(r, first + r);
            }
            __syncthreads();  // the next rows overwrite these
        }
    }

    // forwards sweeps a prompt from zeros, and then each completion from the state that the prompt left.
    template <class Step>
    DEVICE void forwards(const DeltaRule& p, int head, const Sources& sources, Line& state, Step step) {
        Line start = {};
        int next = blockIdx.x;
        do {
            const Piece piece = p.pieces[next];
            state = start;
            sweep<false>(p, head, sources, piece, step);
            if (piece.position == 0) start = state;
            next = piece.next;
        } while (next != 0);
    }

    // backwards sweeps each completion from zeros, and then the prompt from the sum of what they left.
    // The steps carry a number along with their line.
    template <class Step>
    DEVICE void backwards(const DeltaRule& p, int head, const Sources& sources, Line& state, float& carried, Step step) {
        Line sum = {};
        float carriedSum = 0;
        for (int next = p.pieces[blockIdx.x].next;;) {
            const bool isPrompt = next == 0;
            const Piece piece = p.pieces[isPrompt ? blockIdx.x : next];
            state = isPrompt ? sum : Line{};
            carried = isPrompt ? carriedSum : 0;
            sweep<true>(p, head, sources, piece, step);
            if (isPrompt) return;
            sum.update(1, state, 1);
            carriedSum += carried;
            next = piece.next;
        }
    }
};

// isCompletion reports whether the block's segment is swept by the block of its prompt.
DEVICE bool isCompletion(const DeltaRule& p) { return p.pieces[blockIdx.x].position > 0; }

DEVICE Head keyHead(const DeltaRule& p, const Matrix& m, int head) { return {m, head / (int)(p.heads / p.keyHeads), p.keyDim}; }
DEVICE Head valueHead(const DeltaRule& p, const Matrix& m, int head) { return {m, head, p.valueDim}; }

// Column is where the thread's column of S lies in a state, which holds each column in one piece.
struct Column {
    i64 offset;
    int length;

    DEVICE Column(const DeltaRule& p, int head)
        : offset((head * p.valueDim + ownLine()) * p.keyDim), length(ownLine() < p.valueDim ? p.keyDim : 0) {}
};
