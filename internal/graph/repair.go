package graph

import (
	"math"
	"slices"

	"gorgonia.org/gorgonia"
)

// Gorgonia's compiler lets an op write into its operand once no later node reads
// that operand, but it does not know that another node, such as a Reshape, may show
// the same memory. It also takes two nodes with the same 32-bit hash for one.

// repair changes the nodes that Gorgonia would get wrong, if they run in the given order.
func repair(order gorgonia.Nodes) {
	mendWrongOps(order)
	separateHashes(order)
	memory := analyse(order)
	for i, n := range order {
		operand := overwritable(n)
		if operand != nil && memory.lastUse[operand] == i && memory.neededAfter(operand, i) {
			mend(n, n.Op().Do)
		}
	}
}

// separateHashes gives each computed node a hash of its own.
func separateHashes(order gorgonia.Nodes) {
	taken := map[uint32]bool{}
	for _, n := range order {
		if isLeaf(n) {
			taken[n.Hashcode()] = true
		}
	}
	for _, n := range order {
		if isLeaf(n) {
			continue
		}
		for taken[n.Hashcode()] {
			setHash(n, n.Hashcode()+1)
		}
		taken[n.Hashcode()] = true
	}
}

func isLeaf(n *gorgonia.Node) bool { return len(Children(n)) == 0 }

// overwritable returns the operand that n writes into if it is the last to read it.
func overwritable(n *gorgonia.Node) *gorgonia.Node {
	if _, can := n.Op().(gorgonia.UsePreallocDoer); !can || n.Op().OverwritesInput() < 0 || n.Op().CallsExtern() {
		return nil
	}
	return Children(n)[n.Op().OverwritesInput()]
}

// liveness says which memory each node may show, and until when it is needed.
// Memory is known by its owner, the node whose result it first held.
type liveness struct {
	owners   map[*gorgonia.Node]gorgonia.Nodes
	lastUse  map[*gorgonia.Node]int // the position of a node's last reader
	lastNeed map[*gorgonia.Node]int // the same for an owner, over all nodes that show its memory
}

// afterRun is the last use of what the caller keeps, such as inputs, their gradients and final results.
const afterRun = math.MaxInt

func analyse(order gorgonia.Nodes) liveness {
	l := liveness{map[*gorgonia.Node]gorgonia.Nodes{}, map[*gorgonia.Node]int{}, map[*gorgonia.Node]int{}}
	for i, n := range order {
		_, ours := n.Op().(*node)
		owners := gorgonia.Nodes{n}
		for _, child := range Children(n) {
			l.lastUse[child] = i
			if !ours && !allocates(n) {
				owners = append(owners, l.owners[child]...)
			}
		}
		l.owners[n] = owners.Set()
	}
	for _, n := range order {
		if isLeaf(n) || slices.ContainsFunc(n.DerivOf(), (*gorgonia.Node).IsVar) {
			l.lastUse[n] = afterRun // as the compiler knows
		}
		need, isRead := l.lastUse[n]
		isResult := !isRead && KindOf(n) != Statement
		if isResult || isRemoteOutput(n) {
			need = afterRun
		}
		for _, owner := range l.owners[n] {
			l.lastNeed[owner] = max(l.lastNeed[owner], need)
		}
	}
	return l
}

// isRemoteOutput reports whether n is an output of ours on a device. Unlike one on
// the host, it is not shielded by a copy, and it may be a model's own weights.
func isRemoteOutput(n *gorgonia.Node) bool {
	ours, ok := n.Op().(*node)
	return ok && ours.result.remote
}

// neededAfter reports whether n's memory may be read after position i.
func (l liveness) neededAfter(n *gorgonia.Node, i int) bool {
	return slices.ContainsFunc(l.owners[n], func(owner *gorgonia.Node) bool { return l.lastNeed[owner] > i })
}

// sharingGradients returns the inputs whose gradient may be in the memory of an
// input, of a constant, or of an earlier input's gradient.
func (l liveness) sharingGradients(order gorgonia.Nodes) (inputs gorgonia.Nodes) {
	claimed := map[*gorgonia.Node]bool{}
	isTaken := func(owner *gorgonia.Node) bool { return claimed[owner] || isLeaf(owner) }
	for _, n := range order {
		if !n.IsVar() {
			continue
		}
		if slices.ContainsFunc(l.owners[n.Deriv()], isTaken) {
			inputs = append(inputs, n)
		}
		for _, owner := range l.owners[n.Deriv()] {
			claimed[owner] = true
		}
	}
	return inputs
}
