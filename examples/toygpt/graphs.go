package main

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// network is a model in a graph of its own, behind inputs that pad and mask ragged sequences.
type network struct {
	graph  *gorgonia.ExprGraph
	feed   *grpo.Feed
	hidden *ops.Node // [B,T,H]
	head   ops.Head
	vm     gorgonia.VM
}

func newNetwork(model *nn.Model, layout grpo.Layout) (n *network, err error) {
	n = &network{graph: gorgonia.NewGraph()}
	if n.feed, err = grpo.NewFeed(n.graph, layout); err != nil {
		return nil, err
	}
	n.head = model.Head(n.graph)
	n.hidden, err = model.Hidden(n.feed.Inputs)
	return n, err
}

// differentiate adds the gradients of loss to the graph, and compiles it.
func (n *network) differentiate(model *nn.Model, loss *ops.Node) error {
	if _, err := gorgonia.Grad(loss, model.Parameters(n.graph)...); err != nil {
		return err
	}
	return n.compile()
}

func (n *network) compile() error {
	n.vm = gorgonia.NewTapeMachine(n.graph)
	return ops.Check(n.graph)
}

func (n *network) run(sequences []grpo.Sequence) error {
	if err := n.feed.Set(sequences); err != nil {
		return err
	}
	return ops.Run(n.vm)
}

// scorer gives the log-probabilities of completions, without a gradient or any logits.
type scorer struct {
	*network
	logProbs *ops.Node // [B,T]
}

func newScorer(model *nn.Model, sequences, positions int, temperature float64) (s scorer, err error) {
	if s.network, err = newNetwork(model, grpo.Layout{Sequences: sequences, Positions: positions}); err != nil {
		return s, err
	}
	s.logProbs, err = ops.LinearLogProbNoGrad(s.head, s.hidden, s.feed.Targets,
		ops.WithMask(s.feed.Mask), ops.WithTemperature(temperature), ops.WithDevice(model.Device()))
	if err != nil {
		return s, err
	}
	return s, s.compile()
}

// score takes any number of sequences, B at a time.
func (s scorer) score(sequences []grpo.Sequence) (logProbs [][]float64, err error) {
	for batch := range slices.Chunk(sequences, s.logProbs.Shape()[0]) {
		if err := s.run(batch); err != nil {
			return nil, err
		}
		completions, err := s.feed.Completions(s.logProbs)
		if err != nil {
			return nil, err
		}
		logProbs = append(logProbs, completions...)
	}
	return logProbs, nil
}

// whole returns a text as a sequence in which every token after the first counts.
func whole(ids []int) grpo.Sequence { return grpo.Sequence{Prompt: ids[:1], Completion: ids[1:]} }

func countTokens(sequences []grpo.Sequence) (tokens int) {
	for _, s := range sequences {
		tokens += len(s.Prompt) - 1 + len(s.Completion)
	}
	return tokens
}
