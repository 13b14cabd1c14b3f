package rl

import (
	"math/bits"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// packedGraph is a model behind a packed feed. The zero value has room for no rows.
type packedGraph struct {
	rows   int
	feed   *grpo.Feed
	hidden *ops.Node
	vm     gorgonia.VM
}

func newPackedGraph(g *gorgonia.ExprGraph, model *nn.Model, layout grpo.Layout) (p packedGraph, err error) {
	if p.feed, err = grpo.NewFeed(g, layout); err != nil {
		return p, err
	}
	p.rows = layout.Rows
	p.hidden, err = model.HiddenPacked(p.feed.Inputs, p.feed.Segments)
	return p, err
}

// rowsFor returns the size of a graph for batches. A graph's memory follows its size,
// so it starts small. It grows in steps that are large enough to be rare.
func rowsFor(batches [][]grpo.Sequence, budget int) (needed, rows int) {
	for _, batch := range batches {
		needed = max(needed, grpo.CountRows(batch))
	}
	if needed > budget {
		return needed, needed + needed/8
	}
	return needed, min(1<<bits.Len(uint(needed)), budget)
}

func (p *packedGraph) run(batch []grpo.Sequence) error {
	if err := p.feed.Set(batch); err != nil {
		return err
	}
	return ops.Run(p.vm)
}

// scorer gives the log-probabilities of completions, without a gradient.
type scorer struct {
	model       *nn.Model
	temperature float64
	budget      int

	packedGraph
	logProbs *ops.Node
}

func (s *scorer) build(rows int) error {
	g := gorgonia.NewGraph()
	p, err := newPackedGraph(g, s.model, grpo.Layout{Rows: rows})
	if err != nil {
		return err
	}
	logProbs, err := ops.LinearLogProbNoGrad(s.model.Head(g), p.hidden, p.feed.Targets,
		ops.WithMask(p.feed.Mask), ops.WithTemperature(s.temperature), ops.WithDevice(s.model.Device()))
	if err != nil {
		return err
	}
	p.vm = gorgonia.NewTapeMachine(g)
	s.packedGraph, s.logProbs = p, logProbs
	return nil
}

// score returns one list for each sequence, with 0 for a masked token.
func (s *scorer) score(sequences []grpo.Sequence) (logProbs [][]float64, err error) {
	batches := grpo.Pack(sequences, s.budget)
	if needed, rows := rowsFor(batches, s.budget); needed > s.rows {
		if err := s.build(rows); err != nil {
			return nil, err
		}
	}
	for _, batch := range batches {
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

// learner adds the gradients of the loss to those of the optimiser's next update.
type learner struct {
	model     *nn.Model
	optimizer *nn.AdamW
	cfg       *Config

	packedGraph
	loss *grpo.Result
}

func (l *learner) build(rows int) error {
	g, cfg := gorgonia.NewGraph(), l.cfg
	if err := l.optimizer.Attach(g); err != nil {
		return err
	}
	p, err := newPackedGraph(g, l.model, grpo.Layout{
		Rows: rows, Dtype: gorgonia.Float64,
		OldLogProbs: true, RefLogProbs: cfg.Loss.Beta > 0, Weights: cfg.Correction != nil, Normalizer: true,
	})
	if err != nil {
		return err
	}
	loss, err := grpo.Loss(l.model.Head(g), p.hidden, p.feed.Batch, cfg.Loss,
		ops.WithTemperature(cfg.Sampling.Temperature), ops.WithDevice(l.model.Device()))
	if err != nil {
		return err
	}
	if _, err := gorgonia.Grad(loss.Loss, l.model.Parameters(g)...); err != nil {
		return err
	}
	p.vm = gorgonia.NewTapeMachine(g)
	l.packedGraph, l.loss = p, loss
	return nil
}

// accumulate runs sequences in micro-batches, which add up since they share the normalizer.
func (l *learner) accumulate(sequences []grpo.Sequence, normalizer float64) (sum grpo.Metrics, err error) {
	batches := grpo.Pack(sequences, l.cfg.TokenBudget)
	if needed, rows := rowsFor(batches, l.cfg.TokenBudget); needed > l.rows {
		if err := l.build(rows); err != nil {
			return sum, err
		}
	}
	if err := l.feed.SetNormalizer(normalizer); err != nil {
		return sum, err
	}
	for _, batch := range batches {
		if err := l.run(batch); err != nil {
			return sum, err
		}
		sum = sum.Merge(l.loss.Metrics())
	}
	return sum, nil
}
