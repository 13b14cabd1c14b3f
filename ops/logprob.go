package ops

import (
	"errors"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
)

// scoring is what the ops that score targets honour.
const scoring = head.Common | head.IgnoreIndex | head.Candidates

var errNoTargets = errors.New("targets is nil")

// planScoring starts an op that needs targets.
func planScoring(spec head.Spec, opts []Option, honoured head.Kind) (*head.Plan, error) {
	if spec.Targets == nil {
		return nil, graph.Fail(spec.Name, errNoTargets)
	}
	return plan(spec, opts, honoured)
}

// LinearLogProb returns the log-probability of each row's target. hidden is
// [...,H]; targets and the result are [...].
//
// Its backward pass computes the logits again, so a step takes four matrix
// products. [CrossEntropy] and the losses of grpo and cispo take three.
func LinearLogProb(h Head, hidden, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{Name: "LinearLogProb", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.TrainPass}
	return logProb(planScoring(spec, opts, scoring))
}

// LogProbFromLogits is [LinearLogProb] for logits [...,V] that exist already.
func LogProbFromLogits(logits, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{Name: "LogProbFromLogits", Identity: true, Hidden: logits, Targets: targets, Pass: kernel.TrainPass}
	return logProb(planScoring(spec, opts, scoring&^(head.Candidates|head.Sharded)))
}

func logProb(p *head.Plan, err error) (*Node, error) {
	if err != nil {
		return nil, err
	}
	out := p.Output()
	return built(out, p.Build(
		func() error { return scoreTargets(p, out) },
		func() error {
			return p.Backward(func(_ int, row int32) head.Upstream {
				return head.Upstream{LogProb: out.Grad.At(int(row))}
			})
		}))
}

func scoreTargets(p *head.Plan, out *graph.Output) error {
	scored, err := p.Score(false)
	if err != nil {
		return err
	}
	out.Clear()
	for i, s := range scored {
		out.Set(int(p.Live[i]), s.LogProb)
	}
	return nil
}

// LinearLogProbNoGrad is [LinearLogProb] as a stop-gradient, for old and
// reference policies. It may sit in a training graph, and keeps nothing for a
// backward pass. A gradient whose only path runs through it is an error.
//
// It also takes [WithTopK] and [WithTopP]; a target that they drop gets −Inf.
func LinearLogProbNoGrad(h Head, hidden, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{Name: "LinearLogProbNoGrad", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.ScorePass}
	p, err := planScoring(spec, opts, scoring|head.Filters)
	if err != nil {
		return nil, err
	}
	out := p.Output()
	return built(out, p.Build(func() error {
		if !p.Has(head.Filters) {
			return scoreTargets(p, out)
		}
		job, err := p.Select(head.Query{})
		if err != nil {
			return err
		}
		out.Clear()
		for i, s := range job.Selections {
			out.Set(int(p.Live[i]), s.LogProb(s.Target))
		}
		return nil
	}, nil))
}

// CrossEntropy returns the mean of −log-probability over the rows that are not
// masked, as a scalar, and 0 if there are none. It computes its gradients in the
// same pass, in three matrix products.
func CrossEntropy(h Head, hidden, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{Name: "CrossEntropy", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.TrainPass}
	p, err := planScoring(spec, opts, scoring)
	if err != nil {
		return nil, err
	}
	out := p.HostOutput(p.Dtype, nil)
	forward := func() error {
		var sum float64
		share := 1 / float64(max(len(p.Live), 1))
		err := p.Fuse(head.Objective{Evaluate: func(_ []int32, scored []head.Scored, upstream []head.Upstream) error {
			for i, s := range scored {
				sum -= s.LogProb
				upstream[i] = head.Upstream{LogProb: -share}
			}
			return nil
		}})
		out.Set(0, sum*share)
		return err
	}
	return built(out, p.Build(forward, func() error { return p.Rescale(out) }))
}
