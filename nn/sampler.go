package nn

import (
	"cmp"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/decode"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// sampler is a graph that draws one token for each of the first rows of hidden.
type sampler struct {
	hidden kernel.Buffer
	seeds  []int64
	mask   []int
	vm     gorgonia.VM

	ids, logProbs, fullLogProbs *ops.Node
}

func (g *Generator) newSampler(rows int) (decode.Sampler, error) {
	m, cfg := g.model, &g.cfg
	hidden, err := m.store.Backend.Alloc(m.store.Narrow, rows*m.cfg.Hidden)
	if err != nil {
		return nil, err
	}
	s, expr := &sampler{hidden: hidden, seeds: make([]int64, rows), mask: make([]int, rows)}, gorgonia.NewGraph()
	input := func(name string, t tensor.Tensor) *ops.Node {
		return gorgonia.NewTensor(expr, t.Dtype(), t.Dims(), gorgonia.WithName(name), gorgonia.WithShape(t.Shape()...), gorgonia.WithValue(t))
	}
	x := input("hidden", graph.Wrap(m.store.Backend, hidden, tensor.Shape{rows, m.cfg.Hidden}))
	opts := []ops.Option{
		ops.WithDevice(m.Device()), ops.WithTemperature(cfg.Temperature),
		ops.WithMask(input("mask", tensor.New(tensor.WithShape(rows), tensor.WithBacking(s.mask)))),
	}
	drawn, err := ops.Sample(m.Head(expr), x, input("seeds", tensor.New(tensor.WithShape(rows), tensor.WithBacking(s.seeds))),
		append(opts, ops.WithTopK(cfg.TopK), ops.WithTopP(cmp.Or(cfg.TopP, 1)))...)
	if err != nil {
		return nil, err
	}
	if s.ids, s.logProbs = drawn.IDs, drawn.LogProb; cfg.Temperature != 0 {
		s.fullLogProbs = drawn.LogProb
		if cfg.TopK != 0 || cmp.Or(cfg.TopP, 1) != 1 {
			s.fullLogProbs, err = ops.LinearLogProbNoGrad(m.Head(expr), x, drawn.IDs, opts...)
		}
	}
	s.vm = gorgonia.NewTapeMachine(expr)
	return s, cmp.Or(err, ops.Check(expr))
}

func (s *sampler) Hidden() kernel.Buffer { return s.hidden }

func (s *sampler) Draw(seeds []int64) (d decode.Draws, err error) {
	clear(s.mask)
	for i, seed := range seeds {
		s.seeds[i], s.mask[i] = seed, 1
	}
	if err := ops.Run(s.vm); err != nil {
		return d, err
	}
	if d.IDs, err = ops.Values[int](s.ids); err != nil {
		return d, err
	}
	if d.LogProbs, err = ops.Values[float64](s.logProbs); err == nil && s.fullLogProbs != nil {
		d.FullLogProbs, err = ops.Values[float64](s.fullLogProbs)
	}
	return d, err
}
