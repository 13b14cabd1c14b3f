package graph

// Asked for a node that hashes like one that it has, Gorgonia returns that one, and the
// other is lost. This file finds the signs that two different nodes have merged so.

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// checkHashes finds two different nodes with one hash, unless separateHashes is enough for them.
// It is not for inputs, nor if an op on one of them may have been returned for the same op on the other.
func checkHashes(nodes gorgonia.Nodes) error {
	isBeyondRepair := func(n *gorgonia.Node) bool { return isLeaf(n) || slices.ContainsFunc(consumers(n), madeTwice) }
	byHash := map[uint32]*gorgonia.Node{}
	for _, n := range nodes {
		other := byHash[n.Hashcode()]
		byHash[n.Hashcode()] = n
		if other == nil || alike(n, other) || isLeaf(n) != isLeaf(other) {
			continue
		}
		if isBeyondRepair(n) || isBeyondRepair(other) {
			return fmt.Errorf("nodes %s and %s both hash to %#08x, so Gorgonia takes one for the other: "+
				"rename an input that feeds either", other.Name(), n.Name(), n.Hashcode())
		}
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

// checkUnnamedInputs finds inputs that have merged for want of names. One that is made again
// under its name is taken to be meant.
func checkUnnamedInputs(nodes gorgonia.Nodes) error {
	for _, n := range nodes {
		if n.IsVar() && isUnnamed(n) && inputMadeTwice(n) {
			return fmt.Errorf("several inputs of %v with shape %v and no name are all one node: "+
				"name each with gorgonia.WithName", n.Dtype(), n.Shape())
		}
	}
	return nil
}

// checkMerges finds a node that was asked for twice, and that hashes like another which
// could have been meant. The very same node made twice looks no different.
func checkMerges(nodes gorgonia.Nodes) error {
	for _, n := range nodes {
		if ours, ok := n.Op().(*node); ok && ours.mergeErr != nil {
			return ours.mergeErr
		}
		if s, ok := sliceOf(n); ok && s.hasTwin() && !cutsConcatGradient(s) && madeTwice(n) {
			return s.merged()
		}
		if stockType(n) == "softmaxOp" && madeTwice(n) {
			return fmt.Errorf("%s was made twice, and Gorgonia takes the SoftMax and the LogSoftMax of %s "+
				"for one node: make the SoftMax once, and take its Log", n.Name(), Children(n)[0].Name())
		}
	}
	return nil
}

// slice is a stock Slice with bounds.
type slice struct {
	node, source     *gorgonia.Node
	axis, start, end int
}

// hasTwin reports whether the axis has room for another slice with the same hash.
func (s slice) hasTwin() bool {
	return s.start >= sliceHashPeriod || s.end+sliceHashPeriod <= s.source.Shape()[s.axis]
}

func (s slice) merged() error {
	return fmt.Errorf("%s may stand for several slices along axis %d of shape %v, since Gorgonia compares bounds "+
		"modulo %d: reshape the axis into [parts, %d] and slice out each part by its index, or make the slice once "+
		"if the same one is meant", s.node.Name(), s.axis, s.source.Shape(), sliceHashPeriod, s.end-s.start)
}

// checkHalvedAxes finds merged slices after Grad has erased the record of them, as it does
// if at most half were lost. An axis that was split up then has whole periods read, and the rest
// never, while a slice is read twice. Slices from before one of our ops were checked in time.
func checkHalvedAxes(nodes gorgonia.Nodes) error {
	checked := int64(-1)
	for _, n := range nodes {
		if ours, ok := n.Op().(*node); ok && ours.differentiate != nil {
			checked = max(checked, n.ID())
		}
	}
	for _, n := range nodes {
		s, ok := sliceOf(n)
		if !ok || n.ID() < checked || !s.hasTwin() || !isReadTwice(n) {
			continue
		}
		length := s.source.Shape()[s.axis]
		if read := lengthRead(s.source, s.axis); read%sliceHashPeriod == 0 && read < length && length <= 2*read {
			return s.merged()
		}
	}
	return nil
}

// readers returns the consumers of n through which Grad has gone.
func readers(n *gorgonia.Node) gorgonia.Nodes {
	return slices.DeleteFunc(consumers(n), func(c *gorgonia.Node) bool { return c.Deriv() == nil })
}

// isReadTwice reports whether n, or a unary op on it, is an operand in two places.
func isReadTwice(n *gorgonia.Node) bool {
	all := readers(n)
	if len(all) != 1 {
		return len(all) > 1
	}
	operands := Children(all[0])
	if len(operands) == 1 {
		return isReadTwice(all[0])
	}
	return occursTwice(operands, n)
}

// lengthRead returns how much of an axis the readers of source take.
func lengthRead(source *gorgonia.Node, axis int) (length int) {
	for _, reader := range readers(source) {
		s, ok := sliceOf(reader)
		if !ok || s.axis != axis {
			return source.Shape()[axis]
		}
		length += s.end - s.start
	}
	return length
}

func isConcat(n *gorgonia.Node) bool { return stockType(n) == "concatOp" }

// cutsConcatGradient reports whether Grad has made s, to give a part of a Concat its gradient.
func cutsConcatGradient(s slice) bool { return slices.ContainsFunc(s.source.DerivOf(), isConcat) }

// checkConcatGradients finds a part of a Concat that has been given the gradient of another part.
func checkConcatGradients(nodes gorgonia.Nodes) error {
	for _, n := range nodes {
		if !isConcat(n) || n.Deriv() == nil {
			continue
		}
		want := slice{source: n.Deriv(), axis: int(setting(n, "axis").Int())}
		for _, part := range Children(n) {
			want.start = want.end
			want.end += part.Shape()[want.axis]
			isWanted := func(c *gorgonia.Node) bool {
				s, ok := sliceOf(c)
				return ok && s.axis == want.axis && s.start == want.start && s.end == want.end
			}
			if part.Deriv() != nil && !slices.ContainsFunc(consumers(want.source), isWanted) {
				return fmt.Errorf("%s would give %s the gradient of another part, since Gorgonia compares "+
					"bounds modulo %d: reshape each part to have an axis of length 1, and join them along that",
					n.Name(), part.Name(), sliceHashPeriod)
			}
		}
	}
	return nil
}
