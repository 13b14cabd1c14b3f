package train

import (
	"math/bits"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// packedGraph is a model behind a packed feed, with one of two endings.
// The zero value has room for no rows.
type packedGraph struct {
	layout grpo.Layout
	feed   *grpo.Feed
	vm     gorgonia.VM

	logProbs *ops.Node    // of a Scorer
	loss     *grpo.Result // of a Learner
}

// graphs are two packed graphs that grow as needed: one for sequences over the
// whole vocabulary, and one for those with candidates.
type graphs struct {
	whole, restricted packedGraph

	budget  int // rows of a micro-batch, unless one sequence has more
	longest int // rows of a sequence for which memory has been planned, or 0
}

// builder returns a graph with room for so many rows and candidates.
type builder func(grpo.Layout) (packedGraph, error)

// run passes sequences through the model in micro-batches.
// After each pass it calls collect with the positions that the pass's sequences have in the list.
func (gs *graphs) run(sequences []grpo.Sequence, build builder, collect func(*packedGraph, []int) error) error {
	for _, g := range []*packedGraph{&gs.whole, &gs.restricted} {
		var own []grpo.Sequence
		var positions []int
		for i, s := range sequences {
			if (len(s.Candidates) > 0) == (g == &gs.restricted) {
				own = append(own, s)
				positions = append(positions, i)
			}
		}
		batches := grpo.Pack(own, gs.budget)
		if err := gs.fit(g, batches, build); err != nil {
			return err
		}
		for _, batch := range batches {
			if err := g.feed.Set(batch); err != nil {
				return err
			}
			if err := collect(g, positions[:len(batch)]); err != nil {
				return err
			}
			positions = positions[len(batch):]
		}
	}
	return nil
}

// fit builds g anew if batches need more room. A graph's memory follows its size,
// so it starts small. It grows in steps that are large enough to be rare.
func (gs *graphs) fit(g *packedGraph, batches [][]grpo.Sequence, build builder) (err error) {
	var rows, candidates int
	for _, batch := range batches {
		rows = max(rows, grpo.CountRows(batch))
	}
	for _, s := range slices.Concat(batches...) {
		candidates = max(candidates, len(s.Candidates))
	}
	if rows <= g.layout.Rows && candidates <= g.layout.Candidates {
		return nil
	}
	switch {
	case rows <= gs.budget:
		rows = min(1<<bits.Len(uint(rows)), gs.budget)
	case rows < gs.longest:
		rows = min(rows+rows/8, gs.longest)
	default:
		rows += rows / 8
	}
	layout := grpo.Layout{Rows: max(rows, g.layout.Rows), Candidates: max(candidates, g.layout.Candidates)}
	*g = packedGraph{} // so that its memory can serve the new one
	built, err := build(layout)
	if err == nil {
		*g = built
	}
	return err
}

// feedModel adds a feed and the model to g. It returns the hidden states, and the options of an op on the head.
func feedModel(g *gorgonia.ExprGraph, model *nn.Model, layout grpo.Layout, temperature float64) (
	p packedGraph, hidden *ops.Node, options []ops.Option, err error,
) {
	p.layout = layout
	if p.feed, err = grpo.NewFeed(g, layout); err != nil {
		return p, nil, nil, err
	}
	options = []ops.Option{ops.WithDevice(model.Device())}
	if temperature != 0 {
		options = append(options, ops.WithTemperature(temperature))
	}
	if layout.Candidates > 0 {
		options = append(options, ops.WithCandidates(p.feed.Candidates))
	}
	hidden, err = model.HiddenPacked(p.feed.Inputs, p.feed.Segments)
	return p, hidden, options, err
}
