package ops_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func onEachRemote(t *testing.T, test func(*testing.T, *testenv.Graph)) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		if env.Backend().Remote() {
			test(t, env.Graph(t))
		}
	})
}

func TestTensorsOfTwoDevices(t *testing.T) {
	onEachRemote(t, func(t *testing.T, g *testenv.Graph) {
		for _, other := range []ops.Device{{}, testenv.Pretend().Device} {
			g = g.Graph(t)
			in := fixedProblem().build(g)
			g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, ops.WithDevice(other)))
			require.ErrorContains(t, g.Try(), "on "+g.Device.String()+", but the op was built for another Device")
		}
	})
}

func TestAnOpTakesItsDeviceFromItsOperands(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		g, p := env.Graph(t), onlyLogProb(fixedProblem())
		in := p.build(g)
		onHost := g.Floats("on the host", p.x, p.n, p.h)
		selected := g.Must(ops.SelectRows(in.hidden, g.Ints("all rows", sequence(p.n))))
		logProbs := g.Must(ops.LinearLogProb(in.head, selected, in.targets))
		byWeight := g.Must(ops.LinearLogProb(in.head, onHost, in.targets))
		student := in.head
		student.Weight = g.Floats("student", p.w, p.v, p.h)
		student.Bias = g.Floats("student's bias", p.bias)
		byTeacher := g.Must(ops.Distill(student, onHost, in.head, in.hidden, 0))
		in.differentiate(g, g.Dot(logProbs, p.gLogProb))
		g.Run()
		g.Near(p.solve().logProb, logProbs)
		g.Near(p.solve().logProb, byWeight)
		g.Near([]float64{0}, byTeacher)
		in.wantGradients(g, p.solve())
	})
}

func TestStockOpsRefuseDeviceTensors(t *testing.T) {
	onEachRemote(t, func(t *testing.T, g *testenv.Graph) {
		for _, source := range []func(nodes) *ops.Node{
			func(in nodes) *ops.Node { return in.hidden },
			func(in nodes) *ops.Node { return g.Must(gorgonia.Add(in.hidden, in.hidden)) },
			func(in nodes) *ops.Node { return g.Must(ops.SelectRows(in.hidden, g.Ints("i", []int{0}), in.opts...)) },
			func(in nodes) *ops.Node {
				g.Grad(g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, in.opts...)), in.hidden)
				return in.hidden.Deriv()
			},
		} {
			g = g.Graph(t)
			g.Must(gorgonia.Tanh(source(fixedProblem().build(g))))
			require.ErrorContains(t, g.Try(), "takes no stock op")
		}
	})
}

func TestStockTrainingRefusesDeviceTensors(t *testing.T) {
	onEachRemote(t, func(t *testing.T, g *testenv.Graph) {
		in := fixedProblem().build(g)
		g.Grad(g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, in.opts...)), in.head.Weight)
		g.Run()
		require.Panics(t, func() {
			_ = gorgonia.NewAdamSolver().Step(gorgonia.NodesToValueGrads(gorgonia.Nodes{in.head.Weight}))
		},
			"a stock solver asserts that it has a Dense, on the caller's goroutine")
		require.Error(t, ops.Run(gorgonia.NewTapeMachine(g.ExprGraph, gorgonia.BindDualValues(in.head.Weight))))
	})
}

func TestReadOfADeviceTensor(t *testing.T) {
	onEachRemote(t, func(t *testing.T, g *testenv.Graph) {
		indices := []int{0}
		chosen := g.Must(ops.SelectRows(g.Resident("x", []float64{1, 2, 3, 4}, 2, 2), g.Ints("i", indices), g.Options()...))
		var read gorgonia.Value
		gorgonia.Read(chosen, &read)
		g.Run()
		require.Equal(t, []float32{1, 2}, read.Data())
		indices[0] = 1
		g.Run()
		require.Equal(t, []float32{3, 4}, read.Data())
	})
}

func TestASteadyStepAllocatesNothingOnTheDevice(t *testing.T) {
	onEachRemote(t, func(t *testing.T, g *testenv.Graph) {
		in := fixedProblem().build(g)
		loss := func() *ops.Node { return g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, in.opts...)) }
		logits := g.Must(ops.CandidateLogProbs(in.head, in.hidden, g.Ints("ids", []int{1, 2}), in.opts...))
		in.differentiate(g, g.Must(gorgonia.ReduceAdd(gorgonia.Nodes{loss(), loss(), g.Must(gorgonia.Sum(logits))})))
		g.Run()
		before, first := g.Device.Stats(), g.Values(in.head.Weight.Deriv())
		g.Run()
		require.Equal(t, before.Allocations, g.Device.Stats().Allocations)
		require.Equal(t, before.Compilations, g.Device.Stats().Compilations)
		require.Equal(t, first, g.Values(in.head.Weight.Deriv()), "two runs give the same bits")
	})
}

func TestUploadErrors(t *testing.T) {
	d := testenv.Best(t).Device
	_, err := d.Upload(nil)
	require.ErrorContains(t, err, "nil")
	_, err = d.Upload(tensor.New(tensor.WithBacking([]int{1, 2})))
	require.ErrorContains(t, err, "only float tensors")
}

func TestGraphsRunConcurrently(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		var wg sync.WaitGroup
		var checks []func()
		var graphs []*testenv.Graph
		for seed := range uint64(4) {
			g, p := env.Graph(t), onlyLogProb(newProblem(rand.New(rand.NewPCG(seed, 9)), 40+int(seed), 16, 300))
			in := p.build(g)
			in.differentiate(g, g.Dot(g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...)), p.gLogProb))
			g.Run()
			graphs, checks = append(graphs, g), append(checks, func() { in.wantGradients(g, p.solve()) })
		}
		for _, g := range graphs {
			wg.Go(func() {
				for range 10 {
					assert.NoError(t, g.Try())
				}
			})
		}
		wg.Wait()
		for _, check := range checks {
			check()
		}
	})
}

func TestNoGradNeverBuildsTheLogits(t *testing.T) {
	if testing.Short() {
		t.Skip("6·10⁸ logits")
	}
	const n, h, v = 4096, 64, 151936 // whose logits would take 2.3 GiB
	g, p := testenv.Env{Dtype: gorgonia.Float32}.Graph(t), newProblem(rand.New(rand.NewPCG(7, 8)), n, h, v)
	in := p.build(g)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC() // so that no scratch of earlier tests is reused
	runtime.ReadMemStats(&before)
	logProb := g.Must(ops.LinearLogProbNoGrad(in.head, in.hidden, in.targets))
	g.Run()
	runtime.ReadMemStats(&after)
	t.Logf("allocated %.1f MiB", float64(after.TotalAlloc-before.TotalAlloc)/(1<<20))
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))

	for _, row := range []int{0, 1777, n - 1} {
		z, _ := p.logits(row)
		require.InDelta(t, z[p.targets[row]]-logSumExp(z), g.Values(logProb)[row], 2e-5)
	}
}
