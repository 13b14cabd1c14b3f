package graph

// This file holds all that we know of Gorgonia v0.9.18 beyond its API: the names
// and printed text of its unexported ops, and some private fields. stock_test.go
// fails if any of it changes.

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// Kind is one of the stock ops that this module tells apart.
type Kind uint8

// The kinds.
const (
	Other Kind = iota
	Add
	Reshape
	Repeat
	Transpose // of a matrix
	MatMul    // Mul(x, w)
	MatVec    // Mul(w, x) for a vector x
	VecMat    // Mul(x, w) for a vector x, with w as its first operand
	Statement // Read or Set, which have no value
)

// KindOf returns the kind of n's op.
func KindOf(n *gorgonia.Node) Kind {
	switch name := stockType(n); {
	case n.Type() == nil:
		return Statement
	case name == "reshapeOp":
		return Reshape
	case name == "repeatOp":
		return Repeat
	case name == "elemBinOp" || name == "transposeOp" || name == "linAlgBinOp":
		return kindsByText[OpName(n)]
	}
	return Other
}

var kindsByText = map[string]Kind{"+": Add, "Aᵀ{1, 0}": Transpose, "A × B": MatMul, "A × b": MatVec, "Aᵀ × b": VecMat}

// OpName returns n's op as it prints, without the flag that binary ops add.
func OpName(n *gorgonia.Node) string { return strings.TrimSuffix(n.Op().String(), " false") }

// stockType returns the name of the type of n's op, if Gorgonia defines it.
func stockType(n *gorgonia.Node) string {
	op := n.Op()
	if wrapped, ok := op.(outOfPlace); ok {
		op = wrapped.Op
	}
	if op == nil {
		return ""
	}
	t := reflect.TypeOf(op)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.PkgPath() != "gorgonia.org/gorgonia" {
		return ""
	}
	return t.Name()
}

// allocatingOps never return an operand's memory, unless told to work in place.
// Any other stock op is taken to do so, as Reshape does.
var allocatingOps = []string{
	"elemBinOp", "elemUnaryOp", "linAlgBinOp", "sumOp", "maxOp", "sizeOp", "repeatOp", "sliceOp", "sliceIncrOp",
}

func allocates(n *gorgonia.Node) bool { return slices.Contains(allocatingOps, stockType(n)) }

// sliceBounds returns what n takes of its operand, if it is a Slice with bounds.
func sliceBounds(n *gorgonia.Node) (axis, start, end int, ok bool) {
	if stockType(n) != "sliceOp" {
		return 0, 0, 0, false
	}
	bounds := *field[tensor.Slice](n.Op(), "Slice")
	if bounds == nil {
		return 0, 0, 0, false
	}
	return *field[int](n.Op(), "along"), bounds.Start(), bounds.End(), true
}

// sliceHashPeriod is the distance at which two slices hash alike: each bound counts as one byte.
const sliceHashPeriod = 256

// madeTwice reports whether Gorgonia is known to have returned n for a second node
// that it was asked to make. It then lists n once more among the consumers of n's
// operand. Grad and Compile move such repeats past the end of the list, where
// they stay until more consumers are added.
func madeTwice(g *gorgonia.ExprGraph, n *gorgonia.Node) bool {
	consumers := (*field[map[*gorgonia.Node]gorgonia.Nodes](g, "to"))[Children(n)[0]]
	consumers = consumers[:cap(consumers)]
	return slices.Contains(consumers[slices.Index(consumers, n)+1:], n)
}

func setOp(n *gorgonia.Node, op gorgonia.Op) { *field[gorgonia.Op](n, "op") = op }

// setHash replaces the hash that n has already computed.
func setHash(n *gorgonia.Node, hash uint32) { *field[uint32](n, "hash") = hash }

// programOrder returns the nodes of a TapeMachine's program in the order that they run.
func programOrder(program any) gorgonia.Nodes { return *field[gorgonia.Nodes](program, "sorted") }

// executes reports whether a program has an instruction for n, which it lacks if
// the compiler took n for another node.
func executes(program any, n *gorgonia.Node) bool {
	return (*field[map[int64]*gorgonia.Node](program, "r"))[n.ID()] == n
}

// runInstructions gives all of a program to its machine's method Run.
func runInstructions[Fragment any](program any, run func(Fragment) error) error {
	return run(*field[Fragment](program, "instructions"))
}

// hasOptions reports whether a TapeMachine watches, traces or binds dual values.
func hasOptions(machine gorgonia.VM) bool { return flagsOf(machine)&^defaultFlags() != 0 }

// bindsDual reports whether a TapeMachine adds up n's gradient in a dual value.
func bindsDual(machine gorgonia.VM, n *gorgonia.Node) bool {
	listed := *field[gorgonia.Nodes](machine, "bindNodesDV")
	return flagsOf(machine)&dualFlag() != 0 && (len(listed) == 0 || listed.Contains(n))
}

var (
	defaultFlags = sync.OnceValue(func() uint32 { return flagsWith() })
	dualFlag     = sync.OnceValue(func() uint32 { return flagsWith(gorgonia.BindDualValues()) &^ defaultFlags() })
)

func flagsWith(opts ...gorgonia.VMOpt) uint32 {
	g := gorgonia.NewGraph()
	gorgonia.NewScalar(g, gorgonia.Float32)
	return flagsOf(gorgonia.NewTapeMachine(g, opts...))
}

func flagsOf(machine gorgonia.VM) uint32 {
	return uint32(*field[uint16](machine, "runFlags")) | uint32(*field[uint16](machine, "logFlags"))<<16
}

// field returns the address of a private field of the struct that owner points to.
// Check and Run turn its panic into an error.
func field[T any](owner any, name string) *T {
	f := reflect.ValueOf(owner).Elem().FieldByName(name)
	if !f.IsValid() || f.Type() != reflect.TypeFor[T]() {
		panic(fmt.Sprintf("this is not Gorgonia v0.9.18: %T has no field %s of type %v", owner, name, reflect.TypeFor[T]()))
	}
	return (*T)(unsafe.Pointer(f.UnsafeAddr()))
}
