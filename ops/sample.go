package ops

import (
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
)

// Sampled holds the results of [Sample]. Each is [...], without a gradient.
type Sampled struct {
	IDs     *Node // Int
	LogProb *Node // under the distribution that was drawn from, so 0 for an argmax

	// FullLogProb is LogProb before top-k and top-p narrow the distribution. It has
	// the bits that [LinearLogProb] and the losses give the token; for an argmax, at temperature 1.
	FullLogProb *Node
}

// Sample draws one token for each row. seeds is [...].
//
// A draw depends on the row's seed and logits alone, not on its place in the
// batch. Change the seeds for every token; neighbouring seeds give independent
// draws. Temperature 0 takes the most likely token, the lower id on ties. NaN
// among a row's logits is an error.
func Sample(h Head, hidden, seeds *Node, opts ...Option) (Sampled, error) {
	spec := head.Spec{Name: "Sample", Head: head.Params(h), Hidden: hidden, Pass: kernel.SelectPass, Greedy: true}
	p, err := plan(spec, opts, head.Common|head.Candidates|head.Filters)
	if err != nil {
		return Sampled{}, err
	}
	if err := p.DrawWith(seeds); err != nil {
		return Sampled{}, graph.Fail(spec.Name, err)
	}
	ids := p.IntOutput()
	logProb := p.Output()
	full := p.Output()
	err = p.Build(func() error {
		job, err := p.Select(head.Query{})
		if err != nil {
			return err
		}
		ids.Clear()
		logProb.Clear()
		full.Clear()
		for i, s := range job.Selections {
			ids.Ints[p.Live[i]] = int(s.Drawn.ID)
			if !job.Draws[i].Greedy {
				logProb.Set(int(p.Live[i]), s.LogProb(s.Drawn.Z))
			}
			full.Set(int(p.Live[i]), s.Full.LogProb(s.Drawn.Z))
		}
		return nil
	}, nil)
	return Sampled{IDs: ids.Node, LogProb: logProb.Node, FullLogProb: full.Node}, err
}
