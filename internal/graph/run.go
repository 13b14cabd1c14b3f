package graph

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
)

// Run resets vm, runs it, and returns an error that errors.Is can see through.
func Run(vm gorgonia.VM) error {
	if vm == nil {
		return errors.New("the machine is nil")
	}
	if _, isLisp := madeBy(gorgonia.NewLispMachine, vm); isLisp {
		return errors.New("a LispMachine skips the forward pass once it is reset: use a TapeMachine")
	}
	err := execute(vm)
	var located interface{ Err() error }
	if errors.As(err, &located) {
		err = located.Err()
	}
	if ours, ok := errors.AsType[*opError](err); ok {
		return ours
	}
	return err
}

func execute(vm gorgonia.VM) (err error) {
	defer Recover(&err)
	vm.Reset()
	tape, ok := madeBy(gorgonia.NewTapeMachine, vm)
	if !ok {
		return vm.RunAll()
	}
	notes, err := prepare(vm)
	if err != nil {
		return err
	}
	g := tape.Prog().Graph()
	if err := checkPlacement(g); err != nil {
		return err
	}
	defer ownHeaders(g, notes.stockInputs)()
	// RunAll hands the program to another thread, which costs about 100 µs in a
	// virtual machine. The method Run does not, but it ignores options, and ends by
	// binding each node to its register, which must not have been reused.
	if hasOptions(vm) || notes.reusesRegisters {
		err = vm.RunAll()
	} else {
		err = runInstructions(tape.Prog(), tape.Run)
	}
	if err != nil {
		return err
	}
	return copyGradients(g, notes.sharingGradients)
}

// madeBy asserts that vm has the unexported type that a constructor returns.
func madeBy[M gorgonia.VM](_ func(*gorgonia.ExprGraph, ...gorgonia.VMOpt) M, vm gorgonia.VM) (M, bool) {
	m, ok := vm.(M)
	return m, ok
}

// checkPlacement finds a stock op that would be given a device tensor. Some
// would panic on the machine's goroutine, which ends the process.
func checkPlacement(g *gorgonia.ExprGraph) error {
	if !slices.ContainsFunc(g.AllNodes(), startsOnDevice) {
		return nil
	}
	known := map[*gorgonia.Node]bool{}
	var onDevice func(*gorgonia.Node) bool
	onDevice = func(n *gorgonia.Node) bool {
		is, ok := known[n]
		if !ok {
			ours, _ := n.Op().(*node)
			is = startsOnDevice(n) ||
				ours != nil && ours.result.follows != nil && onDevice(ours.result.follows) ||
				KindOf(n) == Add && slices.ContainsFunc(Children(n), onDevice)
			known[n] = is
		}
		return is
	}
	for _, n := range g.AllNodes() {
		if _, ours := n.Op().(*node); ours || n.Op() == nil || KindOf(n) == Add || KindOf(n) == Statement {
			continue
		}
		for _, child := range Children(n) {
			if onDevice(child) {
				return fmt.Errorf("%s would get %s, but %w", n.Name(), child.Name(), errOnDevice)
			}
		}
	}
	return nil
}

func startsOnDevice(n *gorgonia.Node) bool {
	if ours, ok := n.Op().(*node); ok {
		return ours.result.remote
	}
	_, is := n.Value().(*Tensor)
	return is && n.IsVar()
}

// Children returns the operands of n, in order.
func Children(n *gorgonia.Node) (children gorgonia.Nodes) {
	if n.Graph() == nil {
		return nil
	}
	for operands := n.Graph().From(n.ID()); operands != nil && operands.Next(); {
		children = append(children, operands.Node().(*gorgonia.Node))
	}
	return children
}
