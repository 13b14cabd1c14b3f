package ops_test

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// These pin the traps of docs/gorgonia.md. One that fails may be fixed in Gorgonia.

// collidingNames returns two names that give float64 vectors of length 1 one hash.
func collidingNames() (a, b string) {
	seen := map[uint32]string{}
	for r := rand.New(rand.NewPCG(1, 1)); ; {
		name, h := fmt.Sprintf("%x", r.Uint64()), fnv.New32a()
		_, _ = fmt.Fprintf(h, "Vector float64(1)%s\x00", name)
		if other, ok := seen[h.Sum32()]; ok {
			return other, name
		}
		seen[h.Sum32()] = name
	}
}

func TestCheckFindsAHashCollision(t *testing.T) {
	g := onCPU(t)
	a, b := collidingNames()
	x := g.Floats(a, []float64{1})
	require.NoError(t, ops.Check(g.ExprGraph))
	sum := g.Must(gorgonia.Add(x, g.Floats(b, []float64{10})))
	err := ops.Check(g.ExprGraph)
	require.ErrorContains(t, err, a)
	require.ErrorContains(t, err, b)
	g.Run()
	require.NotEqual(t, []float64{11}, g.Values(sum), "Gorgonia no longer confuses the two")
}

func TestInputsAndConstantsMerge(t *testing.T) {
	g := onCPU(t)
	unnamed := func() *ops.Node { return gorgonia.NewVector(g.ExprGraph, tensor.Int, gorgonia.WithShape(6)) }
	require.Same(t, unnamed(), unnamed())
	in := fixedProblem().build(g)
	_, err := ops.LinearLogProb(in.head, in.hidden, unnamed(), ops.WithMask(unnamed()))
	require.ErrorContains(t, err, "the same node")

	a, b := make([]float64, 64*64), make([]float64, 64*64)
	b[32*64+32] = 1
	require.Same(t, g.AddNode(gorgonia.NewConstant(g.Dense(a, 64, 64))), g.AddNode(gorgonia.NewConstant(g.Dense(b, 64, 64))))
}

func TestAConstantIsAnInput(t *testing.T) {
	g, p := onCPU(t), fixedProblem()
	in := p.build(g)
	logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, gorgonia.NewConstant(tensor.New(tensor.WithBacking(p.targets)))))
	g.Run()
	g.Near(p.solve().logProb, logProb)
}

func TestASecondGradReturnsTheFirst(t *testing.T) {
	g := onCPU(t)
	x := g.Floats("x", []float64{1, 2})
	first, err := gorgonia.Grad(g.Dot(x, []float64{3, 3}), x)
	require.NoError(t, err)
	g.Grad(g.Must(gorgonia.Sum(g.Must(gorgonia.Square(x)))), x)
	require.Same(t, first[0], x.Deriv())
}

func TestRunAllNeedsAResetAndDualValuesAddUp(t *testing.T) {
	g, p := onCPU(t), onlyLogProb(fixedProblem())
	in := p.build(g)
	g.Grad(g.Dot(g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets)), p.gLogProb), in.head.Bias)
	vm := gorgonia.NewTapeMachine(g.ExprGraph, gorgonia.BindDualValues(in.head.Bias))
	require.NoError(t, vm.RunAll())
	require.NoError(t, vm.RunAll())
	require.NoError(t, ops.Run(vm))

	twice := p.solve().dBias
	for i := range twice {
		twice[i] *= 2
	}
	sum, err := in.head.Bias.Grad()
	require.NoError(t, err)
	testenv.Near(t, "the sum of three runs, of which one did nothing", twice, sum.Data().([]float64), 1e-10)
}

func TestStockOpsThatAreWrong(t *testing.T) {
	g := testenv.Env{Dtype: gorgonia.Float32}.Graph(t)
	logits := g.Floats("logits", []float64{200, 0, 0, 1, 2, 3}, 2, 3)
	softmax := g.Must(gorgonia.SoftMax(logits))
	logProb := g.Must(ops.LogProbFromLogits(logits, g.Ints("targets", []int{0, 2})))
	logSumExp := g.Must(gorgonia.LogSumExp(g.Floats("row", []float64{1, 2, 3}), 0))
	x := g.Floats("x", []float64{4, 4})
	g.Grad(g.Must(gorgonia.Sum(g.Must(gorgonia.InverseSqrt(x)))), x)
	g.Run()

	require.True(t, slices.ContainsFunc(g.Values(softmax), math.IsNaN))
	g.Near([]float64{0, -0.4076059644}, logProb)
	require.InDelta(t, 1.505, g.Values(logSumExp)[0], 1e-3, "and not 3.408")
	require.InDelta(t, -4, g.Values(x.Deriv())[0], 1e-6, "and not -0.0625")
}

func TestStockSumDriftsInFloat32(t *testing.T) {
	g := testenv.Env{Dtype: gorgonia.Float32}.Graph(t)
	x := g.Floats("x", slices.Repeat([]float64{2e-4}, 1<<21), 1<<11, 1<<10)
	whole := g.Must(gorgonia.Sum(g.Must(gorgonia.Reshape(x, tensor.Shape{1 << 21}))))
	byAxis := g.Must(gorgonia.Sum(g.Must(gorgonia.Sum(x, 1))))
	g.Run()
	require.InDelta(t, 428.6, g.Values(whole)[0], 0.1, "and not 419.43")
	require.InDelta(t, 419.43, g.Values(byAxis)[0], 0.02)
}
