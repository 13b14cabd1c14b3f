package ops

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
)

func planCandidates(spec head.Spec, ids *Node, opts []Option, honoured head.Kind) (*head.Plan, *head.IDs, error) {
	p, err := plan(spec, opts, honoured)
	if err != nil {
		return nil, nil, err
	}
	list, err := p.ListIDs("ids", ids)
	return p, list, graph.Fail(spec.Name, err)
}

// CandidateLogits returns the logits of the listed tokens, in O(N·K·H). ids is
// [K], or [...,K] for a list per row, and the result is [...,K].
//
// Ids may repeat, and their gradients add. In a list per row, −1 pads a shorter
// list: it gives −Inf and has no gradient. An empty list is an error. The result
// comes to the host, unless [WithDeviceResult] is given.
func CandidateLogits(h Head, hidden, ids *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{Name: "CandidateLogits", Head: head.Params(h), Hidden: hidden, Pass: head.NoPass}
	p, list, err := planCandidates(spec, ids, opts, head.Common|head.DeviceResult)
	if err != nil {
		return nil, err
	}
	var out *graph.Output
	if p.Has(head.DeviceResult) {
		out = p.DeviceOutput(graph.FullType(hidden), slices.Concat(p.Lead, []int{list.K}))
	} else {
		out = p.Output(list.K)
	}
	return built(out, p.Build(
		func() error { return list.Project(out.Buffer) },
		func() error {
			if err := p.ZeroGrads(); err != nil {
				return err
			}
			return list.AddGrads(out.Buffer, out.Grad)
		}))
}

// CandidateLogProbs is [CandidateLogits] normalised over the whole vocabulary.
// To normalise over the list alone, see [WithCandidates].
func CandidateLogProbs(h Head, hidden, ids *Node, opts ...Option) (*Node, error) {
	spec := head.Spec{Name: "CandidateLogProbs", Head: head.Params(h), Hidden: hidden, Pass: kernel.TrainPass}
	p, list, err := planCandidates(spec, ids, opts, head.Common)
	if err != nil {
		return nil, err
	}
	out := p.Output(list.K)
	k := list.K
	var logits kernel.Buffer
	forward := func() error {
		scored, err := p.Score(head.Wanted{})
		if err == nil {
			logits, err = list.Logits()
		}
		if err != nil {
			return err
		}
		out.Clear()
		for i, s := range scored {
			logSumExp := s.LogSumExp
			first := int(p.Live[i]) * k
			for at := first; at < first+k; at++ {
				// The two passes round differently, which must not give a probability above 1.
				out.Set(at, min(logits.At(at)-logSumExp, 0))
			}
		}
		return nil
	}
	backward := func() error {
		err := p.Backward(func(_ int, row int32) (u head.Upstream) {
			for at := int(row) * k; at < (int(row)+1)*k; at++ {
				if !math.IsInf(logits.At(at), -1) {
					u.LogSumExp -= out.Grad.At(at)
				}
			}
			return u
		})
		if err != nil {
			return err
		}
		return list.AddGrads(logits, out.Grad)
	}
	return built(out, p.Build(forward, backward))
}
