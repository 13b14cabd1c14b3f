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
// A step takes three matrix products if the logits of the unmasked rows fit in the
// workspace and no other op uses that before the backward pass. Otherwise they are
// computed again, in a fourth. [CrossEntropy] and the losses of grpo and cispo take
// three in any workspace.
func LinearLogProb(h Head, hidden, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{
		Name: "LinearLogProb", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.TrainPass,
	}
	return logProb(planScoring(spec, opts, scoring))
}

// LogProbFromLogits is [LinearLogProb] for logits [...,V] that exist already.
func LogProbFromLogits(logits, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{
		Name: "LogProbFromLogits", Identity: true, Hidden: logits, Targets: targets, Pass: kernel.TrainPass,
	}
	return logProb(planScoring(spec, opts, scoring&^(head.Candidates|head.Sharded)))
}

func logProb(p *head.Plan, err error) (*Node, error) {
	if err != nil {
		return nil, err
	}
	out := p.Output()
	return built(out, p.Build(
		func() error { return p.LogProbs(out) },
		func() error {
			return p.Backward(func(_ int, row int32) head.Upstream {
				return head.Upstream{LogProb: out.Grad.At(int(row))}
			})
		}))
}

// LinearLogProbNoGrad is [LinearLogProb] as a stop-gradient, for old and
// reference policies. It may sit in a training graph, and keeps nothing for a
// backward pass. A gradient whose only path runs through it is an error.
//
// It also takes [WithTopK] and [WithTopP]; a target that they drop gets −Inf.
func LinearLogProbNoGrad(h Head, hidden, targets *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{
		Name: "LinearLogProbNoGrad", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.ScorePass,
	}
	p, err := planScoring(spec, opts, scoring|head.Filters)
	if err != nil {
		return nil, err
	}
	out := p.Output()
	return built(out, p.Build(func() error {
		if !p.Has(head.Filters) {
			return p.LogProbs(out)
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
