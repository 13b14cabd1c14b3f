// Package lmhead gets hidden states out of a model that was written to give
// logits, so that the fused ops can take over from there.
//
// A model that keeps its head as a [Layer] is built under [Patch], which swaps
// the head for [Identity]. A graph that is already built from stock ops is taken
// apart by [Split], and [Prune] leaves its logits out of the run. Neither way
// falls back to the logits: a head that is more than a dense layer gets a
// [NotPlainError].
package lmhead

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/ops"
)

// Layer is the last layer of a language model.
type Layer interface {
	// Forward adds the layer to the graph of hidden, which is [...,H].
	Forward(hidden *ops.Node) (*ops.Node, error)
}

// Identity is the Layer of a model that yields its hidden states.
type Identity struct{}

// Forward returns hidden.
func (Identity) Forward(hidden *ops.Node) (*ops.Node, error) {
	return hidden, graph.Fail("Identity", graph.CheckNode("hidden", hidden, graph.Floats))
}

// Dense is the Layer of a model that yields logits.
type Dense struct {
	Head   ops.Head
	Device ops.Device // where Forward computes, if not where its operands live; the logits end up on the host
}

// Forward returns the logits of Head, with its scale and cap, as [...,V]. If
// Head.Vocab is set, only that many tokens are listed.
func (d Dense) Forward(hidden *ops.Node) (*ops.Node, error) {
	ids, err := d.vocabulary(hidden)
	if err != nil {
		return nil, graph.Fail("Dense", err)
	}
	var opts []ops.Option
	if d.Device != (ops.Device{}) {
		opts = append(opts, ops.WithDevice(d.Device))
	}
	logits, err := ops.CandidateLogits(d.Head, hidden, ids, opts...)
	return logits, graph.Fail("Dense", err)
}

// vocabulary returns a node that lists every token.
func (d Dense) vocabulary(hidden *ops.Node) (*ops.Node, error) {
	if err := checkRows("hidden", hidden); err != nil {
		return nil, err
	}
	shape, err := head.Params(d.Head).Shape(hidden)
	if err != nil {
		return nil, err
	}
	g := hidden.Graph()
	if g == nil {
		return nil, errors.New("hidden is a constant outside any graph")
	}
	ids := make([]int, shape.Vocab)
	for v := range ids {
		ids[v] = v
	}
	// Not a constant, since Gorgonia merges those that merely print alike.
	return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(len(ids)), tensor.WithBacking(ids)),
		gorgonia.WithName(fmt.Sprintf("tokens 0 to %d", len(ids)-1))), nil
}

// checkRows refuses a node that is not made of rows of floats.
func checkRows(name string, n *ops.Node) error {
	if err := graph.CheckNode(name, n, graph.Floats); err != nil {
		return err
	}
	if len(n.Shape()) == 0 {
		return fmt.Errorf("%s is a scalar, want at least one axis", name)
	}
	return nil
}

// NotPlainError reports a head that an [ops.Head] cannot stand for.
type NotPlainError struct {
	Reason string
	Node   *ops.Node // the node at fault, if the head is part of a graph
}

func (e *NotPlainError) Error() string { return "the head is not a plain dense layer: " + e.Reason }
