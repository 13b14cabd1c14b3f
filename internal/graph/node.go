package graph

import (
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"slices"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// node is the gorgonia.Op of every node that this package adds: a forward pass,
// a backward pass, or the pick of one of their results.
type node struct {
	owner   *Op
	name    string
	ordered bool
	wrt     []bool // by child; missing entries are false
	result  *result

	do            func([]gorgonia.Value) error // nil for a pick
	differentiate func(children gorgonia.Nodes, output, upstream *gorgonia.Node) gorgonia.Nodes

	id       int64
	children []hm.Type
	self     *gorgonia.Node
	mergeErr error // found as the node was added, since gorgonia.Grad may erase the signs of merged nodes
}

var (
	_ gorgonia.SDOp = (*node)(nil)
	_ gorgonia.ADOp = (*node)(nil)
)

func (n *node) add(g *gorgonia.ExprGraph, children ...*gorgonia.Node) *gorgonia.Node {
	// Gorgonia merges nodes that hash alike, and closures cannot be hashed. An id
	// that depends on the graph alone keeps hashes the same from run to run.
	var previous *gorgonia.Node
	for _, other := range g.AllNodes() {
		n.id = max(n.id, other.ID()+1)
		if ours, ok := other.Op().(*node); ok && ours.ordered {
			previous = other
		}
	}
	if n.differentiate != nil {
		n.mergeErr = checkMerges(g.AllNodes())
	}
	children = slices.Clone(children)
	if n.ordered && previous != nil {
		children = append(children, previous)
	}
	for _, child := range children {
		n.children = append(n.children, child.Type())
	}
	n.self = gorgonia.NewUniqueNode(gorgonia.WithType(n.resultType()), gorgonia.WithOp(n),
		gorgonia.WithChildren(children), gorgonia.In(g), gorgonia.WithShape(n.result.shape...))
	return n.self
}

func (n *node) resultType() hm.Type {
	if len(n.result.shape) == 0 {
		return n.result.dtype
	}
	return gorgonia.TensorType{Dims: len(n.result.shape), Of: n.result.dtype}
}

// Do may run on a goroutine of the machine's, where a panic would end the process.
func (n *node) Do(values ...gorgonia.Value) (v gorgonia.Value, err error) {
	defer func() { err = Fail(n.owner.name, err) }()
	defer Recover(&err)
	if n.do != nil {
		if err := n.do(values); err != nil {
			return nil, err
		}
	}
	return n.result.value(n.self), nil
}

// Recover turns a panic into an error, when deferred.
func Recover(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}

func (n *node) DiffWRT(children int) []bool {
	wrt := make([]bool, children)
	copy(wrt, n.wrt)
	return wrt
}

func (n *node) SymDiff(children gorgonia.Nodes, output, upstream *gorgonia.Node) (gorgonia.Nodes, error) {
	if !slices.Contains(n.wrt, true) {
		return nil, Fail(n.name, errors.New("has no gradient"))
	}
	return n.differentiate(children, output, upstream), nil
}

// DoDiff exists because a LispMachine takes its absence for a zero gradient.
func (n *node) DoDiff(gorgonia.ExecutionContext, gorgonia.Nodes, *gorgonia.Node) error {
	return Fail(n.owner.name, errors.New("a LispMachine cannot differentiate this op: "+
		"use gorgonia.Grad and a TapeMachine"))
}

func (n *node) Type() hm.Type {
	return hm.NewFnType(append(slices.Clone(n.children), n.resultType())...)
}

func (n *node) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) {
	return n.result.shape.Clone(), nil
}

func (n *node) Arity() int            { return len(n.children) }
func (n *node) ReturnsPtr() bool      { return false }
func (n *node) CallsExtern() bool     { return false }
func (n *node) OverwritesInput() int  { return -1 }
func (n *node) String() string        { return n.name }
func (n *node) WriteHash(h hash.Hash) { _, _ = fmt.Fprintf(h, "logitless %s %d", n.name, n.id) }

func (n *node) Hashcode() uint32 {
	h := fnv.New32a()
	n.WriteHash(h)
	return h.Sum32()
}
