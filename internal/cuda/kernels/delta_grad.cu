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
DEVICE float* anchorOf(const DeltaRuleGrad& p, int row, const Column& column) { return p.anchors.at<float>(row / ANCHOR_ROWS, column.offset); }

// recall is sweep 1.
KERNEL __launch_bounds__(DELTA_THREADS) recall(const DeltaRuleGrad p) {
    enum { K, Q };
    enum { V };
    __shared__ Stage<2, 1> stage;
    const DeltaRule& f = p.forward;
    if (isCompletion(f)) return;
    const int head = blockIdx.y;
    const Column column(f, head);
    Line state;
    stage.forwards(f, head, {{keyHead(f, f.k, head), keyHead(f, f.q, head)}, {valueHead(f, f.v, head)}}, state, [&](int r, int row) {
        const Line k = stage.along(K, r);
        const float predicted = stage.decay[r] * state.dot(k);
        const float read = stage.decay[r] * state.dot(stage.along(Q, r));
        state.update(stage.decay[r], k, stage.strength[r] * (stage.across(V, r) - predicted));
        if (isAnchor(row)) state.save(anchorOf(p, row, column), column.length);
        if (!speaksFor(f.valueDim)) return;
        valueHead(f, p.errors, head).write(row, ownLine(), predicted);
        valueHead(f, p.shares, head).write(row, ownLine(), read);
    });
}

// valueGrad is sweep 2.
KERNEL __launch_bounds__(DELTA_THREADS) valueGrad(const DeltaRuleGrad p) {
    enum { K, Q };
    enum { V, D_OUT, PREDICTED, READ };
    __shared__ Stage<2, 4> stage;
    const DeltaRule& f = p.forward;
    if (isCompletion(f)) return;
    const int head = blockIdx.y;
    const Column column(f, head);
    const Head errors = valueHead(f, p.errors, head), shares = valueHead(f, p.shares, head);
    const Stage<2, 4>::Sources sources = {
        {keyHead(f, f.k, head), keyHead(f, f.q, head)},
        {valueHead(f, f.v, head), valueHead(f, p.dOut, head), errors, shares},
    };
    Line grad;
    float share;
    stage.backwards(f, head, sources, grad, share, [&](int r, int row) {
        if (isAnchor(row)) share = grad.dot(Line::from(anchorOf(p, row, column), column.length));
        const Line k = stage.along(K, r);
        const float dOut = stage.across(D_OUT, r), predicted = stage.across(PREDICTED, r);
        const float error = stage.across(V, r) - predicted;
        const float later = grad.dot(k);
        grad.update(1, stage.along(Q, r), dOut);
        const float pull = grad.dot(k);
        const float dv = stage.strength[r] * pull;
        grad.update(stage.decay[r], k, -stage.decay[r] * dv);
        share += stage.across(READ, r) * dOut - predicted * dv - later * stage.strength[r] * error;
        if (!speaksFor(f.valueDim)) return;
        valueHead(f, p.dv, head).write(row, ownLine(), dv);
        valueHead(f, p.pulls, head).write(row, ownLine(), pull);
        errors.write(row, ownLine(), error);
        shares.write(row, ownLine(), share);
    });
}

// keyGrad is sweeps 3 and 4, for each value head of a key head in turn. Its lines are rows of S.
KERNEL __launch_bounds__(DELTA_THREADS) keyGrad(const DeltaRuleGrad p) {
    enum { ERROR, PULL, D_OUT };
    enum { K, Q };
    __shared__ Stage<3, 2> stage;
    const DeltaRule& f = p.forward;
    if (isCompletion(f)) return;
    const int group = f.heads / f.keyHeads, firstHead = blockIdx.y * group;

    // One thread alone adds to an element, so the order is fixed. An atomic spares it the wait for a load.
    const auto add = [&](const Matrix& to, int row, float x, bool first) {
        if (!speaksFor(f.keyDim)) return;
        float* element = to.at<float>(row, blockIdx.y * f.keyDim + ownLine());
        if (first) *element = x;
        else atomicAdd(element, x);
    };
    for (int head = firstHead; head < firstHead + group; head++) {
        const Stage<3, 2>::Sources sources = {
            {valueHead(f, p.errors, head), valueHead(f, p.pulls, head), valueHead(f, p.dOut, head)},
            {keyHead(f, f.k, head), keyHead(f, f.q, head)},
        };
        Line line;
        stage.forwards(f, head, sources, line, [&](int r, int row) {
            add(p.dk, row, -stage.decay[r] * stage.strength[r] * line.dot(stage.along(PULL, r)), head == firstHead);
            line.update(stage.decay[r], stage.along(ERROR, r), stage.strength[r] * stage.across(K, r));
            add(p.dq, row, line.dot(stage.along(D_OUT, r)), head == firstHead);
        });
        float unused;
        stage.backwards(f, head, sources, line, unused, [&](int r, int row) {
            line.update(1, stage.along(D_OUT, r), stage.across(Q, r));
            add(p.dk, row, stage.strength[r] * line.dot(stage.along(ERROR, r)), false);
            line.update(stage.decay[r], stage.along(PULL, r), -stage.decay[r] * stage.strength[r] * stage.across(K, r));
        });
    }
}

// gateGrad has a warp for each row and head.
KERNEL gateGrad(const DeltaRuleGrad p) {
    const DeltaRule& f = p.forward;
    const i64 row = globalThread() / 32 / f.heads;
    const int head = globalThread() / 32 % f.heads, element = threadIdx.x % 32 * 4;
    if (row >= p.rows) return;
    const auto errors = valueHead(f, p.errors, head).read(row, element, true);
    const auto shares = valueHead(f, p.shares, head).read(row, element, true);
    const auto pulls = valueHead(f, p.pulls, head).read(row, element, true);
    float dLogDecay = 0, dStrength = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        dLogDecay += shares[i];
        dStrength += pulls[i] * errors[i];
    }
    dLogDecay = sumLanes(dLogDecay);
    dStrength = sumLanes(dStrength);
    if (element != 0) return;
    const Gates gates(f, row, head);
    *p.dStep.at<float>(row, head) = dLogDecay * gates.slope;
    *p.dRate.at<float>(row, head) = dLogDecay * gates.logDecay;
    *p.dWrite.at<float>(row, head) = dStrength * gates.strength * (1 - gates.strength);
}
