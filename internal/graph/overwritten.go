package graph

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// computedValue returns what the last run has computed for n. A stock op may have reused its memory since.
func computedValue(n *gorgonia.Node) (gorgonia.Value, error) {
	if n.Value() == nil {
		return nil, fmt.Errorf("%s has no value yet: run its graph first", n.Name())
	}
	if ours, ok := n.Op().(*node); ok && ours.result.shielded && ours.result.device == nil && ours.result.computed() {
		return ours.result.hostValue(), nil
	}
	writer := overwriter(n)
	if writer == nil {
		return n.Value(), nil
	}
	for _, consumer := range consumers(n) {
		if v := readValue(consumer); v != nil {
			return v, nil
		}
	}
	return nil, fmt.Errorf("%s has been overwritten by %s, which works in place: to keep its value, "+
		"call gorgonia.Read on it before you make the machine", n.Name(), writer.Name())
}

// overwriter returns a node that has written into the memory of n's value after n did, or nil.
func overwriter(n *gorgonia.Node) *gorgonia.Node {
	value, isTensor := n.Value().(tensor.Tensor)
	if !isTensor || isLeaf(n) {
		return nil
	}
	for _, other := range n.Graph().AllNodes() {
		result, isTensor := other.Value().(tensor.Tensor)
		if isTensor && result.Uintptr() == value.Uintptr() && overwritable(other) != nil && !DependsOn(other)(n) {
			return other
		}
	}
	return nil
}

// DependsOn returns a test of whether a node is source or needs it.
func DependsOn(source *gorgonia.Node) func(*gorgonia.Node) bool {
	known := map[*gorgonia.Node]bool{source: true}
	var depends func(*gorgonia.Node) bool
	depends = func(n *gorgonia.Node) bool {
		result, ok := known[n]
		if !ok {
			result = slices.ContainsFunc(Children(n), depends)
			known[n] = result
		}
		return result
	}
	return depends
}
