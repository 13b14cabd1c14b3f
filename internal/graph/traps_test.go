package graph_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// x + Reshape(Linear(Centre(Reshape(x)))) on a [B,T,H] stream, under our head.
func TestAResidualBlockThroughReshapes(t *testing.T) {
	for _, differentiate := range []bool{false, true} {
		g := newRandomGraph(t, 1)
		input, w, head := g.input(2, 2, 3), g.input(3, 3), g.input(5, 3)
		x := g.term(g.Must(gorgonia.Tanh(input.Node)), func(i int) *number { return g.tanh(input.plain[i]) })
		branch := g.reshape(g.productOf(g.centred(g.reshape(x, tensor.Shape{4, 3})), w), x.Shape())
		hidden := g.term(g.Must(gorgonia.Add(x.Node, branch.Node)), func(i int) *number {
			return g.add(x.plain[i], branch.plain[i])
		})
		targets := []int{0, 4, 2, 1}
		loss := g.Must(ops.CrossEntropy(ops.Head{Weight: head.Node}, hidden.Node, g.Ints("targets", targets, 2, 2)))
		want := g.mul(g.number(-0.25, nil), g.sum(4, func(row int) *number {
			return g.logSoftmax(tabulate(5, func(v int) *number { return g.dot(hidden, row, head, v) }), targets[row])
		}))
		if differentiate {
			g.Grad(loss, input.Node, w.Node, head.Node)
			g.differentiate(want)
		}
		g.Run()
		g.Near([]float64{want.value}, loss)
		for _, x := range g.inputs {
			if differentiate {
				g.GradNear(grads(x.plain), x.Node)
			}
		}
	}
}

func TestGraphsOnGoroutinesShareAWeight(t *testing.T) {
	build := func(weight *tensor.Dense) (vm gorgonia.VM, grad *gorgonia.Node) {
		g := newRandomGraph(t, 1)
		x := g.input(48, 64)
		g.Grad(g.Must(gorgonia.Sum(g.Must(gorgonia.Square(g.Must(gorgonia.Mul(x.Node, g.Bound("w", weight))))))), x.Node)
		return gorgonia.NewTapeMachine(g.ExprGraph), x.Deriv()
	}
	g := newRandomGraph(t, 2)
	weight := g.Dense(testenv.Normal(g.random, 64*64, 1), 64, 64)
	vm, grad := build(weight)
	require.NoError(t, vm.RunAll())
	want := g.Values(grad)

	var work []func()
	for range 4 {
		vm, grad := build(weight)
		work = append(work, func() {
			for range 100 {
				if !assert.NoError(t, ops.Run(vm)) || !assert.True(t, slices.Equal(want, grad.Value().Data().([]float64))) {
					return
				}
			}
			assert.Same(t, weight, grad.Graph().ByName("w")[0].Value())
		})
	}
	var running sync.WaitGroup
	for _, f := range work {
		running.Go(f)
	}
	running.Wait()
}

// A solver must move each input as the plain gradient says, step after step.
func TestInputsThatShareAGradientAreAllTrained(t *testing.T) {
	for name, bound := range map[string]func(inputs gorgonia.Nodes) []gorgonia.VMOpt{
		"no dual values": func(gorgonia.Nodes) []gorgonia.VMOpt { return nil },
		"all dual values": func(n gorgonia.Nodes) []gorgonia.VMOpt {
			return []gorgonia.VMOpt{gorgonia.BindDualValues(n...)}
		},
		"some dual values": func(n gorgonia.Nodes) []gorgonia.VMOpt {
			return []gorgonia.VMOpt{gorgonia.BindDualValues(n[1])}
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRandomGraph(t, 1)
			w, delta, flat, offset := g.input(2, 3), g.input(2, 3), g.input(6), g.input()
			sum := g.Must(gorgonia.ReduceAdd(gorgonia.Nodes{w.Node, delta.Node, g.reshape(flat, w.Shape()).Node}))
			slopes := []float64{1, -2, 3, -4, 5, -6}
			inputs := gorgonia.Nodes{w.Node, delta.Node, flat.Node, offset.Node}
			g.Grad(g.Must(gorgonia.Add(g.Dot(sum, slopes), offset.Node)), inputs...)
			vm := gorgonia.NewTapeMachine(g.ExprGraph, bound(inputs)...)
			solver := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.1))
			for range 3 {
				require.NoError(t, ops.Run(vm))
				require.NoError(t, solver.Step(gorgonia.NodesToValueGrads(inputs)))
			}
			for _, x := range g.inputs {
				// Under a constant gradient, each step of Adam is the rate against its sign.
				want := tabulate(len(x.plain), func(i int) float64 { return x.plain[i].value - 0.3*slopes[i]/float64(i+1) })
				testenv.Near(t, x.Name(), want, g.Values(x.Node), 1e-6)
			}
		})
	}
}

// This is the way to split columns that docs/gorgonia.md gives.
func TestColumnsSplitByIndex(t *testing.T) {
	const rows, width = 2, 768
	g := newRandomGraph(t, 1)
	fused := g.input(rows, 3*width)
	stacked := g.reshape(fused, tensor.Shape{rows, 3, width})
	g.terms = tabulate(3, func(part int) term {
		return g.term(g.Must(gorgonia.Slice(stacked.Node, nil, gorgonia.S(part))),
			func(i int) *number { return fused.plain[(i/width*3+part)*width+i%width] })
	})
	cost := g.weightedSum(g.terms)
	g.differentiate(cost.plain[0])
	g.Grad(cost.Node, fused.Node)
	g.Run()
	g.Near(values(cost.plain), cost.Node)
	g.GradNear(grads(fused.plain), fused.Node)
}

func TestAddLeavesAnOutputOnADeviceAlone(t *testing.T) {
	g := testenv.Pretend().Graph(t)
	rows := g.Must(ops.SelectRows(g.Resident("table", []float64{1, 2, 3, 4}, 2, 2),
		g.Ints("ids", []int{1, 0}), g.Options()...))
	sum := g.Must(gorgonia.Add(rows, g.Resident("addend", []float64{10, 10, 10, 10}, 2, 2)))
	g.Run()
	require.Equal(t, []float64{13, 14, 11, 12}, g.Values(sum))
	require.Equal(t, []float64{3, 4, 1, 2}, g.Values(rows))
}
