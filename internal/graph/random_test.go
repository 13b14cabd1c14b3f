package graph_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// The ways to run a graph. Each returns a function that runs it once.
var runners = []func(*testing.T, *gorgonia.ExprGraph) func() error{
	func(_ *testing.T, g *gorgonia.ExprGraph) func() error { return run(gorgonia.NewTapeMachine(g)) },
	func(t *testing.T, g *gorgonia.ExprGraph) func() error {
		vm := gorgonia.NewTapeMachine(g)
		require.NoError(t, ops.Check(g))
		return run(vm)
	},
	func(t *testing.T, g *gorgonia.ExprGraph) func() error {
		require.NoError(t, ops.Check(g))
		vm := gorgonia.NewTapeMachine(g)
		return func() error { vm.Reset(); return vm.RunAll() }
	},
	func(_ *testing.T, g *gorgonia.ExprGraph) func() error {
		vm := gorgonia.NewTapeMachine(g)
		gorgonia.NewScalar(g, gorgonia.Float64, gorgonia.WithName("added later, and never bound"))
		return run(vm)
	},
	func(_ *testing.T, g *gorgonia.ExprGraph) func() error {
		return run(gorgonia.NewTapeMachine(g, gorgonia.BindDualValues(g.Inputs()...)))
	},
}

func run(vm gorgonia.VM) func() error { return func() error { return ops.Run(vm) } }

func TestRandomGraphs(t *testing.T) {
	count := 400
	switch {
	case testenv.Long():
		count = 5000
	case testing.Short():
		count = 50
	}
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := newRandomGraph(t, seed)
			for range 2 + g.random.IntN(12) {
				g.grow()
			}
			cost := g.cost()
			g.differentiate(cost.plain[0])
			var trained []term
			if g.random.IntN(4) > 0 {
				needed := g.ExactSubgraphRoots(cost.Node).AllNodes()
				trained = slices.DeleteFunc(slices.Clone(g.inputs), func(x term) bool { return !needed.Contains(x.Node) })
				g.Grad(cost.Node, tabulate(len(trained), func(i int) *gorgonia.Node { return trained[i].Node })...)
			}
			watched := choose(g.random, g.terms...)
			var read gorgonia.Value
			gorgonia.Read(watched.Node, &read)

			kept := slices.Concat(g.inputs, g.results(), []term{cost})
			once := runners[seed%len(runners)](t, g.ExprGraph)
			for range 2 {
				require.NoError(t, once())
				near(t, "what was read", values(watched.plain), elementsOf(read))
				for _, x := range kept {
					near(t, x.Name(), values(x.plain), g.Values(x.Node))
				}
				for _, x := range g.terms {
					got, err := ops.Values[float64](x.Node)
					if err != nil {
						require.ErrorContains(t, err, x.Name()+" has been overwritten")
						require.NotEqual(t, watched.Node, x.Node)
						continue
					}
					near(t, x.Name(), values(x.plain), got)
				}
				for _, x := range trained {
					near(t, "the gradient of "+x.Name(), grads(x.plain), g.Values(x.Deriv()))
				}
			}
		})
	}
}

// Each graph takes some slices of a wide node, of which Gorgonia may merge several.
func TestRandomSlices(t *testing.T) {
	refused := 0
	const count = 60
	for seed := range count {
		g := newRandomGraph(t, seed)
		width := choose(g.random, 64, 100, 128, 256, 512)
		parts := 2 + g.random.IntN(4)
		wide := g.input(2, parts*width)
		g.terms = tabulate(parts, func(part int) term { return g.columns(wide, part*width, width) })
		distinct := len(gorgonia.Nodes(tabulate(parts, func(i int) *gorgonia.Node { return g.terms[i].Node })).Set())
		cost := g.weightedSum(g.terms)
		g.differentiate(cost.plain[0])
		if seed%2 == 0 {
			g.Grad(cost.Node, wide.Node)
		}
		if distinct < parts {
			require.ErrorContains(t, g.Try(), "may stand for several slices", "seed %d", seed)
			refused++
			continue
		}
		g.Run()
		near(t, "the cost", values(cost.plain), g.Values(cost.Node))
		if seed%2 == 0 {
			near(t, "the gradient", grads(wide.plain), g.Values(wide.Deriv()))
		}
	}
	require.InDelta(t, count/2, refused, count/3, "both outcomes are common")
}

// results returns the terms that nothing consumes.
func (g *randomGraph) results() []term {
	return slices.DeleteFunc(slices.Clone(g.terms), func(x term) bool {
		return slices.ContainsFunc(g.AllNodes(), func(n *gorgonia.Node) bool { return graph.Children(n).Contains(x.Node) })
	})
}

func elementsOf(v gorgonia.Value) []float64 {
	if x, isScalar := v.Data().(float64); isScalar {
		return []float64{x}
	}
	return v.Data().([]float64)
}

func near(t *testing.T, name string, want, got []float64) {
	t.Helper()
	testenv.Near(t, name, want, got, 1e-10*max(1, testenv.Largest(want)))
}
