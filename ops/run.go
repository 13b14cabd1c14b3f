package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
)

// Run resets a TapeMachine and runs it. Unlike that of RunAll, its error can be
// inspected with [errors.Is] and [errors.As].
//
// Before a machine's first run, it repairs the nodes that Gorgonia would get wrong,
// such as a SoftMax, or an Add that would overwrite a value still needed. A node that
// cannot be repaired is an error, which names it and the remedy. See docs/gorgonia.md.
func Run(vm gorgonia.VM) error { return graph.Run(vm) }

// Number is a type that [Values] converts to.
type Number interface {
	float32 | float64 | int | int32 | int64
}

// Values returns a copy of n's value in row-major order, wherever it lives. A
// float node cannot be read as integers. After a run that failed, a value may be
// that of an earlier run, or incomplete.
//
// A stock op such as Add may work in the memory of a stock node that it consumes.
// Reading that node is then an error, unless the graph has a [gorgonia.Read] of it.
func Values[T Number](n *Node) ([]T, error) {
	values, err := graph.Values[T](n)
	return values, graph.Fail("Values", err)
}

// Check makes the repairs and reports the errors of [Run] without running anything.
// The repairs of nodes hold for every machine that is made afterwards, even under RunAll.
func Check(g *gorgonia.ExprGraph) error { return graph.Fail("Check", graph.Check(g)) }
