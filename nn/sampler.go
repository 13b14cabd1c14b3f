package nn

import (
	"cmp"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// sampler is a graph that draws one token for each of the first rows of hidden.
type sampler struct {
	hidden kernel.Buffer
	seeds  []int64
	mask   []int
	drawn  ops.Sampled
	vm     gorgonia.VM
}

func (g *Generator) reserveSampler(rows int) error {
	if g.sampler != nil && rows <= len(g.sampler.seeds) {
		return nil
	}
	m := g.model
	hidden, err := m.backend.Alloc(m.narrow, rows*m.cfg.Hidden)
	if err != nil {
		return err
	}
	s, expr := &sampler{hidden: hidden, seeds: make([]int64, rows), mask: make([]int, rows)}, gorgonia.NewGraph()
	input := func(name string, t tensor.Tensor) *ops.Node {
		return gorgonia.NewTensor(expr, t.Dtype(), t.Dims(), gorgonia.WithName(name), gorgonia.WithShape(t.Shape()...), gorgonia.WithValue(t))
	}
	opts := []ops.Option{
		ops.WithDevice(m.Device()), ops.WithTemperature(g.cfg.Temperature), ops.WithTopK(g.cfg.TopK), ops.WithTopP(cmp.Or(g.cfg.TopP, 1)),
		ops.WithMask(input("mask", tensor.New(tensor.WithShape(rows), tensor.WithBacking(s.mask)))),
	}
	s.drawn, err = ops.Sample(m.Head(expr), input("hidden", graph.Wrap(m.backend, hidden, tensor.Shape{rows, m.cfg.Hidden})),
		input("seeds", tensor.New(tensor.WithShape(rows), tensor.WithBacking(s.seeds))), opts...)
	if err = cmp.Or(err, ops.Check(expr)); err != nil {
		return err
	}
	s.vm, g.sampler = gorgonia.NewTapeMachine(expr), s
	return nil
}
