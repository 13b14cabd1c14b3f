package graph

import (
	"errors"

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
	// RunAll hands the program to another thread, which costs about 100 µs in a virtual
	// machine, and where a panic ends the process. But only RunAll watches values.
	if watches(vm) || notes.hasIdentity {
		err = vm.RunAll()
	} else {
		err = runInstructions(vm, tape.Prog(), tape.LocMap(), tape.Run)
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

// runInstructions gives a program to its machine's method Run, one instruction at
// a time, so that an error or a panic can be put down to its node.
func runInstructions[Registers any, Fragment ~[]Instruction, Instruction interface{ ID() int64 }](
	machine gorgonia.VM, program any, registers Registers, run func(Fragment) error,
) (err error) {
	defer hideRegisters(machine, registers)()
	var running int64
	defer func() { err = failAt(program, running, err) }()
	defer Recover(&err)
	instructions := *field[Fragment](program, "instructions")
	for i, instruction := range instructions {
		running = instruction.ID()
		if err := run(instructions[i : i+1]); err != nil {
			return err
		}
	}
	return nil
}

// failAt heads the failure of a stock op with the name of its node.
func failAt(program any, id int64, err error) error {
	if _, isNamed := errors.AsType[*opError](err); isNamed || err == nil {
		return err
	}
	if n := executed(program)[id]; n != nil && n.Op() != nil {
		return Fail(n.Name(), err)
	}
	return err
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
