package graph

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func TestOnlyAnAddThatDoesHarmStopsWorkingInPlace(t *testing.T) {
	for _, sourceIsNeeded := range []bool{false, true} {
		g := gorgonia.NewGraph()
		source := must(gorgonia.Neg(counting(g, "x", 1, 2)))
		result := must(gorgonia.Add(must(gorgonia.Reshape(source, tensor.Shape{2})), counting(g, "addend", 2)))
		if sourceIsNeeded {
			must(gorgonia.Mul(source, result))
		}
		vm := gorgonia.NewTapeMachine(g)
		program := vm.Prog()
		require.NoError(t, Run(vm))
		require.Same(t, program, vm.Prog(), "nothing is compiled again")
		require.Equal(t, sourceIsNeeded, result.Value().Uintptr() != source.Value().Uintptr())
	}
}

func TestAReadDoesNotStopWorkInPlace(t *testing.T) {
	g := gorgonia.NewGraph()
	x := counting(g, "x", 2)
	source := must(gorgonia.Neg(x))
	read := gorgonia.Read(source, new(gorgonia.Value))
	sum := must(gorgonia.Add(source, x))
	repair(gorgonia.Nodes{x, source, read, sum})
	require.Equal(t, source, overwritable(sum))
}

func TestRunSeparatesNodesWithOneHash(t *testing.T) {
	g := gorgonia.NewGraph()
	x := counting(g, "x", 2)
	square, negated, cube := must(gorgonia.Square(x)), must(gorgonia.Neg(x)), must(gorgonia.Cube(x))
	sum := must(gorgonia.ReduceAdd(gorgonia.Nodes{square, negated, cube, counting(g, "y", 2)}))
	setHash(negated, square.Hashcode())
	setHash(cube, g.ByName("y")[0].Hashcode())
	require.NoError(t, Run(gorgonia.NewTapeMachine(g)))
	require.Equal(t, []float64{2, 12}, sum.Value().Data())
}

func TestOpsOnNodesWithOneHashAreRefused(t *testing.T) {
	g := gorgonia.NewGraph()
	x := counting(g, "x", 2)
	square, cube := must(gorgonia.Square(x)), must(gorgonia.Cube(x))
	delete(*field[map[uint32]*gorgonia.Node](g, "byHash"), cube.Hashcode())
	setHash(cube, square.Hashcode())
	(*field[map[uint32]*gorgonia.Node](g, "byHash"))[cube.Hashcode()] = nil
	(*field[map[uint32]gorgonia.Nodes](g, "evac"))[cube.Hashcode()] = gorgonia.Nodes{square, cube}
	require.Same(t, must(gorgonia.Tanh(square)), must(gorgonia.Tanh(cube)))
	require.ErrorContains(t, Run(gorgonia.NewTapeMachine(g)), cube.Name())
}

func TestNotesGoWithTheirMachine(t *testing.T) {
	g := gorgonia.NewGraph()
	must(gorgonia.Neg(counting(g, "x", 2)))
	require.NoError(t, Run(gorgonia.NewTapeMachine(g)))
	require.Eventually(t, func() bool {
		runtime.GC()
		for range notesByMachine.Range {
			return false
		}
		return true
	}, time.Minute, 10*time.Millisecond)
}
