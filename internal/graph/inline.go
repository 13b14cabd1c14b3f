package graph

import (
	"reflect"
	"sync"
	"unsafe"

	"gorgonia.org/gorgonia"
)

// RunAll locks its thread and hands the program to another goroutine, so each run
// waits for two threads to wake: about 100 µs in a virtual machine, as long as
// sampling a token takes on a GPU. A TapeMachine's method Run executes the same
// instructions on the caller's goroutine, but only reflection gets at them.

// runInline runs a TapeMachine through its method Run, and reports false, having
// done nothing, wherever that could differ from RunAll.
func runInline[Register comparable, Fragment any](vm gorgonia.VM, registers map[*gorgonia.Node]Register, run func(Fragment) error) (ran bool, err error) {
	machine := reflect.ValueOf(vm).Elem()
	// Run knows nothing of watching and tracing.
	if flags, known := flagsOf(machine); !known || flags&^defaultFlags() != 0 {
		return false, nil
	}
	// It ends by binding each node to its register, which must not have been reused.
	used := make(map[Register]struct{}, len(registers))
	for _, r := range registers {
		used[r] = struct{}{}
	}
	program := machine.FieldByName("p")
	if len(used) != len(registers) || program.Kind() != reflect.Pointer {
		return false, nil
	}
	instructions := program.Elem().FieldByName("instructions")
	if !instructions.IsValid() || instructions.Type() != reflect.TypeFor[Fragment]() {
		return false, nil
	}
	ran = true
	defer Recover(&err)
	return ran, run(*(*Fragment)(unsafe.Pointer(instructions.UnsafeAddr())))
}

func flagsOf(machine reflect.Value) (flags uint64, known bool) {
	run, log := machine.FieldByName("runFlags"), machine.FieldByName("logFlags")
	if !run.CanUint() || !log.CanUint() {
		return 0, false
	}
	return run.Uint() | log.Uint()<<32, true
}

// defaultFlags are those of a machine without options.
var defaultFlags = sync.OnceValue(func() uint64 {
	g := gorgonia.NewGraph()
	gorgonia.NewScalar(g, gorgonia.Float32)
	flags, _ := flagsOf(reflect.ValueOf(gorgonia.NewTapeMachine(g)).Elem())
	return flags
})
