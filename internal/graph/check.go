package graph

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// Check looks for the two ways in which Gorgonia runs a sound graph wrongly.
func Check(g *gorgonia.ExprGraph) (err error) {
	if g == nil {
		return errors.New("the graph is nil")
	}
	defer Recover(&err)
	if err := checkHashes(g); err != nil {
		return err
	}
	return checkAliases(g)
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

// checkAliases finds an input of one of our ops that a stock op overwrites first.
// The compiler lets an op work in place once its operand is no longer needed,
// without knowing that a Reshape shares its source's memory.
func checkAliases(g *gorgonia.ExprGraph) error {
	if !slices.ContainsFunc(g.AllNodes(), isReshape) {
		return nil
	}
	_, registers, err := gorgonia.Compile(g)
	if err != nil {
		return err
	}
	order, err := gorgonia.Sort(g)
	if err != nil {
		return err
	}
	// A node shows the content that its writer left in some node's memory.
	type content struct{ memory, writer *gorgonia.Node }
	shows, lastWriter := map[*gorgonia.Node]content{}, map[*gorgonia.Node]*gorgonia.Node{}
	for _, n := range slices.Backward(order) {
		children := Children(n)
		if isReshape(n) {
			shows[n] = shows[children[0]]
			continue
		}
		memory := n
		if _, inPlace := n.Op().(gorgonia.UsePreallocDoer); inPlace {
			if at := n.Op().OverwritesInput(); at >= 0 && registers[children[at]] == registers[n] {
				memory = shows[children[at]].memory
			}
		}
		for _, child := range children {
			if c := shows[child]; lastWriter[c.memory] != c.writer && readsValueOf(n, child) {
				return fmt.Errorf("%s overwrites %s before %s reads it, since a Reshape shares their memory: give the op its input without the Reshape",
					lastWriter[c.memory].Name(), child.Name(), n.Name())
			}
		}
		shows[n], lastWriter[memory] = content{memory, n}, n
	}
	return nil
}

// readsValueOf reports whether n is one of our ops, and has child for more than its place in the order.
func readsValueOf(n, child *gorgonia.Node) bool {
	ours, ok := n.Op().(*node)
	producer, _ := child.Op().(*node)
	return ok && (producer == nil || producer.owner != ours.owner)
}
