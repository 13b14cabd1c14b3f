// The gated delta rule. The grid has a block for each piece, value head and few columns of S.
#include "delta.cuh"

// Advance takes a column of S through positions: it has the sources, the step and the finish of a sweep.
template <int ROWS>
struct Advance {
    using OwnStage = Stage<2, 1, 1, ROWS>;
    enum { K, Q };
    enum { V };
    enum { OUT };

    static DEVICE typename OwnStage::Sources sources(const DeltaRule& p) {
        return {{keyHead(p, p.k, blockIdx.y), keyHead(p, p.q, blockIdx.y)}, {valueHead(p, p.v, blockIdx.y)}};
    }

    struct Step {
        OwnStage& stage;
        Line& state;

        DEVICE void operator()(int r, int) const {
            const Line k = stage.along(K, r);
            const float error = fmaf(-stage.decay[r], state.dot(k), stage.across(V, r));
            state.update(stage.decay[r], k, __fmul_rn(stage.strength[r], error));
            stage.leave(OUT, r, state.share(stage.along(Q, r)));
        }
    };

    struct Finish {
        const DeltaRule& p;

        DEVICE void operator()(const typename OwnStage::Place& place) const {
            place.write(valueHead(p, p.out, blockIdx.y), place.result(OUT));
        }
    };
};

KERNEL __launch_bounds__(DELTA_THREADS) advanceSegments(const DeltaRule p) {
    using A = Advance<16>;
    __shared__ A::OwnStage stage;
    if (isCompletion(p)) return;
    Line state;
    stage.forwards(p, blockIdx.y, A::sources(p), state, A::Step{stage, state}, A::Finish{p});
}

template <int ROWS>
DEVICE void advanceSpan(const DeltaRule& p) {
    using A = Advance<ROWS>;
    __shared__ typename A::OwnStage stage;
    allowNext();
    const Piece piece = p.pieces[blockIdx.x];
    const Column column(p, blockIdx.y);
    float* kept = p.states.at<float>(piece.before, column.offset);
    Line state = Line::from(kept, piece.position > 0 ? column.length : 0);  // no other kernel of the pass writes it
    awaitPrevious();
    const typename A::Step step = {stage, state};
    stage.template sweep<false>(p, blockIdx.y, A::sources(p), piece, step, typename A::Finish{p});
    if (piece.before != SPARE_ROW) state.save(kept, column.length);
}

KERNEL __launch_bounds__(DELTA_THREADS) advanceSpans(const DeltaRule p) { advanceSpan<16>(p); }

// Decoding is bound by moving the states, so many blocks must fit on a multiprocessor.
KERNEL __launch_bounds__(DELTA_THREADS, 8) advanceSingleRows(const DeltaRule p) { advanceSpan<1>(p); }
