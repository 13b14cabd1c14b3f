// The gated delta rule. The grid has a block for each piece, value head and few columns of S.
#include "delta.cuh"

// advance takes a column of S through positions. sweep is called with its sources, its step and its finish.
template <class ForwardStage, class Sweep>
DEVICE void advance(const DeltaRule& p, ForwardStage& stage, Line& state, Sweep sweep) {
    enum { K, Q };
    enum { V };
    enum { OUT };
    const int head = blockIdx.y;
    const typename ForwardStage::Sources sources = {{keyHead(p, p.k, head), keyHead(p, p.q, head)}, {valueHead(p, p.v, head)}};
    const auto step = [&](int r, int) {
        const Line k = stage.along(K, r);
        const float error = fmaf(-stage.decay[r], state.dot(k), stage.across(V, r));
        state.update(stage.decay[r], k, __fmul_rn(stage.strength[r], error));
        stage.leave(OUT, r, state.share(stage.along(Q, r)));
    };
    sweep(sources, step, [&](const auto& place) { place.write(valueHead(p, p.out, head), place.result(OUT)); });
}

KERNEL __launch_bounds__(DELTA_THREADS) advanceSegments(const DeltaRule p) {
    __shared__ Stage<2, 1, 1> stage;
    if (isCompletion(p)) return;
    Line state;
    advance(p, stage, state, [&](const auto& sources, auto step, auto finish) {
        stage.forwards(p, blockIdx.y, sources, state, step, finish);
    });
}

template <int ROWS>
DEVICE void advanceSpan(const DeltaRule& p) {
    __shared__ Stage<2, 1, 1, ROWS> stage;
    allowNext();
    const Piece piece = p.pieces[blockIdx.x];
    const Column column(p, blockIdx.y);
    float* kept = p.states.at<float>(piece.before, column.offset);
    Line state = Line::from(kept, piece.position > 0 ? column.length : 0);  // no other kernel of the pass writes it
    awaitPrevious();
    advance(p, stage, state, [&](const auto& sources, auto step, auto finish) {
        stage.template sweep<false>(p, blockIdx.y, sources, piece, step, finish);
    });
    if (piece.before != SPARE_ROW) state.save(kept, column.length);
}

KERNEL __launch_bounds__(DELTA_THREADS) advanceSpans(const DeltaRule p) { advanceSpan<16>(p); }

// Decoding is bound by moving the states, so many blocks must fit on a multiprocessor.
KERNEL __launch_bounds__(DELTA_THREADS, 8) advanceSingleRows(const DeltaRule p) { advanceSpan<1>(p); }
