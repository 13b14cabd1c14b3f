package main

import (
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// packedGraph is a model in a graph of its own, which takes sequences of any lengths end to end.
type packedGraph struct {
	graph  *gorgonia.ExprGraph
	feed   *grpo.Feed
	rows   int
	hidden *ops.Node // [rows,H]
	head   ops.Head
	vm     gorgonia.VM
}

func newPackedGraph(m *nn.Model, g *gorgonia.ExprGraph, layout grpo.Layout) (p *packedGraph, err error) {
	p = &packedGraph{graph: g, rows: layout.Rows, head: m.Head(g)}
	if p.feed, err = grpo.NewFeed(g, layout); err != nil {
		return nil, err
	}
	p.hidden, err = m.HiddenPacked(p.feed.Inputs, p.feed.Segments)
	return p, err
}

func (p *packedGraph) compile() error {
	p.vm = gorgonia.NewTapeMachine(p.graph)
	return ops.Check(p.graph)
}

// run passes sequences through the graph, as many at a time as fit, and calls collect after each pass.
func (p *packedGraph) run(sequences []grpo.Sequence, collect func() error) error {
	for _, batch := range grpo.Pack(sequences, p.rows) {
		if err := p.feed.Set(batch); err != nil {
			return err
		}
		if err := ops.Run(p.vm); err != nil {
			return err
		}
		if err := collect(); err != nil {
			return err
		}
	}
	return nil
}

// rowsFor returns the size of a graph for count sequences of at most length tokens: the budget, if they need it and one fits it.
func rowsFor(count, length, budget int) int { return max(min(count*length, budget), length) }

// scorer gives the log-probabilities of completions, without a gradient or any logits.
type scorer struct {
	*packedGraph
	logProbs *ops.Node // [rows]
}

func newScorer(m *nn.Model, rows int) (s scorer, err error) {
	if s.packedGraph, err = newPackedGraph(m, gorgonia.NewGraph(), grpo.Layout{Rows: rows}); err != nil {
		return s, err
	}
	if s.logProbs, err = ops.LinearLogProbNoGrad(s.head, s.hidden, s.feed.Targets, ops.WithMask(s.feed.Mask), ops.WithDevice(m.Device())); err != nil {
		return s, err
	}
	return s, s.compile()
}

func (s scorer) score(sequences []grpo.Sequence) (logProbs [][]float64, err error) {
	err = s.run(sequences, func() error {
		completions, err := s.feed.Completions(s.logProbs)
		logProbs = append(logProbs, completions...)
		return err
	})
	return logProbs, err
}

// whole returns a text as a sequence in which every token after the first counts.
func whole(ids []int) grpo.Sequence { return grpo.Sequence{Prompt: ids[:1], Completion: ids[1:]} }
