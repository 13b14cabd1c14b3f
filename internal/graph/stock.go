package graph

// This file and rules.go reach beyond the API of Gorgonia v0.9.18: to the names and
// printed text of its unexported ops, and to private fields. stock_test.go fails if
// any of that changes.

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

// isStock reports whether n is the element-wise stock op that prints as name.
func isStock(n *gorgonia.Node, name string) bool {
	return strings.HasPrefix(stockType(n), "elem") && OpName(n) == name
}

const stockPackage = "gorgonia.org/gorgonia"

// stockOp returns the struct behind n's op, from before any mending.
func stockOp(n *gorgonia.Node) reflect.Value {
	op := n.Op()
	if wrapped, ok := op.(*mended); ok {
		op = wrapped.Op
	}
	return reflect.Indirect(reflect.ValueOf(op))
}

// stockType returns the name of the type of n's op, if Gorgonia defines it.
func stockType(n *gorgonia.Node) string {
	op := stockOp(n)
	if !op.IsValid() || op.Type().PkgPath() != stockPackage {
		return ""
	}
	return op.Type().Name()
}

// setting returns a private field of n's stock op.
func setting(n *gorgonia.Node, name string) reflect.Value { return stockOp(n).FieldByName(name) }

// allocatingOps never return an operand's memory, unless told to work in place.
// Any other stock op is taken to do so, as Reshape does.
var allocatingOps = []string{
	"elemBinOp", "elemUnaryOp", "linAlgBinOp", "sumOp", "maxOp", "sizeOp", "repeatOp", "sliceOp", "sliceIncrOp",
}

func allocates(n *gorgonia.Node) bool { return slices.Contains(allocatingOps, stockType(n)) }

// sliceOf returns what n takes of its operand, if it is a Slice with bounds.
func sliceOf(n *gorgonia.Node) (s slice, ok bool) {
	if stockType(n) != "sliceOp" {
		return s, false
	}
	bounds := *field[tensor.Slice](n.Op(), "Slice")
	if bounds == nil {
		return s, false
	}
	axis := int(setting(n, "along").Int())
	return slice{node: n, source: Children(n)[0], axis: axis, start: bounds.Start(), end: bounds.End()}, true
}

// readValue returns what a Read has last copied, or nil for any other node.
func readValue(n *gorgonia.Node) gorgonia.Value {
	if stockType(n) != "readOp" {
		return nil
	}
	return *(*gorgonia.Value)(setting(n, "into").UnsafePointer())
}

// sliceHashPeriod is the distance at which two slices hash alike: each bound counts as one byte.
const sliceHashPeriod = 256

// madeTwice reports whether Gorgonia is known to have returned n for a second node
// that it was asked to make. It then lists n once more among the consumers of n's
// operand. Grad and Compile move such repeats past the end of the list, where
// they stay until more consumers are added.
func madeTwice(n *gorgonia.Node) bool {
	listed := listedConsumers(Children(n)[0])
	return occursTwice(listed[:cap(listed)], n)
}

// inputMadeTwice is madeTwice for an input, which Gorgonia lists among the leaves each time.
func inputMadeTwice(n *gorgonia.Node) bool {
	return occursTwice(*field[gorgonia.Nodes](n.Graph(), "leaves"), n)
}

func occursTwice(nodes gorgonia.Nodes, n *gorgonia.Node) bool {
	return slices.Contains(nodes[slices.Index(nodes, n)+1:], n)
}

func listedConsumers(n *gorgonia.Node) gorgonia.Nodes {
	return (*field[map[*gorgonia.Node]gorgonia.Nodes](n.Graph(), "to"))[n]
}

// consumers returns the nodes that have n as an operand, each once.
func consumers(n *gorgonia.Node) gorgonia.Nodes { return slices.Clone(listedConsumers(n)).Set() }

func isUnnamed(n *gorgonia.Node) bool { return *field[string](n, "name") == "" }

// forgetPlaces makes g look up each id afresh.
func forgetPlaces(g *gorgonia.ExprGraph) { clear(*field[map[int64]int](g, "byID")) }

func setOp(n *gorgonia.Node, op gorgonia.Op) { *field[gorgonia.Op](n, "op") = op }

// setHash replaces the hash that n has already computed.
func setHash(n *gorgonia.Node, hash uint32) { *field[uint32](n, "hash") = hash }

// programOrder returns the nodes of a TapeMachine's program in the order that they run.
func programOrder(program any) gorgonia.Nodes { return *field[gorgonia.Nodes](program, "sorted") }

// executed returns the nodes that a program has instructions for, by id. A node is
// missing if the compiler took it for another.
func executed(program any) map[int64]*gorgonia.Node {
	return *field[map[int64]*gorgonia.Node](program, "r")
}

// refreshOps makes each instruction of a program execute the op that its node has now.
func refreshOps(program any) {
	nodes := executed(program)
	for _, instruction := range reflect.ValueOf(program).Elem().FieldByName("instructions").Seq2() {
		if t := instruction.Elem().Type(); t.String() == "*gorgonia.execOp" {
			exec := reflect.NewAt(t.Elem(), instruction.Elem().UnsafePointer()).Interface()
			*field[gorgonia.Op](exec, "op") = nodes[*field[int64](exec, "id")].Op()
		}
	}
}

// hideRegisters keeps a TapeMachine's method Run from binding every node to its register
// at the end, when another node may have taken that over.
func hideRegisters[Registers any](machine gorgonia.VM, registers Registers) (restore func()) {
	var none Registers
	held := field[Registers](machine, "locMap")
	*held = none
	return func() { *held = registers }
}

// watches reports whether a TapeMachine looks out for values such as NaN, or logs them.
func watches(machine gorgonia.VM) bool { return flagsOf(machine)&^unwatchingFlags() != 0 }

// bindsDual reports whether a TapeMachine adds up n's gradient in a dual value.
func bindsDual(machine gorgonia.VM, n *gorgonia.Node) bool {
	listed := *field[gorgonia.Nodes](machine, "bindNodesDV")
	return flagsOf(machine)&dualFlag() != 0 && (len(listed) == 0 || listed.Contains(n))
}

var (
	unwatchingFlags = sync.OnceValue(func() uint32 {
		return flagsWith(gorgonia.BindDualValues(), gorgonia.TraceExec())
	})
	dualFlag = sync.OnceValue(func() uint32 { return flagsWith(gorgonia.BindDualValues()) &^ flagsWith() })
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
		panic(fmt.Sprintf("this is not Gorgonia v0.9.18: %T has no field %s of type %T", owner, name, *new(T)))
	}
	return (*T)(unsafe.Pointer(f.UnsafeAddr()))
}
