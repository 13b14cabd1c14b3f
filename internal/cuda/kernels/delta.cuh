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
static_assert(DELTA_THREADS == MAX_DIM && LINE_LANES == 8, "Stage relies on both");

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

    DEVICE Gates(const DeltaRule& p, int head, float step, float write) {
        const float rate = expf(p.logRate[head]);
        step += p.stepBias[head];
        logDecay = __fmul_rn(-rate, fmaxf(step, 0) + log1pf(expf(-fabsf(step))));
        slope = -rate * exactSigmoid(step);
        strength = exactSigmoid(write);
    }
};

DEVICE int lineInBlock() { return threadIdx.x / LINE_LANES; }
DEVICE int firstLine() { return blockIdx.z * BLOCK_LINES; }
DEVICE int ownLine() { return firstLine() + lineInBlock(); }

// Outside the steps, a thread has a place in every LINE_LANES rows: the element of one of the block's lines.
DEVICE int lineOfPlace() { return firstLine() + threadIdx.x % BLOCK_LINES; }
DEVICE int rowOfPlace(int i) { return threadIdx.x / BLOCK_LINES + i * LINE_LANES; }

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

    // share returns this thread's part of a dot product. Here and in update, the roundings are spelled out,
    // so that every kernel has the same.
    DEVICE float share(const Line& other) const {
        float sums[4] = {};
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++)
#pragma unroll
            for (int i = 0; i < 4; i++) sums[i] = fmaf(at[quad][i], other.at[quad][i], sums[i]);
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }

    // The whole warp must call dot.
    DEVICE float dot(const Line& other) const { return sumLanes(share(other), 1, LINE_LANES); }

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

    DEVICE void write(i64 row, int element, float x) const {
        if (matrix.isBf16) *matrix.at<bf16>(row, index * size + element) = x;
        else *matrix.at<float>(row, index * size + element) = x;
    }
};

// Rows is the few rows of a piece that a block has in hand.
struct Rows {
    int first, count;
};

// Fetched is one element of a head in N rows, which lie APART rows apart. Nothing touches them until they are
// used, so the loads stay in flight. An element beyond the head is 0, and a row beyond the last repeats that.
template <int N, int APART = 1>
struct Fetched {
    u32 words[N];
    u32 widening;  // the factor that makes a word the bits of a float

    template <class Word>
    DEVICE void fetchWords(const Word* from, u32 stride, u32 first, u32 last) {
        asm("" : "+l"(from));  // or the compiler computes each address from scratch
        __builtin_assume(__isGlobal(from));
        const u32 rowBytes = stride * (u32)sizeof(Word);
#pragma unroll
        for (int i = 0; i < N; i++)
            words[i] = *(const Word*)((const char*)from + (u64)min(first + i * APART, last) * rowBytes);
    }

    DEVICE void fetch(const Head& head, Rows rows, int skipped, int element) {
        const Matrix& m = head.matrix;
        const bool within = element < head.size;
        const i64 column = head.index * head.size + (within ? element : 0);
        widening = !within ? 0 : m.isBf16 ? 1 << 16 : 1;
        if (m.isBf16) fetchWords(m.at<unsigned short>(rows.first, column), m.stride, skipped, rows.count - 1);
        else fetchWords(m.at<u32>(rows.first, column), m.stride, skipped, rows.count - 1);
    }

    DEVICE float operator[](int i) const { return __uint_as_float(words[i] * widening); }
};

// Stage holds those rows in shared memory. Of the operands that run along the lines it has all elements,
// and of those that run across them, the element of each of the block's lines.
//
// A step waits for the one before, so it does nothing that can wait. It leaves each thread's shares of its
// RESULTS here, which are summed and written once all the rows are done.
template <int ALONG, int ACROSS, int RESULTS, int ROWS = 16>
struct alignas(16) Stage {
    struct Sources {
        Head along[ALONG], across[ACROSS];
    };

    float alongs[ALONG][ROWS][MAX_DIM];
    float shares[RESULTS][ROWS][DELTA_THREADS];
    float acrosses[ACROSS][ROWS][BLOCK_LINES];
    float decay[ROWS], strength[ROWS];

    DEVICE Line along(int source, int r) const { return Line::from<true>(alongs[source][r], MAX_DIM); }
    DEVICE float across(int source, int r) const { return acrosses[source][r][lineInBlock()]; }
    DEVICE void leave(int result, int r, float share) { shares[result][r][threadIdx.x] = share; }

    // Place is one of the block's lines in one row, for a thread to finish.
    struct Place {
        const Stage& stage;
        int r, row;

        DEVICE float across(int source) const { return stage.acrosses[source][r][threadIdx.x % BLOCK_LINES]; }
        DEVICE void write(const Head& to, float x) const { to.write(row, lineOfPlace(), x); }

        DEVICE float result(int which) const {
            const float4* shares = (const float4*)&stage.shares[which][r][threadIdx.x % BLOCK_LINES * LINE_LANES];
            const float4 a = shares[0], b = shares[1];
            return ((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w));
        }
    };

    static constexpr int PLACES = (ROWS + LINE_LANES - 1) / LINE_LANES;

    struct Incoming {
        Fetched<ROWS> along[ALONG];
        Fetched<PLACES, LINE_LANES> across[ACROSS];
        Fetched<1> step, write;

        DEVICE void fetch(const DeltaRule& p, int head, const Sources& sources, Rows rows) {
#pragma unroll
            for (int s = 0; s < ALONG; s++) along[s].fetch(sources.along[s], rows, 0, threadIdx.x);
#pragma unroll
            for (int s = 0; s < ACROSS; s++) across[s].fetch(sources.across[s], rows, rowOfPlace(0), lineOfPlace());
            step.fetch({p.step, head, 1}, rows, threadIdx.x, 0);
            write.fetch({p.write, head, 1}, rows, threadIdx.x, 0);
        }
    };

    DEVICE void fill(const DeltaRule& p, int head, const Incoming& in) {
#pragma unroll
        for (int s = 0; s < ALONG; s++)
#pragma unroll
            for (int r = 0; r < ROWS; r++) alongs[s][r][threadIdx.x] = in.along[s][r];
#pragma unroll
        for (int s = 0; s < ACROSS; s++)
#pragma unroll
            for (int i = 0; i < PLACES; i++)
                if (rowOfPlace(i) < ROWS) acrosses[s][rowOfPlace(i)][threadIdx.x % BLOCK_LINES] = in.across[s][i];
        if (threadIdx.x < ROWS) {
            const Gates gates(p, head, in.step[0], in.write[0]);
            decay[threadIdx.x] = expf(gates.logDecay);
            strength[threadIdx.x] = gates.strength;
        }
    }

    // sweep calls step(r, row) for each row of a piece, where r is its place here, and then finish(place)
    // for each of the head's lines, of which there are as many as its first source across has elements.
    template <bool BACKWARDS, class Step, class Finish>
    DEVICE void sweep(const DeltaRule& p, int head, const Sources& sources, const Piece& piece,
                      Step step, Finish finish) {
        const auto after = [&](int done) {
            const int count = min(ROWS, piece.len - done);
            return Rows{piece.first + (BACKWARDS ? piece.len - done - count : done), count};
        };
        Incoming in;
        in.fetch(p, head, sources, after(0));
        for (int done = 0; done < piece.len; done += ROWS) {
            const Rows rows = after(done);
            fill(p, head, in);
            __syncthreads();
            if (ROWS > 1 && done + ROWS < piece.len) in.fetch(p, head, sources, after(done + ROWS));
#pragma unroll 2
            for (int i = 0; i < rows.count; i++) {
                const int r = BACKWARDS ? rows.count - 1 - i : i;
                step(r, rows.first + r);
            }
            __syncthreads();  // a place sums the shares of other threads
#pragma unroll
            for (int i = 0; i < PLACES; i++) {
                const Place place = {*this, rowOfPlace(i), rows.first + rowOfPlace(i)};
                if (place.r < rows.count && lineOfPlace() < sources.across[0].size) finish(place);
            }
            if (ROWS == 1) return;  // such a stage serves only pieces of one row
            __syncthreads();        // the next rows overwrite these
        }
    }

    // forwards sweeps a prompt from zeros, and then each completion from the state that the prompt left.
    template <class Step, class Finish>
    DEVICE void forwards(const DeltaRule& p, int head, const Sources& sources, Line& state, Step step, Finish finish) {
        Line start = {};
        int next = blockIdx.x;
        do {
            const Piece piece = p.pieces[next];
            state = start;
            sweep<false>(p, head, sources, piece, step, finish);
            if (piece.position == 0) start = state;
            next = piece.next;
        } while (next != 0);
    }

    // backwards sweeps each completion from zeros, and then the prompt from the sum of what they left.
    // The steps carry a number along with their line.
    template <class Step, class Finish>
    DEVICE void backwards(const DeltaRule& p, int head, const Sources& sources, Line& state, float& carried,
                          Step step, Finish finish) {
        Line sum = {};
        float carriedSum = 0;
        for (int next = p.pieces[blockIdx.x].next;;) {
            const bool isPrompt = next == 0;
            const Piece piece = p.pieces[isPrompt ? blockIdx.x : next];
            state = isPrompt ? sum : Line{};
            carried = isPrompt ? carriedSum : 0;
            sweep<true>(p, head, sources, piece, step, finish);
            if (isPrompt) return;
            sum.update(1, state, 1);
            carriedSum += carried;
            next = piece.next;
        }
    }
};

// isCompletion reports whether the block's segment is swept by the block of its prompt.
DEVICE bool isCompletion(const DeltaRule& p) { return p.pieces[blockIdx.x].position > 0; }

DEVICE Head keyHead(const DeltaRule& p, const Matrix& m, int head) {
    return {m, head / (int)(p.heads / p.keyHeads), p.keyDim};
}
DEVICE Head valueHead(const DeltaRule& p, const Matrix& m, int head) { return {m, head, p.valueDim}; }

// Column is where the thread's column of S lies in a state, which holds each column in one piece.
struct Column {
    i64 offset;
    int length;

    DEVICE Column(const DeltaRule& p, int head)
        : offset((head * p.valueDim + ownLine()) * p.keyDim), length(ownLine() < p.valueDim ? p.keyDim : 0) {}
};
