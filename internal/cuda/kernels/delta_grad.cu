// The backward pass of the gated delta rule, in the sweeps and the letters of kernel.DeltaRuleGradJob.
#include "delta.cuh"

constexpr int ANCHOR_ROWS = 128;

struct DeltaRuleGrad {
    DeltaRule forward;
    Matrix dOut, dv, dq, dk, dStep, dWrite, dRate;

    // These are shaped like v. Sweep 1 leaves p and r in the first two. Sweep 2 replaces them by e and by each
    // column's share of the gradient of g, and leaves u in the third.
    Matrix errors, shares, pulls;
    Matrix anchors;  // a state for every ANCHOR_ROWS rows
    i64 rows;
};

DEVICE bool isAnchor(int row) { return (row + 1) % ANCHOR_ROWS == 0; }
DEVICE float* anchorOf(const DeltaRuleGrad& p, int row, const Column& column) {
    return p.anchors.at<float>(row / ANCHOR_ROWS, column.offset);
}

// recall is sweep 1.
KERNEL __launch_bounds__(DELTA_THREADS) recall(const DeltaRuleGrad p) {
    enum { K, Q };
    enum { V };
    enum { PREDICTED, READ };
    using OwnStage = Stage<2, 1, 2>;
    __shared__ OwnStage stage;
    const DeltaRule& f = p.forward;
    if (isCompletion(f)) return;
    const int head = blockIdx.y;
    const Column column(f, head);
    Line state;
    const auto step = [&](int r, int row) {
        const Line k = stage.along(K, r);
        const float predicted = stage.decay[r] * state.share(k);
        stage.leave(PREDICTED, r, predicted);
        stage.leave(READ, r, stage.decay[r] * state.share(stage.along(Q, r)));
        state.update(stage.decay[r], k, stage.strength[r] * (stage.across(V, r) - sumLanes(predicted, 1, LINE_LANES)));
        if (isAnchor(row)) state.save(anchorOf(p, row, column), column.length);
    };
    const auto finish = [&](const OwnStage::Place& place) {
        place.write(valueHead(f, p.errors, head), place.result(PREDICTED));
        place.write(valueHead(f, p.shares, head), place.result(READ));
    };
    const OwnStage::Sources sources = {{keyHead(f, f.k, head), keyHead(f, f.q, head)}, {valueHead(f, f.v, head)}};
    stage.forwards(f, head, sources, state, step, finish);
}

// valueGrad is sweep 2.
KERNEL __launch_bounds__(DELTA_THREADS) valueGrad(const DeltaRuleGrad p) {
    enum { K, Q };
    enum { V, D_OUT, PREDICTED, READ };
    enum { PULL, D_LOG_DECAY };
    using OwnStage = Stage<2, 4, 2>;
    __shared__ OwnStage stage;
    const DeltaRule& f = p.forward;
    if (isCompletion(f)) return;
    const int head = blockIdx.y;
    const Column column(f, head);
    const Head errors = valueHead(f, p.errors, head), shares = valueHead(f, p.shares, head);
    const OwnStage::Sources sources = {
        {keyHead(f, f.k, head), keyHead(f, f.q, head)},
        {valueHead(f, f.v, head), valueHead(f, p.dOut, head), errors, shares},
    };
    Line grad;
    float dLogDecay;  // this thread's share
    const auto step = [&](int r, int row) {
        if (isAnchor(row)) dLogDecay = grad.share(Line::from(anchorOf(p, row, column), column.length));
        const Line k = stage.along(K, r);
        const float dOut = stage.across(D_OUT, r), predicted = stage.across(PREDICTED, r);
        const float later = grad.share(k);
        grad.update(1, stage.along(Q, r), dOut);
        const float pull = grad.share(k);
        grad.update(stage.decay[r], k, -stage.decay[r] * stage.strength[r] * sumLanes(pull, 1, LINE_LANES));
        const float taken = stage.strength[r] * (predicted * pull + (stage.across(V, r) - predicted) * later);
        dLogDecay += stage.across(READ, r) * dOut / LINE_LANES - taken;
        if (stage.decay[r] == 0) dLogDecay = 0;  // what is left is rounding, which so large a g would magnify
        stage.leave(PULL, r, pull);
        stage.leave(D_LOG_DECAY, r, dLogDecay);
    };
    stage.backwards(f, head, sources, grad, dLogDecay, step, [&](const OwnStage::Place& place) {
        const float pull = place.result(PULL);
        place.write(valueHead(f, p.dv, head), stage.strength[place.r] * pull);
        place.write(valueHead(f, p.pulls, head), pull);
        place.write(errors, place.across(V) - place.across(PREDICTED));
        place.write(shares, place.result(D_LOG_DECAY));
    });
}

// keyGrad is sweeps 3 and 4, for each value head of a key head in turn. Its lines are rows of S.
KERNEL __launch_bounds__(DELTA_THREADS) keyGrad(const DeltaRuleGrad p) {
    enum { ERROR, PULL, D_OUT };
    enum { K, Q };
    enum { D_K, D_Q };
    using OwnStage = Stage<3, 2, 2>;
    __shared__ OwnStage stage;
    const DeltaRule& f = p.forward;
    if (isCompletion(f)) return;
    const int group = f.heads / f.keyHeads, firstHead = blockIdx.y * group;
    Line line;
    const auto stepForwards = [&](int r, int) {
        stage.leave(D_K, r, -stage.decay[r] * stage.strength[r] * line.share(stage.along(PULL, r)));
        line.update(stage.decay[r], stage.along(ERROR, r), stage.strength[r] * stage.across(K, r));
        stage.leave(D_Q, r, line.share(stage.along(D_OUT, r)));
    };
    const auto stepBackwards = [&](int r, int) {
        line.update(1, stage.along(D_OUT, r), stage.across(Q, r));
        stage.leave(D_K, r, stage.strength[r] * line.share(stage.along(ERROR, r)));
        line.update(stage.decay[r], stage.along(PULL, r), -stage.decay[r] * stage.strength[r] * stage.across(K, r));
    };

    // Barriers lie between the additions to an element, so their order is fixed. An atomic spares the wait for a load.
    const auto add = [&](const Matrix& to, const OwnStage::Place& place, int result, bool first) {
        float* element = to.at<float>(place.row, blockIdx.y * f.keyDim + lineOfPlace());
        if (first) *element = place.result(result);
        else atomicAdd(element, place.result(result));
    };
    for (int head = firstHead; head < firstHead + group; head++) {
        const OwnStage::Sources sources = {
            {valueHead(f, p.errors, head), valueHead(f, p.pulls, head), valueHead(f, p.dOut, head)},
            {keyHead(f, f.k, head), keyHead(f, f.q, head)},
        };
        stage.forwards(f, head, sources, line, stepForwards, [&](const OwnStage::Place& place) {
            add(p.dk, place, D_K, head == firstHead);
            add(p.dq, place, D_Q, head == firstHead);
        });
        float unused;
        stage.backwards(f, head, sources, line, unused, stepBackwards, [&](const OwnStage::Place& place) {
            add(p.dk, place, D_K, false);
        });
    }
}

// gateGrad has a warp for each row and head.
KERNEL gateGrad(const DeltaRuleGrad p) {
    const DeltaRule& f = p.forward;
    const i64 row = globalThread() / 32 / f.heads;
    const int head = globalThread() / 32 % f.heads, element = threadIdx.x % 32 * 4;
    if (row >= p.rows) return;
    const auto read = [&](const Matrix& m) {
        return m.read<4>(row, head * f.valueDim + element, f.valueDim - element);
    };
    const auto errors = read(p.errors), shares = read(p.shares), pulls = read(p.pulls);
    float dLogDecay = 0, dStrength = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        dLogDecay += shares[i];
        dStrength += pulls[i] * errors[i];
    }
    dLogDecay = sumLanes(dLogDecay);
    dStrength = sumLanes(dStrength);
    if (element != 0) return;
    const Gates gates(f, head, f.step.read<4>(row, head, 1)[0], f.write.read<4>(row, head, 1)[0]);
    *p.dStep.at<float>(row, head) = dLogDecay * gates.slope;
    *p.dRate.at<float>(row, head) = dLogDecay * gates.logDecay;
    *p.dWrite.at<float>(row, head) = dStrength * gates.strength * (1 - gates.strength);
}
