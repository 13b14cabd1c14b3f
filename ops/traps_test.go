package ops_test

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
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

func TestInputsWithOneHashAreRefused(t *testing.T) {
	g := onCPU(t)
	a, b := collidingNames()
	x := g.Floats(a, []float64{1})
	require.NoError(t, ops.Check(g.ExprGraph))
	g.Must(gorgonia.Add(x, g.Floats(b, []float64{10})))
	for _, err := range []error{ops.Check(g.ExprGraph), g.Try()} {
		require.ErrorContains(t, err, a)
		require.ErrorContains(t, err, b)
	}
}

func TestInputsAndConstantsMerge(t *testing.T) {
	g := onCPU(t)
	require.Same(t, g.Floats("named", []float64{1}), g.Floats("named", []float64{2}))
	unnamed := func() *ops.Node { return gorgonia.NewVector(g.ExprGraph, tensor.Int, gorgonia.WithShape(6)) }
	unnamed()
	require.NoError(t, ops.Check(g.ExprGraph))
	in := fixedProblem().build(g)
	_, err := ops.LinearLogProb(in.head, in.hidden, unnamed(), ops.WithMask(unnamed()))
	require.ErrorContains(t, err, "the same node")
	require.ErrorContains(t, g.Try(), "name each with gorgonia.WithName")

	a, b := make([]float64, 64*64), make([]float64, 64*64)
	b[32*64+32] = 1
	require.Same(t, g.AddNode(gorgonia.NewConstant(g.Dense(a, 64, 64))),
		g.AddNode(gorgonia.NewConstant(g.Dense(b, 64, 64))))
}

func TestAConstantIsAnInput(t *testing.T) {
	g, p := onCPU(t), fixedProblem()
	in := p.build(g)
	logProb := g.Must(ops.LinearLogProb(in.head, in.hidden,
		gorgonia.NewConstant(tensor.New(tensor.WithBacking(p.targets)))))
	g.Run()
	g.Near(p.solve().logProb, logProb)
}

func TestASecondGradIsRefusedIfItLosesAGradient(t *testing.T) {
	g := onCPU(t)
	x, y := g.Floats("x", []float64{1, 2}), g.Floats("y", []float64{3, 4})
	g.Grad(g.Dot(x, []float64{3, 3}), x)
	g.Grad(g.Dot(g.Must(gorgonia.HadamardProd(x, y)), []float64{1, 1}), y)
	g.Run()
	g.GradNear([]float64{3, 3}, x)
	g.GradNear([]float64{1, 2}, y)

	square := g.Must(gorgonia.Square(x))
	g.Grad(g.Must(gorgonia.Sum(square)), x)
	require.ErrorContains(t, ops.Run(gorgonia.NewTapeMachine(g.ExprGraph)), "the gradient of "+square.Name()+" is lost")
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
