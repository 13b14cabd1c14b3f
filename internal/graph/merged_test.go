package graph_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/ops"
)

func TestMergedSlicesAreRefused(t *testing.T) {
	endings := map[string]func(g *randomGraph, fused, sum *gorgonia.Node){
		"forward only": func(*randomGraph, *gorgonia.Node, *gorgonia.Node) {},
		"a stock cost": func(g *randomGraph, fused, sum *gorgonia.Node) { g.Grad(g.Must(gorgonia.Sum(sum)), fused) },
		"our loss": func(g *randomGraph, fused, sum *gorgonia.Node) {
			head := ops.Head{Weight: g.input(3, sum.Shape()[1]).Node}
			g.Grad(g.Must(ops.CrossEntropy(head, sum, g.Ints("targets", []int{0, 1}))), fused)
		},
	}
	for _, c := range []struct {
		width, parts, taken int
		merged              bool
	}{
		{768, 3, 3, true}, {256, 2, 2, true}, {512, 5, 5, true}, {128, 3, 3, true}, {128, 4, 4, true},
		{768, 3, 1, false}, {256, 2, 1, false}, {128, 2, 2, false}, {100, 3, 3, false},
	} {
		for name, end := range endings {
			t.Run(fmt.Sprint(c, name), func(t *testing.T) {
				g := newRandomGraph(t, 1)
				fused := g.input(2, c.parts*c.width)
				parts := tabulate(c.taken, func(i int) *gorgonia.Node {
					return g.columns(fused, i*c.width, c.width).Node
				})
				squares := tabulate(c.taken, func(i int) *gorgonia.Node { return g.Must(gorgonia.Square(parts[i])) })
				end(g, fused.Node, g.Must(gorgonia.ReduceAdd(squares)))
				for _, err := range []error{g.Try(), g.Try(), ops.Check(g.ExprGraph)} {
					if !c.merged {
						require.NoError(t, err)
						continue
					}
					require.ErrorContains(t, err, parts[0].Name())
					require.ErrorContains(t, err, "reshape the axis")
				}
			})
		}
	}
}

func TestSlicesThatCannotHaveMergedRun(t *testing.T) {
	g := newRandomGraph(t, 1)
	x, y := g.input(2, 600), g.input(2, 512)
	madeTwice := []term{g.columns(x, 0, 599), g.columns(x, 0, 599)}
	readTwice := g.columns(y, 0, 10)
	cost := g.weightedSum(append(madeTwice, readTwice, readTwice))
	g.differentiate(cost.plain[0])
	g.Grad(cost.Node, x.Node, y.Node)
	g.Run()
	g.GradNear(grads(x.plain), x.Node)
	g.GradNear(grads(y.plain), y.Node)
}

func TestTheGradientOfConcat(t *testing.T) {
	build := func(width int) (g *randomGraph, cost *gorgonia.Node, a, b term) {
		g = newRandomGraph(t, 1)
		a, b = g.input(2, width), g.input(2, width)
		joined := g.Must(gorgonia.Concat(1, a.Node, b.Node))
		swapped := g.Must(gorgonia.Concat(1, g.input(2, width).Node, g.input(2, width).Node))
		return g, g.Must(gorgonia.Sum(g.Must(gorgonia.Square(g.Must(gorgonia.Add(joined, swapped)))))), a, b
	}
	want := func(g *randomGraph, x, addend int) []float64 {
		return values(tabulate(len(g.inputs[x].plain), func(i int) *number {
			return g.mul(g.number(2, nil), g.add(g.inputs[x].plain[i], g.inputs[addend].plain[i]))
		}))
	}

	g, cost, a, b := build(256)
	g.Grad(cost, a.Node, b.Node)
	require.ErrorContains(t, g.Try(), "would give "+b.Name()+" the gradient of another part")

	g, cost, a, _ = build(256)
	g.Grad(cost, a.Node)
	g.Run()
	g.GradNear(want(g, 0, 2), a.Node)

	g, cost, _, b = build(300) // both Concats ask for the same slices
	g.Grad(cost, g.Inputs()...)
	g.Run()
	g.GradNear(want(g, 1, 3), b.Node)
}

func TestASoftMaxBesideALogSoftMaxIsRefused(t *testing.T) {
	g := newRandomGraph(t, 1)
	x := g.input(2, 3)
	require.Same(t, g.Must(gorgonia.SoftMax(x.Node)), g.Must(gorgonia.LogSoftMax(x.Node)))
	require.ErrorContains(t, g.Try(), "the SoftMax and the LogSoftMax of "+x.Name())
}
