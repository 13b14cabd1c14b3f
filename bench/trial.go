package main

import (
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// trial is the graph of one row.
type trial struct {
	*workload
	row
	n int // rows in the graph

	g  *gorgonia.ExprGraph
	vm gorgonia.VM

	// Results. Those that the kind lacks are nil.
	logProbs, entropy, ids, values, rank, cost *ops.Node
	dHidden, dWeight                           *ops.Node
	loss                                       *grpo.Result
}

// penalised is an objective as a user would write one. In place of a clip, it pulls
// the ratio back with a quadratic penalty.
type penalised struct{}

const penalty = 2.5

func (penalised) Term(t grpo.Token) grpo.Term {
	r := t.Ratio
	weight := penalty * math.Abs(t.Advantage)
	return grpo.Term{
		Loss:      weight*(r-1)*(r-1) - t.Advantage*r,
		DLogRatio: (2*weight*(r-1) - t.Advantage) * r,
	}
}

func (w *workload) newTrial(r row) *trial {
	return &trial{workload: w, row: r, n: r.size(w.shape), g: gorgonia.NewGraph()}
}

func (w *workload) build(r row) (*trial, error) {
	t := w.newTrial(r)
	x, err := w.on.Upload(dense(cycle(w.x, t.n*w.H), t.n, w.H))
	if err != nil {
		return nil, err
	}
	head := ops.Head{Weight: t.input("weight", w.weight), Frozen: r.frozen}
	hidden := t.input("hidden", x)
	opts := []ops.Option{ops.WithDevice(w.on)}
	if r.workspace > 0 {
		opts = append(opts, ops.WithWorkspace(r.workspace))
	}
	if err := t.addOp(head, hidden, opts); err != nil {
		return nil, err
	}
	return t, t.compile(hidden, head.Weight)
}

func (t *trial) input(name string, value tensor.Tensor) *ops.Node {
	return gorgonia.NewTensor(t.g, value.Dtype(), value.Dims(),
		gorgonia.WithName(name), gorgonia.WithShape(value.Shape()...), gorgonia.WithValue(value))
}

func perRow[E float32 | int | bool](t *trial, name string, values []E) *ops.Node {
	return t.input(name, dense(cycle(values, t.n), t.n))
}

func (t *trial) lossInputs(targets *ops.Node) grpo.Batch {
	b := t.batch(t.row)
	return grpo.Batch{
		Targets: targets, Mask: perRow(t, "mask", b.mask),
		Advantages: perRow(t, "advantages", b.advantages), OldLogProbs: perRow(t, "old", t.old),
	}
}

func (t *trial) addOp(head ops.Head, hidden *ops.Node, opts []ops.Option) (err error) {
	targets := func() *ops.Node { return perRow(t, "targets", t.targets) }
	switch t.kind {
	case noGrad:
		t.logProbs, err = ops.LinearLogProbNoGrad(head, hidden, targets(), opts...)
	case withEntropy:
		stats, err := ops.LinearStats(head, hidden, targets(), opts...)
		t.logProbs, t.entropy = stats.LogProb, stats.Entropy
		return err
	case candidates:
		ids := dense(t.candidates[:candidateCount], candidateCount)
		t.values, err = ops.CandidateLogits(head, hidden, t.input("ids", ids), append(opts, ops.WithDeviceResult())...)
	case rowCandidates:
		ids := dense(t.candidates, t.n, candidateCount)
		t.values, err = ops.CandidateLogits(head, hidden, t.input("ids", ids), append(opts, ops.WithDeviceResult())...)
	case grpoStep:
		t.loss, err = grpo.Loss(head, hidden, t.lossInputs(targets()), grpo.Default(), opts...)
	case userStep:
		t.loss, err = grpo.Loss(head, hidden, t.lossInputs(targets()), grpo.Config{Objective: penalised{}}, opts...)
	case cispoStep:
		t.loss, err = cispo.Loss(head, hidden, t.lossInputs(targets()), cispo.Default(), opts...)
	case crossEntropy:
		t.cost, err = ops.CrossEntropy(head, hidden, targets(), opts...)
	case anyUpstream:
		if t.logProbs, err = ops.LinearLogProb(head, hidden, targets(), opts...); err == nil {
			t.cost, err = weightedSum(t.logProbs, perRow(t, "upstream", t.dense.advantages))
		}
	case distill:
		err = t.addDistill(head, hidden, opts)
	case sample, sampleTopK, sampleTopP:
		filters := map[kind][]ops.Option{sampleTopK: {ops.WithTopK(topK)}, sampleTopP: {ops.WithTopP(topP)}}
		opts = append(opts, filters[t.kind]...)
		drawn, err := ops.Sample(head, hidden, perRow(t, "seeds", t.targets), opts...)
		t.ids, t.values = drawn.IDs, drawn.LogProb
		return err
	case topAndRank:
		top, err := ops.TopLogProbs(head, hidden, targets(), topCount, opts...)
		t.logProbs, t.rank, t.ids, t.values = top.LogProb, top.Rank, top.IDs, top.LogProbs
		return err
	default:
		err = fmt.Errorf("no op computes %q", t.kind)
	}
	return err
}

func weightedSum(x, weights *ops.Node) (*ops.Node, error) {
	terms, err := gorgonia.HadamardProd(x, weights)
	if err != nil {
		return nil, err
	}
	return gorgonia.Sum(terms)
}

// compile differentiates the cost, if there is one, and makes the machine.
func (t *trial) compile(hidden, weight *ops.Node) error {
	if t.loss != nil {
		t.cost = t.loss.Loss
		t.logProbs = t.loss.LogProbs
	}
	if t.cost != nil {
		wrt := gorgonia.Nodes{hidden}
		if !t.frozen {
			wrt = append(wrt, weight)
		}
		grads, err := gorgonia.Grad(t.cost, wrt...)
		if err != nil {
			return err
		}
		t.dHidden = grads[0]
		if !t.frozen {
			t.dWeight = grads[1]
		}
	}
	t.vm = gorgonia.NewTapeMachine(t.g)
	return ops.Check(t.g)
}

func (t *trial) run() error {
	if err := ops.Run(t.vm); err != nil {
		return err
	}
	return t.on.Sync()
}

// ours returns the contender of a row.
func (w *workload) ours(r row) (*contender, error) {
	t, err := w.build(r)
	if err != nil {
		return nil, err
	}
	return timed(t.run, func() (findings, error) {
		// The device's figures are those of its last op, which may have been another's.
		if err := t.run(); err != nil {
			return findings{}, err
		}
		stats := w.on.Stats()
		found, err := t.verify()
		found.Kernel = stats.Kernel
		found.Workspace = &stats.Workspace
		return found, err
	})
}
