package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
)

// Run resets a TapeMachine and runs it. Unlike that of RunAll, its error can be
// inspected with [errors.Is] and [errors.As]. It also refuses a graph in which a
// stock op would be given a tensor that lives on a GPU.
func Run(vm gorgonia.VM) error { return graph.Run(vm) }

// Number is a type that [Values] converts to.
type Number interface {
	float32 | float64 | int | int32 | int64
}

// Values returns a copy of n's value in row-major order, wherever it lives. A
// float node cannot be read as integers. After a run that failed, a value may be
// that of an earlier run, or incomplete.
//
// For a node of this module the result is right whatever consumes the node. A
// stock node may have been overwritten by its consumer; use [gorgonia.Read] there.
func Values[T Number](n *Node) ([]T, error) {
	values, err := graph.Values[T](n)
	return values, graph.Fail("Values", err)
}

// Check reports two ways in which Gorgonia can silently compute a wrong result: two
// different nodes with the same 32-bit hash, of which it runs only one (the odds
// are about 1% at 10,000 nodes), or an input of one of our ops that a stock op
// overwrites through a Reshape. Call it once, after [gorgonia.Grad].
//
// It cannot see nodes that merged as they were made; docs/gorgonia.md lists those.
func Check(g *gorgonia.ExprGraph) error { return graph.Fail("Check", graph.Check(g)) }
