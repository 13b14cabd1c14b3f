package graph

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// Check reports two different nodes with one hash, which Gorgonia's compiler
// would take for the same node.
func Check(g *gorgonia.ExprGraph) error {
	if g == nil {
		return errors.New("the graph is nil")
	}
	byHash := map[uint32]*gorgonia.Node{}
	for _, n := range g.AllNodes() {
		if other := byHash[n.Hashcode()]; other != nil && !alike(n, other) {
			return fmt.Errorf("nodes %s and %s both hash to %#08x, so Gorgonia would run one in place of the other: rename an input that feeds either",
				other.Name(), n.Name(), n.Hashcode())
		}
		byHash[n.Hashcode()] = n
	}
	return nil
}

// alike reports whether two nodes compute the same thing.
func alike(a, b *gorgonia.Node) bool {
	if a == b {
		return true
	}
	return a.Op() != nil && b.Op() != nil && a.Op().Hashcode() == b.Op().Hashcode() &&
		slices.EqualFunc(Children(a), Children(b), alike)
}
