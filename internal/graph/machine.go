package graph

import (
	"reflect"
	"runtime"
	"slices"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// machineNotes is what Run learns of a TapeMachine on its first run. It holds the
// ids of nodes, since a node might keep the machine from being collected.
type machineNotes struct {
	hasIdentity      bool    // an Iop, whose gradient only RunAll adds to a dual value
	stockInputs      []int64 // inputs that a stock op reads
	sharingGradients []int64 // inputs whose gradient needs memory of its own
}

var notesByMachine sync.Map // from weak.Pointer[byte] to *machineNotes

// prepare returns the notes on a TapeMachine. The first call also repairs its program.
func prepare(vm gorgonia.VM) (*machineNotes, error) {
	address := (*byte)(reflect.ValueOf(vm).UnsafePointer())
	key := weak.Make(address)
	if notes, ok := notesByMachine.Load(key); ok {
		return notes.(*machineNotes), nil
	}
	if err := repairProgram(vm); err != nil {
		return nil, err
	}
	notes := study(vm)
	notesByMachine.Store(key, notes)
	runtime.AddCleanup(address, func(key weak.Pointer[byte]) { notesByMachine.Delete(key) }, key)
	return notes, nil
}

// repairProgram checks and repairs a machine's nodes, and brings its program up to date.
func repairProgram(vm gorgonia.VM) error {
	tape, _ := madeBy(gorgonia.NewTapeMachine, vm)
	order := programOrder(tape.Prog())
	if err := check(order); err != nil {
		return err
	}
	repair(order)
	hasInstruction := executed(tape.Prog())
	isSkipped := func(n *gorgonia.Node) bool {
		return !isLeaf(n) && KindOf(n) != Statement && hasInstruction[n.ID()] != n
	}
	if !slices.ContainsFunc(order, isSkipped) {
		refreshOps(tape.Prog())
		return nil
	}
	g := tape.Prog().Graph()
	if len(g.AllNodes()) != len(order) { // the graph has grown since
		g = g.ExactSubgraphRoots(order...)
		if err := Check(g); err != nil {
			return err
		}
	}
	program, registers, err := gorgonia.Compile(g)
	if err == nil {
		gorgonia.WithPrecompiled(program, registers)(vm)
	}
	return err
}

func study(vm gorgonia.VM) *machineNotes {
	tape, _ := madeBy(gorgonia.NewTapeMachine, vm)
	order := programOrder(tape.Prog())
	notes := new(machineNotes)
	for _, n := range order {
		if _, isIdentity := n.Op().(gorgonia.Iop); isIdentity {
			notes.hasIdentity = true
		}
		if _, ours := n.Op().(*node); ours {
			continue
		}
		for _, child := range Children(n) {
			if child.IsVar() && KindOf(n) != Statement && !slices.Contains(notes.stockInputs, child.ID()) {
				notes.stockInputs = append(notes.stockInputs, child.ID())
			}
		}
	}
	for _, n := range analyse(order).sharingGradients(order) {
		if !bindsDual(vm, n) {
			notes.sharingGradients = append(notes.sharingGradients, n.ID())
		}
	}
	return notes
}

// ownHeaders binds each input to a new header for the same memory, until restore
// is called. A stock Mul transposes its operand's header while it works, which
// would mislead a graph on another goroutine that shares the tensor.
func ownHeaders(g *gorgonia.ExprGraph, inputs []int64) (restore func()) {
	type binding struct {
		input *gorgonia.Node
		value *tensor.Dense
	}
	replaced := make([]binding, 0, len(inputs))
	for _, id := range inputs {
		n := g.Node(id).(*gorgonia.Node)
		// A shallow clone of a transposed tensor still shares part of its header.
		t, ok := n.Value().(*tensor.Dense)
		if !ok || t.RequiresIterator() {
			continue
		}
		if err := gorgonia.Let(n, t.ShallowClone()); err == nil {
			replaced = append(replaced, binding{n, t})
		}
	}
	return func() {
		for _, b := range replaced {
			_ = gorgonia.Let(b.input, b.value) // it has accepted the clone
		}
	}
}

// copyGradients makes Node.Grad return a copy for each input. Stock solvers write
// into a gradient as they use it, which would ruin one that shares its memory.
func copyGradients(g *gorgonia.ExprGraph, inputs []int64) error {
	for _, id := range inputs {
		n := g.Node(id).(*gorgonia.Node)
		grad := n.Deriv().Value()
		if _, onDevice := grad.(*Tensor); onDevice || !gorgonia.TypeOf(grad).Eq(gorgonia.TypeOf(n.Value())) {
			continue // no stock solver takes it
		}
		own, err := gorgonia.CloneValue(grad)
		if err != nil {
			return err
		}
		gorgonia.WithGrad(own)(n)
	}
	return nil
}
