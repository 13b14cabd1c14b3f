package nn

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Names lists the model's tensors by their names in Hugging Face's Llama, such as
// "model.layers.0.self_attn.q_proj.weight".
func (m *Model) Names() (names []string) {
	for _, t := range m.layout.tensors {
		names = append(names, t.name)
	}
	return names
}

// Weight returns a copy on the host of one of the tensors that [Model.Names] lists.
func (m *Model) Weight(name string) (*tensor.Dense, error) {
	dense, err := m.download(name, func(t span) (kernel.Buffer, error) { return t.of(m.master), nil })
	return dense, graph.Fail("Model.Weight", err)
}

// Gradient returns a copy on the host of a tensor's gradient from the last run of g.
func (m *Model) Gradient(g *gorgonia.ExprGraph, name string) (*tensor.Dense, error) {
	dense, err := m.download(name, func(t span) (kernel.Buffer, error) {
		block := m.layout.blocks[slices.IndexFunc(m.layout.blocks, func(b span) bool { return t.first < b.end() })]
		grad, err := m.gradient(g, block)
		if err != nil {
			return grad, err
		}
		t.first -= block.first
		return t.of(grad), nil
	})
	return dense, graph.Fail("Model.Gradient", err)
}

func (m *Model) download(name string, locate func(span) (kernel.Buffer, error)) (*tensor.Dense, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(m.layout.tensors, func(t span) bool { return t.name == name })
	if i < 0 {
		return nil, fmt.Errorf("the model has no tensor %q", name)
	}
	t := m.layout.tensors[i]
	src, err := locate(t)
	if err != nil {
		return nil, err
	}
	values := make([]float32, t.size())
	if err := m.backend.Copy(kernel.Host(values), src); err != nil {
		return nil, err
	}
	return tensor.New(tensor.WithShape(t.shape...), tensor.WithBacking(values)), nil
}

// gradient returns the memory of a block's gradient in g.
func (m *Model) gradient(g *gorgonia.ExprGraph, block span) (none kernel.Buffer, err error) {
	if g == nil {
		return none, errors.New("the graph is nil")
	}
	n := m.find(g, block)
	if n == nil || n.Deriv() == nil {
		return none, fmt.Errorf("the graph has no gradient for the model's %s: give Model.Parameters to gorgonia.Grad", block.name)
	}
	value, ok := n.Deriv().Value().(tensor.Tensor)
	if !ok {
		return none, errors.New("the gradients have no value yet: run the graph first")
	}
	return graph.BufferOf(m.backend, value)
}
