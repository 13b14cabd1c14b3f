package grpo

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Result is a loss in a graph.
type Result struct {
	Loss     *ops.Node // a scalar
	LogProbs *ops.Node // [B,T], of the targets, 0 where masked; it has no gradient

	policy         *policy
	loss, logProbs *graph.Output
	tokens         []token
	metrics        Metrics
}

// Metrics returns those of the last run that succeeded.
func (r *Result) Metrics() Metrics { return r.metrics }

// SetConfig changes the loss between runs, to schedule Beta, the entropy bonus
// or the clip. It refuses a Config that needs another graph, and then changes nothing.
func (r *Result) SetConfig(cfg Config) error {
	if r == nil || r.policy == nil {
		return errors.New("SetConfig: the Result did not come from a loss")
	}
	return graph.Fail("SetConfig", r.policy.configure(cfg))
}

// Loss returns the policy loss of hidden [B,T,H] or [N,H], without the logits.
// In a graph that takes its gradient, the whole step is three matrix products;
// under PerSequence it is four if a sequence does not fit the workspace.
//
// It takes the options of [ops.LinearLogProb], but for WithMask: the mask is the
// batch's. A NaN or infinite input on an unmasked token is an error of the run.
func Loss(h ops.Head, hidden *ops.Node, batch Batch, cfg Config, opts ...ops.Option) (*Result, error) {
	const name = "Loss"
	options, err := head.Collect(opts, head.Common&^head.Mask|head.IgnoreIndex|head.Candidates)
	if err == nil {
		err = checkFusedBatch(hidden, batch)
	}
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	options.Mask = batch.Mask
	if batch.Mask != nil {
		options.Given |= head.Mask
	}
	plan, err := head.New(head.Spec{
		Name: name, Head: head.Params(h), Hidden: hidden, Targets: batch.Targets, Options: options, Pass: kernel.TrainPass,
	})
	if err != nil {
		return nil, err
	}
	r := &Result{loss: plan.HostOutput(plan.Dtype, nil), logProbs: plan.Output()}
	if r.policy, err = newPolicy(plan.Op, plan.Lead, batch, cfg, true); err != nil {
		return nil, graph.Fail(name, err)
	}
	plan.Settings = func() string { return r.policy.cfg.describe() }
	var spare []int32
	plan.Check = func() error {
		err := r.policy.begin(plan.Live)
		if err == nil {
			spare = r.policy.idleLast(plan.Live, spare)
		}
		return err
	}
	return r.build(plan.Op, func() error { return r.fuse(plan) }, func() error { return plan.Rescale(r.loss) })
}

func checkFusedBatch(hidden *ops.Node, batch Batch) error {
	if err := graph.CheckNode("hidden", hidden, graph.Floats); err != nil {
		return err
	}
	if batch.Targets == nil {
		return errors.New("Batch.Targets is nil")
	}
	return batch.check(hidden.Shape()[:max(hidden.Dims()-1, 0)])
}

func (r *Result) fuse(plan *head.Plan) error {
	cfg := &r.policy.cfg
	objective := head.Objective{
		Wanted: head.Wanted{Entropy: true, EntropyGrad: cfg.EntropyBonus != 0},
		Dense:  r.policy.idle <= len(plan.Live)/8,
	}
	if cfg.Ratio == PerSequence {
		objective.SequenceOf = r.policy.sequences.of
	}
	objective.Evaluate = func(rows []int32, scored []head.Scored, upstream []head.Upstream) error {
		r.tokens = slices.Grow(r.tokens[:0], len(scored))[:len(scored)]
		for i, s := range scored {
			t := &r.tokens[i]
			t.row = rows[i]
			t.logProb = s.LogProb
			t.entropy = s.Entropy
		}
		err := r.evaluate()
		for i := range r.tokens {
			upstream[i] = head.Upstream{LogProb: r.tokens[i].dLogProb, Entropy: r.tokens[i].dEntropy}
		}
		return err
	}
	return plan.Fuse(objective)
}

// LossFromLogProbs is [Loss] for log-probabilities [B,T] from any source. It
// needs no Batch.Targets, and has no entropy: neither a bonus nor a metric.
func LossFromLogProbs(logProbs *ops.Node, batch Batch, cfg Config) (*Result, error) {
	const name = "LossFromLogProbs"
	err := graph.CheckNode("logProbs", logProbs, graph.Floats)
	if err == nil {
		err = batch.check(logProbs.Shape())
	}
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	op := graph.New(name, device.Handle{}.Backend())
	in := op.Differentiable("logProbs", logProbs, graph.FullType(logProbs))
	mask := graph.HostInput[float64](op, "Batch.Mask", batch.Mask)
	r := &Result{loss: op.HostOutput(logProbs.Dtype(), nil), logProbs: op.HostOutput(logProbs.Dtype(), logProbs.Shape())}
	if r.policy, err = newPolicy(op, logProbs.Shape(), batch, cfg, false); err != nil {
		return nil, graph.Fail(name, err)
	}
	var live []int32
	forward := func() error {
		live, r.tokens = live[:0], r.tokens[:0]
		for row := range int32(in.Buffer.Len) {
			switch {
			case mask.Data != nil && math.IsNaN(mask.Data[row]):
				return r.policy.fail(row, "the mask is %v", mask.Data[row])
			case mask.Data == nil || mask.Data[row] != 0:
				live = append(live, row)
				r.tokens = append(r.tokens, token{row: row, logProb: in.Buffer.At(int(row))})
			}
		}
		if err := r.policy.begin(live); err != nil {
			return err
		}
		return r.evaluate()
	}
	return r.build(op, forward, func() error {
		clear(in.Grad.Bytes())
		for _, t := range r.tokens {
			in.Grad.Set(int(t.row), t.dLogProb*r.loss.Grad.At(0))
		}
		return nil
	})
}

// evaluate puts r.tokens through the policy.
func (r *Result) evaluate() error {
	for i := range r.tokens {
		r.logProbs.Set(int(r.tokens[i].row), r.tokens[i].logProb)
	}
	return r.policy.evaluate(r.tokens)
}

// build completes the op, whose forward function calls r.evaluate on every live row.
func (r *Result) build(op *graph.Op, forward, backward func() error) (*Result, error) {
	err := op.Build(func() error {
		r.logProbs.Clear()
		if err := forward(); err != nil {
			return err
		}
		if loss := r.policy.metrics.Loss; !(math.Abs(loss) <= mostLoss) {
			return fmt.Errorf("the loss is %v, beyond the limit of %v", loss, mostLoss)
		}
		r.metrics = r.policy.metrics
		r.loss.Set(0, r.metrics.Loss)
		return nil
	}, backward)
	if err != nil {
		return nil, err
	}
	r.Loss, r.LogProbs = r.loss.Node, r.logProbs.Node
	return r, nil
}
