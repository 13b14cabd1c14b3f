package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
)

// Run resets a TapeMachine and runs it. Unlike that of RunAll, its error can be
// inspected with [errors.Is] and [errors.As]. It also refuses a graph in which a
// stock op would be given a tensor that lives on a GPU.
//
// Run gives the right result where RunAll alone does not: when a stock op would
// overwrite memory that a Reshape shares with a value still needed, when inputs
// share one gradient, which a stock solver would ruin, and when graphs on several
// goroutines share a tensor. The first run of a machine may compile it again.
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

// Check reports two ways in which Gorgonia silently takes one node for another:
// different nodes with the same 32-bit hash (the odds are about 1% at 10,000
// nodes), and slices of one node whose bounds differ by a multiple of 256. It also
// stops stock ops from overwriting memory that is still needed, as [Run] does, for
// every machine made afterwards. Call it once, after [gorgonia.Grad].
//
// It cannot see inputs or constants that merged as they were made; see docs/gorgonia.md.
func Check(g *gorgonia.ExprGraph) error { return graph.Fail("Check", graph.Check(g)) }
