// The causal convolution of kernel.ConvolutionJob. A thread takes a few columns down a slice of rows,
// with the rows that it sees in registers. Its arrays are indexed by the lag: 0 is the current row.
#include "sequences.cuh"

constexpr int MAX_TAPS = 4;
constexpr int COLUMNS = 4;

struct Convolution {
    Matrix y, x, states;
    const float* weight;
    const Piece* pieces;
    const Slice* slices;
    i64 sliceCount, width, taps;
};

struct Window {
    float at[MAX_TAPS][COLUMNS];

    DEVICE void add(int lag, const Values<COLUMNS>& row) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) at[lag][i] += row[i];
    }

    // slide leaves zeros at lag 0.
    DEVICE void slide() {
#pragma unroll
        for (int lag = MAX_TAPS - 1; lag >= 0; lag--)
#pragma unroll
            for (int i = 0; i < COLUMNS; i++) at[lag][i] = lag > 0 ? at[lag - 1][i] : 0;
    }
};

// Columns is a thread's part of a job.
struct Columns {
    const Convolution& p;
    const Cell<COLUMNS> cell;
    Window weights = {};

    DEVICE explicit Columns(const Convolution& p) : p(p), cell(p.width) {
#pragma unroll
        for (int lag = 0; lag < MAX_TAPS; lag++)
#pragma unroll
            for (int i = 0; i < COLUMNS; i++)
                if (has(lag, i)) weights.at[lag][i] = p.weight[weightIndex(lag, i)];
    }

    DEVICE bool has(int lag, int i) const { return lag < p.taps && i < cell.count; }
    DEVICE i64 weightIndex(int lag, int i) const { return (cell.column + i + 1) * p.taps - 1 - lag; }
    DEVICE Values<COLUMNS> read(const Matrix& m, i64 row) const {
        return m.read<COLUMNS>(row, cell.column, cell.count);
    }

    // A state holds the latest row first.
    DEVICE i64 stateColumn(int t) const { return (-1 - t) * p.width + cell.column; }

    // input returns row t of a piece. A negative t is one of the rows before it.
    DEVICE Values<COLUMNS> input(const Piece& piece, int t) const {
        if (t >= 0) return read(p.x, piece.first + t);
        if (t < -piece.position) return {};
        if (p.states.start) return p.states.read<COLUMNS>(piece.before, stateColumn(t), cell.count);
        return read(p.x, piece.before + t);
    }

    DEVICE void writeWeighted(const Matrix& to, i64 row, const Window& window) const {
        float sums[COLUMNS] = {};
#pragma unroll
        for (int lag = 0; lag < MAX_TAPS; lag++)
#pragma unroll
            for (int i = 0; i < COLUMNS; i++)
                if (lag < p.taps) sums[i] = fmaf(weights.at[lag][i], window.at[lag][i], sums[i]);
        to.write(row, cell.column, sums, cell.count);
    }

    // keepState is for the threads of a piece's first slice, since no others read its state.
    DEVICE void keepState(const Piece& piece) const {
        Window latest = {};
#pragma unroll
        for (int lag = 1; lag < MAX_TAPS; lag++)
            if (lag < p.taps) latest.add(lag, input(piece, piece.len - lag));
#pragma unroll
        for (int lag = 1; lag < MAX_TAPS; lag++)
            if (lag < p.taps) p.states.write(piece.before, stateColumn(-lag), latest.at[lag], cell.count);
    }
};

KERNEL convolve(const Convolution p) {
    allowNext();
    const Columns own(p);
    const Slice slice = own.cell.row < p.sliceCount ? p.slices[own.cell.row] : Slice{};
    const Piece piece = p.pieces[slice.piece];
    awaitPrevious();
    if (own.cell.row >= p.sliceCount) return;

    Window xs = {};
#pragma unroll
    for (int lag = 1; lag < MAX_TAPS; lag++)
        if (lag < p.taps) xs.add(lag, own.input(piece, slice.start - lag));
    for (int t = slice.start; t < slice.end; t++) {
        xs.add(0, own.read(p.x, piece.first + t));
        own.writeWeighted(p.y, piece.first + t, xs);
        xs.slide();
    }
    if (p.states.start && slice.start == 0 && piece.before != SPARE_ROW) own.keepState(piece);
}

struct ConvolutionGrad {
    Convolution forward;
    Matrix dx, dy;
    float* partial;  // a row of dWeight for each group, or null
    i64 groups;      // of threads, which take the slices in turn
};

// addLater adds to a window the gradient of row t of a piece. Beyond its end, that is the sum over its continuations.
DEVICE void addLater(Window& dys, int lag, const ConvolutionGrad& p, const Columns& own, const Piece& piece, int t) {
    if (t < piece.len) return dys.add(lag, own.read(p.dy, piece.first + t));
    for (int next = piece.position == 0 ? piece.next : 0; next != 0;) {
        const Piece later = p.forward.pieces[next];
        if (t - piece.len < later.len) dys.add(lag, own.read(p.dy, later.first + t - piece.len));
        next = later.next;
    }
}

// convolveGrad walks upwards, so here a lag counts the rows after the current one.
KERNEL convolveGrad(const ConvolutionGrad p) {
    const Convolution& f = p.forward;
    const Columns own(f);
    if (own.cell.row >= p.groups) return;
    Window dWeights = {};
    for (i64 s = own.cell.row; s < f.sliceCount; s += p.groups) {
        const Slice slice = f.slices[s];
        const Piece piece = f.pieces[slice.piece];
        Window dys = {};
#pragma unroll
        for (int lag = 1; lag < MAX_TAPS; lag++)
            if (lag < f.taps) addLater(dys, lag, p, own, piece, slice.end - 1 + lag);
        for (int row = piece.first + slice.end - 1; row >= piece.first + slice.start; row--) {
            const auto xs = own.read(f.x, row);
            dys.add(0, own.read(p.dy, row));
            own.writeWeighted(p.dx, row, dys);
#pragma unroll
            for (int lag = 0; lag < MAX_TAPS; lag++)
#pragma unroll
                for (int i = 0; i < COLUMNS; i++) dWeights.at[lag][i] += xs[i] * dys.at[lag][i];
            dys.slide();
        }
    }
#pragma unroll
    for (int lag = 0; lag < MAX_TAPS; lag++)
#pragma unroll
        for (int i = 0; i < COLUMNS; i++)
            if (p.partial && own.has(lag, i))
                p.partial[own.cell.row * f.width * f.taps + own.weightIndex(lag, i)] = dWeights.at[lag][i];
}
