package ops_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// These test the ops as members of a Gorgonia graph.

func onCPU(t *testing.T) *testenv.Graph { return testenv.Env{Dtype: gorgonia.Float64}.Graph(t) }

// onlyLogProb leaves a problem with no gradient but that of its log-probabilities.
func onlyLogProb(p *problem) *problem {
	p.gEntropy, p.gLogSumExp = nil, nil
	return p
}

func TestTiedWeights(t *testing.T) {
	onEach(t, func(_ *testing.T, g *testenv.Graph) {
		p, ids := onlyLogProb(fixedProblem()), []int{3, 0, 3, 10, 7, 3}
		for i, id := range ids {
			copy(p.x[i*p.h:], p.w[id*p.h:][:p.h])
		}
		in := p.build(g)
		embedded := g.Must(ops.SelectRows(in.head.Weight, g.Ints("ids", ids), g.Options()...))
		g.Grad(g.Dot(g.Must(ops.LinearLogProb(in.head, embedded, in.targets, in.opts...)), p.gLogProb), in.head.Weight)
		want := p.solve()
		for at, d := range want.dx {
			want.dw[ids[at/p.h]*p.h+at%p.h] += d
		}
		for range 2 {
			g.Run()
			g.GradNear(want.dw, in.head.Weight)
		}
	})
}

func TestStockSolversTrainAHead(t *testing.T) {
	for name, bind := range map[string]bool{"dual values": true, "plain": false} {
		t.Run(name, func(t *testing.T) {
			g, p := onCPU(t), fixedProblem()
			in := p.build(g)
			params := gorgonia.Nodes{in.head.Weight, in.head.Bias}
			loss := g.Must(ops.CrossEntropy(in.head, g.Must(gorgonia.Tanh(in.hidden)), in.targets))
			g.Grad(loss, params...)
			vm := gorgonia.NewTapeMachine(g.ExprGraph)
			if bind {
				vm = gorgonia.NewTapeMachine(g.ExprGraph, gorgonia.BindDualValues(params...))
			}
			solver := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.1))
			for range 100 {
				require.NoError(t, ops.Run(vm))
				require.NoError(t, solver.Step(gorgonia.NodesToValueGrads(params)))
			}
			require.Less(t, g.Values(loss)[0], 0.02)
		})
	}
}

func TestNoGradIsAStopGradient(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		p := onlyLogProb(fixedProblem())
		in := p.build(g)
		frozen := g.Must(ops.LinearLogProbNoGrad(in.head, in.hidden, in.targets, in.opts...))
		_, err := gorgonia.Grad(g.Dot(frozen, p.gLogProb), in.hidden)
		require.Error(t, err, "the only path runs through NoGrad")

		logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...))
		in.differentiate(g, g.Dot(g.Must(gorgonia.Sub(logProb, frozen)), p.gLogProb))
		g.Run()
		in.wantGradients(g, p.solve())
		g.Near(p.solve().logProb, logProb) // although Sub has worked in place
	})
}

func TestFrozenHead(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		p := onlyLogProb(fixedProblem())
		in := p.build(g)
		in.head.Frozen = true
		cost := g.Dot(g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...)), p.gLogProb)
		_, err := gorgonia.Grad(cost, in.head.Weight)
		require.Error(t, err)
		g.Grad(cost, in.hidden)
		g.Run()
		g.GradNear(p.solve().dx, in.hidden)
	})
}

func TestEveryIDAndMaskType(t *testing.T) {
	p := fixedProblem()
	p.targets, p.mask = []int{1, 2, 3, 9, 5, 6}, []float64{1, 0, 1, 0, 1, 1}
	want := p.solve().logProb
	p.mask = nil
	backed := func(data tensor.ConsOpt) tensor.Tensor { return tensor.New(data) }
	for _, c := range [][2]tensor.Tensor{
		{backed(tensor.WithBacking([]int32{1, 2, 3, -100, 5, 6})),
			backed(tensor.WithBacking([]bool{true, false, true, true, true, true}))},
		{backed(tensor.WithBacking([]int64{1, 2, 3, -100, 5, 6})),
			backed(tensor.WithBacking([]float32{0.5, 0, -1, 1, 1, 1}))},
		{backed(tensor.WithBacking([]int{1, 2, 3, -100, 5, 6})), backed(tensor.WithBacking([]int32{2, 0, 1, 1, 1, 1}))},
	} {
		g := onCPU(t)
		in := p.build(g)
		logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, g.Bound("t", c[0]), ops.WithMask(g.Bound("m", c[1])),
			ops.WithIgnoreIndex(-100)))
		g.Run()
		g.Near(want, logProb)
	}
}

func TestEverythingMasked(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		p := fixedProblem()
		p.mask = slices.Repeat([]float64{1}, p.n)
		in := p.build(g)
		loss := g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, in.opts...))
		logits := g.Must(ops.CandidateLogits(in.head, in.hidden, g.Ints("ids", []int{4}), in.opts...))
		top, err := ops.TopLogProbs(in.head, in.hidden, nil, 1, in.opts...)
		require.NoError(t, err)
		in.differentiate(g, loss)
		g.Run()
		require.NoError(t, gorgonia.Let(g.ByName("mask")[0], g.Dense(make([]float64, p.n))))
		g.Run()
		for _, n := range []*ops.Node{
			loss, logits, top.IDs, top.LogProbs, in.hidden.Deriv(), in.head.Weight.Deriv(), in.head.Bias.Deriv(),
		} {
			require.Zero(t, testenv.Largest(g.Values(n)), n.Name())
		}
	})
}

func TestLeadingAxes(t *testing.T) {
	for _, lead := range []tensor.Shape{{}, {1}, {1, 1}, {6, 1}, {1, 6}, {1, 3, 2}} {
		t.Run(fmt.Sprint(lead), func(t *testing.T) {
			onEach(t, func(t *testing.T, g *testenv.Graph) {
				p := onlyLogProb(newProblem(rand.New(rand.NewPCG(5, 6)), max(lead.TotalSize(), 1), 8, 11))
				in := p.build(g)
				in.hidden = g.Resident("shaped", p.x, append(lead.Clone(), p.h)...)
				in.targets = gorgonia.NodeFromAny(g.ExprGraph, p.targets[0], gorgonia.WithName("target"))
				if len(lead) > 0 {
					in.targets = g.Ints("shaped targets", p.targets, lead...)
				}
				logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...))
				require.True(t, slices.Equal(lead, logProb.Shape()))
				in.differentiate(g, g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, in.opts...)))
				g.Run()
				p.gLogProb = slices.Repeat([]float64{-1 / float64(p.n)}, p.n)
				g.Near(p.solve().logProb, logProb)
				in.wantGradients(g, p.solve())
			})
		})
	}
}

func TestViewsAndTransposedTensors(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		p := onlyLogProb(fixedProblem())
		in := p.build(g)
		slice := func(d *tensor.Dense, spans ...tensor.Slice) tensor.Tensor {
			view, err := d.Slice(spans...)
			require.NoError(t, err)
			return view
		}
		padded, ids := make([]float64, p.n*(p.h+3)), make([]int, 2*p.n)
		for i := range p.n {
			copy(padded[i*(p.h+3)+2:], p.x[i*p.h:][:p.h])
			ids[2*i+1] = p.targets[i]
		}
		w := g.Dense(transpose(p.w, p.v, p.h), p.h, p.v)
		require.NoError(t, w.T())
		require.NoError(t, gorgonia.Let(in.head.Weight, w))
		require.NoError(t, gorgonia.Let(in.hidden, slice(g.Dense(padded, p.n, p.h+3), nil, gorgonia.S(2, 2+p.h))))
		require.NoError(t, gorgonia.Let(in.head.Bias, slice(g.Dense(append([]float64{9}, p.bias...)), gorgonia.S(1, p.v+1))))
		require.NoError(t,
			gorgonia.Let(in.targets, slice(tensor.New(tensor.WithShape(p.n, 2), tensor.WithBacking(ids)), nil, gorgonia.S(1))))

		logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...))
		in.differentiate(g, g.Dot(logProb, p.gLogProb))
		g.Run()
		g.Near(p.solve().logProb, logProb)
		in.wantGradients(g, p.solve())

		uploaded, err := g.Device.Upload(w)
		require.NoError(t, err)
		require.Equal(t, p.w, g.Values(g.Bound("uploaded", uploaded)))
	})
}

func TestOpsThatDifferOnlyInAnOptionStayApart(t *testing.T) {
	g, p := onCPU(t), fixedProblem()
	in := p.build(g)
	warm := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets))
	cold := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, ops.WithTemperature(0.5)))
	g.Run()
	g.Near(p.solve().logProb, warm)
	p.temperature = slices.Repeat([]float64{0.5}, p.n)
	g.Near(p.solve().logProb, cold)
}

func TestValuesAreTheCallersOwn(t *testing.T) {
	g, p := onCPU(t), fixedProblem()
	in := p.build(g)
	logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets))
	g.Run()
	first, want := g.Values(logProb), p.solve().logProb
	p.targets[0] = (p.targets[0] + 1) % p.v
	g.Run()
	testenv.Near(t, "first", want, first, 1e-10)
	require.NotEqual(t, first, g.Values(logProb))
}

func TestDebuggingMachines(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		p := onlyLogProb(fixedProblem())
		in := p.build(g)
		stats, err := ops.LinearStats(in.head, in.hidden, in.targets, in.opts...)
		require.NoError(t, err)
		in.differentiate(g, g.Dot(stats.LogProb, p.gLogProb))
		vm := gorgonia.NewTapeMachine(g.ExprGraph, gorgonia.TraceExec(), gorgonia.WithNaNWatch())
		require.NoError(t, ops.Run(vm))
		require.NoError(t, ops.Run(vm))
		in.wantGradients(g, p.solve())
	})
}

func TestLispMachine(t *testing.T) {
	g, p := onCPU(t), fixedProblem()
	in := p.build(g)
	logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets))
	require.NoError(t, gorgonia.NewLispMachine(g.ExprGraph, gorgonia.ExecuteFwdOnly()).RunAll())
	g.Near(p.solve().logProb, logProb)

	g = onCPU(t)
	in = p.build(g)
	g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets))
	require.ErrorContains(t, gorgonia.NewLispMachine(g.ExprGraph).RunAll(), "a LispMachine cannot differentiate")
	require.ErrorContains(t, ops.Run(gorgonia.NewLispMachine(g.ExprGraph)), "use a TapeMachine")
}

// A stock op works in place once no later node needs its operand.
func TestComputedInputsLastUntilTheBackwardPass(t *testing.T) {
	g, p := onCPU(t), onlyLogProb(fixedProblem())
	in := p.build(g)
	p.temperature = []float64{0.5, 1, 2, 0.25, 4, 1}
	temperature := g.Must(gorgonia.Mul(g.Floats("temperature", p.temperature), g.Scalar("one", 1)))
	logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, ops.WithRowTemperature(temperature)))
	in.differentiate(g, g.Dot(g.Must(gorgonia.Add(temperature, logProb)), p.gLogProb))
	g.Run()
	in.wantGradients(g, p.solve())
}
