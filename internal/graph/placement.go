package graph

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
)

// DeviceOf returns the device of the first of nodes whose value stock ops cannot
// read, or else the CPU. It skips nil nodes.
func DeviceOf(nodes ...*gorgonia.Node) device.Handle {
	if backend := (placement{}).ofFirst(nodes); backend != nil {
		return device.Of(backend)
	}
	return device.Handle{}
}

// placement knows the back end of each node whose value is a Tensor, and nil for the others.
type placement map[*gorgonia.Node]kernel.Backend

func (p placement) of(n *gorgonia.Node) kernel.Backend {
	backend, known := p[n]
	if known || n == nil {
		return backend
	}
	switch ours, _ := n.Op().(*node); {
	case ours != nil && ours.result.follows != nil:
		backend = p.of(ours.result.follows)
	case KindOf(n) == Add:
		backend = p.ofFirst(Children(n))
	default:
		backend = startsOn(n)
	}
	p[n] = backend
	return backend
}

func (p placement) ofFirst(nodes gorgonia.Nodes) kernel.Backend {
	for _, n := range nodes {
		if backend := p.of(n); backend != nil {
			return backend
		}
	}
	return nil
}

// startsOn returns the back end of an input or an output of ours whose value is a Tensor.
func startsOn(n *gorgonia.Node) kernel.Backend {
	if ours, ok := n.Op().(*node); ok && ours.result.remote {
		return ours.owner.backend
	}
	if t, ok := n.Value().(*Tensor); ok && n.IsVar() {
		return t.backend
	}
	return nil
}

// checkPlacement finds a stock op that would be given a Tensor.
func checkPlacement(g *gorgonia.ExprGraph) error {
	if !slices.ContainsFunc(g.AllNodes(), func(n *gorgonia.Node) bool { return startsOn(n) != nil }) {
		return nil
	}
	places := placement{}
	for _, n := range g.AllNodes() {
		if _, ours := n.Op().(*node); ours || n.Op() == nil || KindOf(n) == Add || KindOf(n) == Statement {
			continue
		}
		for _, child := range Children(n) {
			if places.of(child) != nil {
				return fmt.Errorf("%s would get %s, but %w: put ops.ToHost between them",
					n.Name(), child.Name(), errOnDevice)
			}
		}
	}
	return nil
}
