package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// Check reports nodes that Gorgonia confuses, and repairs those that it would overwrite too early.
func Check(g *gorgonia.ExprGraph) (err error) {
	if g == nil {
		return errors.New("the graph is nil")
	}
	defer Recover(&err)
	if err := cmp.Or(checkHashes(g), checkSlices(g)); err != nil {
		return err
	}
	return repairGraph(g)
}

// checkHashes finds two different nodes with one hash, which the compiler would
// take for the same node.
func checkHashes(g *gorgonia.ExprGraph) error {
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

// checkSlices finds a Slice that Gorgonia returned in place of one with other
// bounds. The same slice made twice looks no different, so it is refused too if
// its axis has room for such another.
func checkSlices(g *gorgonia.ExprGraph) error {
	for _, n := range g.AllNodes() {
		if ours, ok := n.Op().(*node); ok && ours.sliceErr != nil {
			return ours.sliceErr
		}
		axis, start, end, ok := sliceBounds(n)
		if !ok || !madeTwice(g, n) {
			continue
		}
		if source := Children(n)[0]; start >= sliceHashPeriod || end+sliceHashPeriod <= source.Shape()[axis] {
			return fmt.Errorf("several slices along axis %d of %s, of shape %v, are all the node %s, since Gorgonia compares bounds modulo %d: "+
				"reshape the axis into [parts, %d] and slice out each part by its index, or make the slice once if the same one is meant",
				axis, source.Name(), source.Shape(), n.Name(), sliceHashPeriod, end-start)
		}
	}
	return nil
}
