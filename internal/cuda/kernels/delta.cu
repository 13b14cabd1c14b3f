// The gated delta rule. The grid has a block for each piece, value head and few columns of S.
#include "delta.cuh"

// Advance takes a column of S through one position.
template <class ForwardStage>
struct Advance {
    enum { K, Q };
    enum { V };

    const DeltaRule& p;
    const ForwardStage& stage;
    Line& state;

    DEVICE typename ForwardStage::Sources sources() const {
        return {{keyHead(p, p.k, blockIdx.y), keyHead(p, p.q, blockIdx.y)}, {valueHead(p, p.v, blockIdx.y)}};
    }

    DEVICE void operator()(int r, int row) const {
        const Line k = stage.along(K, r);
        const float error = fmaf(-stage.decay[r], state.dot(k), stage.across(V, r));
        state.update(stage.decay[r], k, __fmul_rn(stage.strength[r], error));
        const float out = state.dot(stage.along(Q, r));
        if (speaksFor(p.valueDim)) valueHead(p, p.out, blockIdx.y).write(row, ownLine(), out);
    }
};

KERNEL __launch_bounds__(DELTA_THREADS) advanceSegments(const DeltaRule p) {
    __shared__ Stage<2, 1> stage;
    if (isCompletion(p)) return;
    Line state;
    const Advance<Stage<2, 1>> advance = {p, stage, state};
    stage.forwards(p, blockIdx.y, advance.sources(), state, advance);
}

template <class ForwardStage>
DEVICE void advanceSpan(const DeltaRule& p) {
    __shared__ ForwardStage stage;
    allowNext();
    const Piece piece = p.pieces[blockIdx.x];
    const Column column(p, blockIdx.y);
    float* kept = p.states.at<float>(piece.before, column.offset);
    Line state = Line::from(kept, piece.position > 0 ? column.length : 0);  // no other kernel of the pass writes it
    awaitPrevious();
    const Advance<ForwardStage> advance = {p, stage, state};
    stage.template sweep<false>(p, blockIdx.y, advance.sources(), piece, advance);
    if (piece.before != SPARE_ROW) state.save(kept, column.length);
}

KERNEL __launch_bounds__(DELTA_THREADS) advanceSpans(const DeltaRule p) { advanceSpan<Stage<2, 1>>(p); }

// Decoding is bound by moving the states, so many blocks must fit on a multiprocessor.
KERNEL __launch_bounds__(DELTA_THREADS, 8) advanceShortSpans(const DeltaRule p) { advanceSpan<Stage<2, 1, 4>>(p); }
