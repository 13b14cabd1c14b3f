package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// Check does to g what Run does to a machine before its first run: it refuses the
// nodes that cannot be computed rightly, and repairs the others.
func Check(g *gorgonia.ExprGraph) (err error) {
	if g == nil {
		return errors.New("the graph is nil")
	}
	defer Recover(&err)
	order, err := gorgonia.Sort(g)
	if err != nil {
		return err
	}
	slices.Reverse(order)
	if err := check(order); err != nil {
		return err
	}
	repair(order)
	return nil
}

// check finds the faults that were built into the nodes for good.
func check(nodes gorgonia.Nodes) error {
	return cmp.Or(
		checkHashes(nodes),
		checkUnnamedInputs(nodes),
		checkMerges(nodes),
		checkHalvedAxes(nodes),
		checkConcatGradients(nodes),
		checkLogSumExps(nodes),
		checkOneGrad(nodes),
	)
}

// checkOneGrad finds a node whose gradient has reached none of its operands, because an
// earlier Grad had given them theirs. Within one Grad, those are the younger nodes.
func checkOneGrad(nodes gorgonia.Nodes) error {
	for _, n := range nodes {
		_, ours := n.Op().(*node)
		if n.Deriv() == nil || isLeaf(n) || !ours && stockType(n) == "" {
			continue
		}
		source := n.Deriv()
		if isStock(source, "neg") { // Gorgonia cancels a second negation
			source = Children(source)[0]
		}
		isReached := func(operand *gorgonia.Node) bool {
			return operand.Deriv() != nil && operand.Deriv().ID() >= source.ID()
		}
		if !slices.ContainsFunc(Children(n), isReached) {
			return fmt.Errorf("the gradient of %s is lost, since a second gorgonia.Grad keeps the gradients "+
				"of the first: add up the costs and call Grad once, or build a graph for each", n.Name())
		}
	}
	return nil
}
