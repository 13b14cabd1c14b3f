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

	"github.com/logitless/logitless/internal/testenv"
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

func TestCheckFindsAnInputOverwrittenThroughAReshape(t *testing.T) {
	var caught int
	for _, c := range []struct{ addFirst, reshape bool }{{true, true}, {false, true}, {true, false}, {false, false}} {
		g, p := onCPU(t), onlyLogProb(fixedProblem())
		in := p.build(g)
		source := g.Must(gorgonia.Mul(in.hidden, g.Scalar("one", 1)))
		hidden, addend := source, g.Floats("addend", slices.Repeat([]float64{1}, p.n*p.h), p.n, p.h)
		if c.reshape {
			hidden = g.Must(gorgonia.Reshape(source, tensor.Shape{p.n, p.h}))
		}
		if c.addFirst {
			g.Must(gorgonia.Add(source, addend))
		}
		logProb := g.Must(ops.LinearLogProb(in.head, hidden, in.targets))
		g.Grad(g.Dot(logProb, p.gLogProb), in.head.Weight)
		g.Must(gorgonia.Add(source, addend))
		g.Run()

		want := p.solve().dw
		if err := ops.Check(g.ExprGraph); err != nil {
			require.ErrorContains(t, err, "a Reshape shares their memory")
			require.True(t, c.reshape)
			require.Greater(t, math.Abs(want[0]-g.Values(in.head.Weight.Deriv())[0]), 1e-3, "a false alarm")
			caught++
		} else {
			g.GradNear(want, in.head.Weight)
		}
	}
	require.NotZero(t, caught)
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

func TestSlicesMerge(t *testing.T) {
	g := onCPU(t)
	x := g.Floats("x", make([]float64, 512*2), 512, 2)
	require.Same(t, g.Must(gorgonia.Slice(x, gorgonia.S(0, 256))), g.Must(gorgonia.Slice(x, gorgonia.S(256, 512))))
}
