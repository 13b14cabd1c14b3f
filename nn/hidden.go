package nn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/ops"
)

// Hidden returns the hidden states [B,T,H] that the head takes, for ids [B,T]; or
// [T,H] for [T]. Attention is causal, so pad short sequences on the right, with
// any id of the vocabulary. The result lives on the model's device.
//
// A graph that takes no gradient keeps the activations of one layer only.
func (m *Model) Hidden(ids *ops.Node) (*ops.Node, error) {
	const name = "Model.Hidden"
	if err := m.checkIDs(ids); err != nil {
		return nil, graph.Fail(name, err)
	}
	p := m.newPass(name, m.program)
	if err := p.setSequences("ids", ids.Shape()); err != nil {
		return nil, graph.Fail(name, err)
	}
	given := graph.HostInput[int](p.op, "ids", ids)
	return p.build(ids.Graph(), ids.Shape(), func() error { return p.setTokens(given.Data) })
}

// HiddenPacked is [Model.Hidden] for sequences of any lengths, without padding. It
// returns [N,H] for ids [N], where N is a capacity: rows that are not in use cost
// nothing, and come out as zeros. grpo.Feed fills both nodes.
//
// The rows in use are cut into segments, which lie end to end from row 0. Row i of
// the integer node segments [S,2] is the length of segment i, and the index of an
// earlier segment that it continues, or −1. Completions that continue one prompt
// thus share the work on it. A segment that is continued must not continue another,
// and one of length 0 is unused.
func (m *Model) HiddenPacked(ids, segments *ops.Node) (*ops.Node, error) {
	const name = "Model.HiddenPacked"
	if err := cmp.Or(m.checkIDs(ids), graph.CheckNode("segments", segments, graph.Integers)); err != nil {
		return nil, graph.Fail(name, err)
	}
	if ids.Dims() != 1 || segments.Dims() != 2 || segments.Shape()[1] != 2 {
		return nil, graph.Fail(name, fmt.Errorf("ids has shape %v and segments %v, want (N) and (S, 2)",
			ids.Shape(), segments.Shape()))
	}
	p := m.newPass(name, m.program)
	given := graph.HostInput[int](p.op, "ids", ids)
	table := graph.HostInput[int](p.op, "segments", segments)
	var packer program.Packer
	return p.build(ids.Graph(), ids.Shape(), func() error {
		if err := packer.Pack(&p.batch, table.Data, len(given.Data), m.program.Context); err != nil {
			return err
		}
		return p.setTokens(given.Data[:len(p.batch.Positions)])
	})
}

// Apply runs layers on a Float32 node x of any graph, which is [B,T,H] or [T,H]
// and may live on the host or on the model's device. block names one of the model's
// blocks, such as "model.layers.0". For a model that starts from layer.Builder.Input,
// "" is the whole of it.
//
// The result lives on the model's device, so give it to [ops.ToHost] before a stock
// op. Unless the graph is attached to an optimiser, each call holds a gradient the
// size of all the model's layers.
func (m *Model) Apply(block string, x *ops.Node) (*ops.Node, error) {
	const name = "Model.Apply"
	layers, err := m.layersFor(block, x)
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	p := m.newPass(name, layers)
	rows := x.Shape()[:x.Dims()-1]
	if err := p.setSequences("x", rows); err != nil {
		return nil, graph.Fail(name, err)
	}
	p.input = p.op.Differentiable("x", x, layers.InputType())
	return p.build(x.Graph(), rows, func() error { return nil })
}

func (m *Model) layersFor(block string, x *ops.Node) (layers *program.Program, err error) {
	if err := cmp.Or(m.check(), graph.CheckNode("x", x, []graph.Dtype{tensor.Float32})); err != nil {
		return nil, err
	}
	layers = m.program
	if block != "" {
		layers, err = m.program.Block(block)
	}
	switch {
	case err != nil:
		return nil, err
	case layers.Input == nil:
		return nil, errors.New("the model takes token ids: name one of its blocks, or call Hidden")
	case x.Graph() == nil:
		return nil, errors.New("x belongs to no graph")
	case x.Dims() != 2 && x.Dims() != 3 || x.Shape()[x.Dims()-1] != layers.Input.Width:
		return nil, fmt.Errorf("x has shape %v, but %s takes (B, T, %d) or (T, %[3]d)",
			x.Shape(), cmp.Or(block, "the model"), layers.Input.Width)
	}
	return layers, nil
}

func (m *Model) checkIDs(ids *ops.Node) error {
	switch err := cmp.Or(m.check(), graph.CheckNode("ids", ids, graph.Integers)); {
	case err != nil:
		return err
	case ids.Graph() == nil:
		return errors.New("ids belongs to no graph")
	case m.program.Input != nil:
		return errors.New("the model starts from an Input and takes no token ids: call Apply")
	}
	return nil
}

// setSequences makes the batch B sequences of T positions, for the shape (B, T) or (T).
func (p *pass) setSequences(name string, shape tensor.Shape) error {
	if len(shape) != 1 && len(shape) != 2 {
		return fmt.Errorf("%s has shape %v, want (B, T) or (T)", name, shape)
	}
	rows := shape.TotalSize()
	length := shape[len(shape)-1]
	if context := p.program.Context; context > 0 && length > context {
		return fmt.Errorf("%s has %d positions, but the model's context is %d", name, length, context)
	}
	if rows > graph.MaxBatch {
		return fmt.Errorf("%s has %d rows, beyond the limit of %d", name, rows, graph.MaxBatch)
	}
	for first := 0; first < rows; first += length {
		p.batch.AddSegment(length, kernel.Segment{})
	}
	return nil
}

func (p *pass) setTokens(ids []int) error {
	tokens := slices.Grow(p.batch.Tokens[:0], len(ids))[:len(ids)]
	vocab := p.program.Vocab
	for i, id := range ids {
		if id < 0 || id >= vocab {
			return fmt.Errorf("at position %v: id %d is outside the vocabulary of %d",
				graph.Position(p.rows, i), id, vocab)
		}
		tokens[i] = int32(id)
	}
	p.batch.Tokens = tokens
	return nil
}
