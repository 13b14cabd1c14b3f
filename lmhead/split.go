package lmhead

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

// Split takes apart logits [...,V] that were built from stock ops, and returns
// the hidden states [...,H] and the head that give them. It knows Mul(x, w) and
// Mul(x, Transpose(w)), a bias that is broadcast over the rows, and reshapes
// that keep the rows whole. Anything else is a [NotPlainError].
//
// Call it before [gorgonia.Grad]. The logits stay in the graph until [Prune].
func Split(logits *ops.Node) (hidden *ops.Node, head ops.Head, err error) {
	hidden, head, err = split(logits)
	if err != nil {
		return nil, ops.Head{}, graph.Fail("Split", err)
	}
	return hidden, head, nil
}

func split(logits *ops.Node) (hidden *ops.Node, head ops.Head, err error) {
	found, err := recognise(logits)
	if err != nil {
		return nil, head, err
	}
	if found.product.Deriv() != nil || found.hidden.Deriv() != nil || found.weight.Deriv() != nil {
		return nil, head, errors.New("gorgonia.Grad has run on this graph, " +
			"and a second Grad would return the same gradients: split the logits before it")
	}
	head = ops.Head{Weight: found.weight, Bias: found.bias, Transposed: found.transposed}
	if head.Bias != nil && !slices.Equal(head.Bias.Shape(), []int{1, found.v}) {
		if head.Bias, err = reshaped(head.Bias, tensor.Shape{found.v}); err != nil {
			return nil, head, err
		}
	}
	shape := logits.Shape()
	shape[len(shape)-1] = found.h
	hidden, err = reshaped(found.hidden, shape)
	return hidden, head, err
}

// reshaped returns n, or a copy of it if its shape differs. The stock Reshape
// shares n's memory, which another consumer of n may overwrite.
func reshaped(n *ops.Node, shape tensor.Shape) (*ops.Node, error) {
	if slices.Equal(n.Shape(), shape) {
		return n, nil
	}
	cpu := device.Handle{}.Backend()
	op := graph.New("Split", cpu)
	in := op.Differentiable(n.Name(), n, graph.FullType(n))
	out := op.HostOutput(n.Dtype(), shape)
	err := op.Build(
		func() error { return cpu.Copy(out.Buffer, in.Buffer) },
		func() error { return cpu.Copy(in.Grad, out.Grad) })
	return out.Node, err
}

// Prune returns the part of a graph that computes outputs without the logits
// that were given to [Split], for [gorgonia.NewTapeMachine]. Call it last: it also
// keeps the gradients from [gorgonia.Grad], and each [gorgonia.Read] of a node
// that does not need the logits. An output or a gradient that does is an error.
func Prune(logits *ops.Node, outputs ...*ops.Node) (*gorgonia.ExprGraph, error) {
	roots, err := rootsWithout(logits, outputs)
	if err != nil {
		return nil, graph.Fail("Prune", err)
	}
	return logits.Graph().ExactSubgraphRoots(roots...), nil
}

func rootsWithout(logits *ops.Node, outputs []*ops.Node) ([]*ops.Node, error) {
	found, err := recognise(logits)
	if err != nil {
		return nil, err
	}
	if len(outputs) == 0 {
		return nil, errors.New("no output is given")
	}
	needsLogits := graph.DependsOn(found.product)
	for i, n := range outputs {
		switch {
		case n == nil:
			return nil, fmt.Errorf("output %d is nil", i)
		case n.Graph() != logits.Graph():
			return nil, fmt.Errorf("output %d, %s, belongs to another graph than the logits", i, n.Name())
		case needsLogits(n):
			return nil, fmt.Errorf("output %d, %s, needs the logits", i, n.Name())
		}
	}
	roots := slices.Clone(outputs)
	for _, n := range logits.Graph().AllNodes() {
		switch {
		case is(n, graph.Statement) && !needsLogits(n):
			roots = append(roots, n)
		case n.IsVar() && n.Deriv() != nil:
			if needsLogits(n.Deriv()) {
				return nil, fmt.Errorf("the gradient of %s needs the logits", n.Name())
			}
			roots = append(roots, n.Deriv())
		}
	}
	// The further results of an op that runs anyway, such as a loss's LogProbs, cost nothing.
	kept := logits.Graph().ExactSubgraphRoots(roots...).AllNodes()
	for _, n := range logits.Graph().AllNodes() {
		if graph.IsPick(n) && kept.Contains(graph.Children(n)[0]) {
			roots = append(roots, n)
		}
	}
	return roots, nil
}
