package testenv

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Graph builds and runs one graph in a test, which it fails on any error.
type Graph struct {
	*gorgonia.ExprGraph
	Env
	t  require.TestingT
	vm gorgonia.VM
}

// Graph starts a graph.
func (e Env) Graph(t require.TestingT) *Graph {
	return &Graph{ExprGraph: gorgonia.NewGraph(), Env: e, t: t}
}

// Options returns opts with the device added.
func (g *Graph) Options(opts ...ops.Option) []ops.Option {
	return append([]ops.Option{ops.WithDevice(g.Device)}, opts...)
}

// Dense returns data as a tensor of the dtype. Without a shape it is a vector.
func (g *Graph) Dense(data []float64, shape ...int) *tensor.Dense {
	if shape == nil {
		shape = []int{len(data)}
	}
	dense := tensor.New(tensor.Of(g.Dtype), tensor.WithShape(shape...))
	for i, x := range data {
		if g.Dtype == gorgonia.Float64 {
			dense.SetF64(i, x)
		} else {
			dense.SetF32(i, float32(x))
		}
	}
	return dense
}

// Bound adds a node that is bound to value.
func (g *Graph) Bound(name string, value tensor.Tensor) *gorgonia.Node {
	return gorgonia.NodeFromAny(g.ExprGraph, value, gorgonia.WithName(name))
}

// Floats adds a float input on the host.
func (g *Graph) Floats(name string, data []float64, shape ...int) *gorgonia.Node {
	return g.Bound(name, g.Dense(data, shape...))
}

// Scalar adds a float scalar.
func (g *Graph) Scalar(name string, x float64) *gorgonia.Node {
	return gorgonia.NodeFromAny(g.ExprGraph, g.Dense([]float64{x}).Get(0), gorgonia.WithName(name))
}

// Resident adds a float input that lives on the device.
func (g *Graph) Resident(name string, data []float64, shape ...int) *gorgonia.Node {
	uploaded, err := g.Device.Upload(g.Dense(data, shape...))
	require.NoError(g.t, err)
	return g.Bound(name, uploaded)
}

// Ints adds an Int input.
func (g *Graph) Ints(name string, data []int, shape ...int) *gorgonia.Node {
	if shape == nil {
		shape = []int{len(data)}
	}
	return g.Bound(name, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)))
}

// Must unwraps the result of a graph constructor.
func (g *Graph) Must(n *gorgonia.Node, err error) *gorgonia.Node {
	require.NoError(g.t, err)
	return n
}

// Dot returns the scalar Σ n·weights.
func (g *Graph) Dot(n *gorgonia.Node, weights []float64) *gorgonia.Node {
	w := g.Floats(fmt.Sprint("weights of ", n.ID()), weights, n.Shape()...)
	return g.Must(gorgonia.Sum(g.Must(gorgonia.HadamardProd(n, w))))
}

// Grad differentiates cost with respect to the nodes that are not nil.
func (g *Graph) Grad(cost *gorgonia.Node, wrt ...*gorgonia.Node) {
	var present gorgonia.Nodes
	for _, n := range wrt {
		if n != nil {
			present = append(present, n)
		}
	}
	_, err := gorgonia.Grad(cost, present...)
	require.NoError(g.t, err)
}

// Try runs the graph.
func (g *Graph) Try() error {
	if g.vm == nil {
		g.vm = gorgonia.NewTapeMachine(g.ExprGraph)
	}
	return ops.Run(g.vm)
}

// Run runs the graph, which must succeed.
func (g *Graph) Run() { require.NoError(g.t, g.Try()) }

// Values reads a node.
func (g *Graph) Values(n *gorgonia.Node) []float64 {
	values, err := ops.Values[float64](n)
	require.NoError(g.t, err)
	return values
}

// Near requires n's value to be want, at the accuracy of a log-probability.
func (g *Graph) Near(want []float64, n *gorgonia.Node) {
	tolerance, _ := g.Tolerance()
	Near(g.t, n.Name(), want, g.Values(n), tolerance)
}

// GradNear requires the gradient of n to be want.
func (g *Graph) GradNear(want []float64, n *gorgonia.Node) {
	_, tolerance := g.Tolerance()
	Near(g.t, "gradient of "+n.Name(), want, g.Values(n.Deriv()), tolerance*Largest(want))
}

// Largest returns the largest magnitude in values.
func Largest(values []float64) (largest float64) {
	for _, x := range values {
		largest = max(largest, math.Abs(x))
	}
	return largest
}

// Near compares element by element. NaN fails, and infinities must be equal.
func Near(t require.TestingT, name string, want, got []float64, tolerance float64) {
	if helper, ok := t.(testing.TB); ok {
		helper.Helper()
	}
	require.Len(t, got, len(want), name)
	for i := range want {
		if got[i] != want[i] && !(math.Abs(got[i]-want[i]) <= tolerance) {
			require.Failf(t, "values differ", "%s[%d] = %v, want %v within %.3g", name, i, got[i], want[i], tolerance)
		}
	}
}

// Normal returns n random numbers that bfloat16 holds exactly, so that they are
// the same operands on every device.
func Normal(r *rand.Rand, n int, deviation float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = float64(kernel.ToBF16(float32(r.NormFloat64() * deviation)).Float32())
	}
	return values
}
