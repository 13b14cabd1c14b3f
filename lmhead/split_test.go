package lmhead_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/lmhead"
	"github.com/logitless/logitless/ops"
)

func (g *testGraph) body(shape ...int) *ops.Node {
	return g.tanh(g.Must(gorgonia.HadamardProd(g.random("x", shape...), g.random("gain", shape...))))
}

// product returns logits [N,V] without a bias.
func (g *testGraph) product(hidden *ops.Node) *ops.Node { return g.mul(hidden, g.random("w", H, V)) }

func (g *testGraph) transpose(n *ops.Node) *ops.Node { return g.Must(gorgonia.Transpose(n)) }

var plainHeads = map[string]func(g *testGraph) *ops.Node{
	"product":    func(g *testGraph) *ops.Node { return g.product(g.body(N, H)) },
	"transposed": func(g *testGraph) *ops.Node { return g.mul(g.body(N, H), g.transpose(g.random("w", V, H))) },
	"square":     func(g *testGraph) *ops.Node { return g.mul(g.body(H, H), g.transpose(g.random("w", H, H))) },
	"bias":       func(g *testGraph) *ops.Node { return g.addBias(g.product(g.body(N, H)), g.random("b", V), 0) },
	"row bias":   func(g *testGraph) *ops.Node { return g.addBias(g.product(g.body(N, H)), g.random("b", 1, V), 0) },
	"bias first": func(g *testGraph) *ops.Node {
		return g.Must(gorgonia.BroadcastAdd(g.random("b", V), g.product(g.body(N, H)), []byte{0}, nil))
	},
	"flattened":   func(g *testGraph) *ops.Node { return g.product(g.reshape(g.body(B, T, H), N, H)) },
	"unflattened": func(g *testGraph) *ops.Node { return g.reshape(g.product(g.body(N, H)), B, T, V) },
	"bias before reshape": func(g *testGraph) *ops.Node {
		return g.reshape(g.addBias(g.product(g.reshape(g.body(B, T, H), N, H)), g.random("b", V), 0), B, T, V)
	},
	"bias after reshape": func(g *testGraph) *ops.Node {
		return g.addBias(g.reshape(g.product(g.reshape(g.body(B, T, H), N, H)), B, T, V), g.random("b", 1, 1, V), 0, 1)
	},
	"one row":           func(g *testGraph) *ops.Node { return g.add(g.product(g.body(1, H)), g.random("b", 1, V)) },
	"vector":            func(g *testGraph) *ops.Node { return g.add(g.product(g.body(H)), g.random("b", V)) },
	"matrix and vector": func(g *testGraph) *ops.Node { return g.mul(g.random("w", V, H), g.body(H)) },
	"tied": func(g *testGraph) *ops.Node {
		table := g.random("table", V, H)
		return g.mul(g.tanh(g.mul(g.random("x", 5, V), table)), g.transpose(table))
	},
	"merged adapter": func(g *testGraph) *ops.Node {
		return g.mul(g.body(N, H), g.add(g.mul(g.random("down", H, 2), g.random("up", 2, V)), g.random("w", H, V)))
	},
}

// fused splits logits, and scores the targets without them.
func (g *testGraph) fused(logits *ops.Node) *ops.Node {
	hidden, head, err := lmhead.Split(logits)
	require.NoError(g.t, err)
	return g.Must(ops.LinearLogProb(head, hidden, g.targets(logits, logits.Shape()[logits.Dims()-1])))
}

func (g *testGraph) unfused(logits *ops.Node) *ops.Node {
	return g.Must(ops.LogProbFromLogits(logits, g.targets(logits, logits.Shape()[logits.Dims()-1])))
}

func (g *testGraph) prune(logits *ops.Node, outputs ...*ops.Node) *gorgonia.ExprGraph {
	pruned, err := lmhead.Prune(logits, outputs...)
	require.NoError(g.t, err)
	assert.NotContains(g.t, pruned.AllNodes(), logits)
	assert.False(g.t, hasLogits(pruned))
	return pruned
}

// differences returns what results does, by central differences of a cost that
// only runs forward, since stock graphs have wrong gradients of their own.
func (g *testGraph) differences(cost *ops.Node) map[string][]float64 {
	const step = 1e-5
	at := func() float64 {
		g.Run()
		return g.Values(cost)[0]
	}
	results := map[string][]float64{"cost": {at()}}
	for _, p := range g.params {
		data := p.Value().Data().([]float64)
		for i, x := range data {
			data[i] = x + step
			above := at()
			data[i] = x - step
			results[p.Name()] = append(results[p.Name()], (above-at())/(2*step))
			data[i] = x
		}
	}
	return results
}

func TestSplitEqualsStockGraph(t *testing.T) {
	for name, build := range plainHeads {
		t.Run(name, func(t *testing.T) {
			g := hostGraph(t)
			cost := g.total("advantages", g.unfused(build(g)))
			g.Grad(cost, g.params...)
			want := g.results(g.ExprGraph, cost)

			g = hostGraph(t)
			logits := build(g)
			cost = g.total("advantages", g.fused(logits))
			g.Grad(cost, g.params...)
			requireSame(t, want, g.results(g.prune(logits, cost), cost))
			assert.Nil(t, logits.Value(), "the logits were computed")
			requireSame(t, want, g.results(g.ExprGraph, cost))
		})
	}
}

func TestSplitReturnsTheGraphsOwnNodes(t *testing.T) {
	g := hostGraph(t)
	x, w, b := g.body(B, T, H), g.random("w", V, H), g.random("b", V)
	hidden, head, err := lmhead.Split(g.reshape(g.addBias(g.mul(g.reshape(x, N, H), g.transpose(w)), b, 0), B, T, V))
	require.NoError(t, err)
	assert.Same(t, x, hidden)
	assert.True(t, head == ops.Head{Weight: w, Bias: b})
}

// A stock op that is the last to use the hidden states writes into them, and so
// into any Reshape of them.
func TestSplitWithOtherConsumers(t *testing.T) {
	for name, other := range map[string]func(g *testGraph, hidden, flat *ops.Node) *ops.Node{
		"residual":   func(g *testGraph, hidden, _ *ops.Node) *ops.Node { return g.add(hidden, g.random("shift", B, T, H)) },
		"value head": func(g *testGraph, _, flat *ops.Node) *ops.Node { return g.mul(flat, g.random("critic", H)) },
	} {
		for _, shape := range [][]int{{N, V}, {B, T, V}} {
			build := func(g *testGraph) (logits, rest *ops.Node) {
				hidden := g.add(g.random("x", B, T, H), g.random("y", B, T, H))
				flat := g.reshape(hidden, N, H)
				return g.reshape(g.product(flat), shape...), g.total("returns", other(g, hidden, flat))
			}
			t.Run(name, func(t *testing.T) {
				// Each term of the cost has a graph to itself, where nothing can overwrite it.
				want := map[string][]float64{}
				for term := range 2 {
					g := hostGraph(t)
					logits, rest := build(g)
					cost := []*ops.Node{g.total("advantages", g.unfused(logits)), rest}[term]
					for name, values := range g.differences(cost) {
						want[name] = sum(want[name], values)
					}
				}

				g := hostGraph(t)
				logits, rest := build(g)
				cost := g.add(g.total("advantages", g.fused(logits)), rest)
				g.Grad(cost, g.params...)
				for name, got := range g.results(g.prune(logits, cost), cost) {
					testenv.Near(t, name, want[name], got, 1e-7)
				}
			})
		}
	}
}

func sum(a, b []float64) []float64 {
	b = slices.Clone(b)
	for i, x := range a {
		b[i] += x
	}
	return b
}

func TestPruneKeepsReadsAndTrains(t *testing.T) {
	g := hostGraph(t)
	x := g.body(N, H)
	logits := g.addBias(g.product(x), g.random("b", V), 0)
	var oldLoss, loss, norm gorgonia.Value
	oneHot := gorgonia.NewMatrix(g.ExprGraph, g.Dtype, gorgonia.WithShape(N, V), gorgonia.WithName("never bound"))
	gorgonia.Read(g.Must(gorgonia.Sum(g.Must(gorgonia.HadamardProd(logits, oneHot)))), &oldLoss)
	gorgonia.Read(g.Must(gorgonia.Sum(x)), &norm)

	hidden, head, err := lmhead.Split(logits)
	require.NoError(t, err)
	cost := g.Must(ops.CrossEntropy(head, hidden, g.targets(hidden, V)))
	gorgonia.Read(cost, &loss)
	g.Grad(cost, g.params...)

	vm := gorgonia.NewTapeMachine(g.prune(logits, cost), gorgonia.BindDualValues(g.params...))
	solver := gorgonia.NewAdamSolver(gorgonia.WithLearnRate(0.1))
	var losses []float64
	for range 60 {
		require.NoError(t, ops.Run(vm))
		require.NoError(t, solver.Step(gorgonia.NodesToValueGrads(g.params)))
		losses = append(losses, loss.Data().(float64))
	}
	assert.Less(t, losses[59], losses[0]/20)
	assert.NotNil(t, norm)
	assert.Nil(t, oldLoss)
}

func TestPruneKeepsEveryResultOfAnOp(t *testing.T) {
	g := hostGraph(t)
	logits := g.product(g.body(N, H))
	hidden, head, err := lmhead.Split(logits)
	require.NoError(t, err)
	top, err := ops.TopLogProbs(head, hidden, nil, 2)
	require.NoError(t, err)
	require.NoError(t, ops.Run(gorgonia.NewTapeMachine(g.prune(logits, top.IDs))))
	assert.Len(t, g.Values(top.LogProbs), N*2)
}

func TestSplitRefuses(t *testing.T) {
	adapter := func(g *testGraph, x *ops.Node) *ops.Node {
		return g.mul(g.mul(x, g.random("down", H, 2)), g.random("up", 2, V))
	}
	adapted := func(rows int) func(g *testGraph) *ops.Node {
		return func(g *testGraph) *ops.Node {
			x := g.body(rows, H)
			return g.add(g.product(x), adapter(g, x))
		}
	}
	for name, c := range map[string]struct {
		build  func(g *testGraph) *ops.Node
		reason string
	}{
		"activation": {func(g *testGraph) *ops.Node { return g.tanh(g.product(g.body(N, H))) }, `"tanh"`},
		"scaled": {func(g *testGraph) *ops.Node {
			return g.mul(g.product(g.body(N, H)), gorgonia.NewConstant(2.0))
		}, `"⊙"`},
		"transposed":         {func(g *testGraph) *ops.Node { return g.transpose(g.product(g.body(N, H))) }, "Aᵀ"},
		"input":              {func(g *testGraph) *ops.Node { return g.random("z", N, V) }, "the input z"},
		"adapter":            {adapted(N), "adapter"},
		"adapter on one row": {adapted(1), "adapter"},
		"adapter first": {func(g *testGraph) *ops.Node {
			x := g.body(N, H)
			return g.add(adapter(g, x), g.product(x))
		}, "adapter"},
		"adapter first on one row": {func(g *testGraph) *ops.Node {
			x := g.body(1, H)
			return g.add(adapter(g, x), g.product(x))
		}, "adapter"},
		"adapter after bias": {func(g *testGraph) *ops.Node {
			x := g.body(N, H)
			return g.add(g.addBias(g.product(x), g.random("b", V), 0), adapter(g, x))
		}, "adapter"},
		"adapter before bias": {func(g *testGraph) *ops.Node { return g.addBias(adapted(N)(g), g.random("b", V), 0) },
			"adapter"},
		"bias for each row": {func(g *testGraph) *ops.Node { return g.add(g.product(g.body(N, H)), g.random("b", N, V)) },
			"one bias"},
		"bias along the rows": {func(g *testGraph) *ops.Node {
			return g.addBias(g.product(g.body(V, H)), g.random("b", V), 1)
		}, "one bias"},
		"bias for each sequence": {func(g *testGraph) *ops.Node {
			return g.addBias(g.reshape(g.product(g.body(N, H)), B, T, V), g.random("b", B, V), 1)
		}, "one bias"},
		"scalar bias": {func(g *testGraph) *ops.Node { return g.add(g.product(g.body(N, H)), gorgonia.NewConstant(2.0)) },
			"one bias"},
		"rows cut": {func(g *testGraph) *ops.Node { return g.reshape(g.product(g.body(N, H)), V, N) }, "reshape"},
	} {
		_, _, err := lmhead.Split(c.build(hostGraph(t)))
		var notPlain *lmhead.NotPlainError
		if assert.ErrorAs(t, err, &notPlain, name) {
			assert.Contains(t, notPlain.Reason, c.reason, name)
			assert.NotNil(t, notPlain.Node, name)
		}
	}
}

func TestSplitAndPruneErrors(t *testing.T) {
	_, _, err := lmhead.Split(nil)
	assert.ErrorContains(t, err, "logits is nil")

	g := hostGraph(t)
	logits := g.product(g.body(N, H))
	fused, unfused := g.fused(logits), g.total("advantages", g.unfused(logits))
	g.Grad(unfused, g.params...)
	_, _, err = lmhead.Split(logits)
	assert.ErrorContains(t, err, "Grad has run")

	for want, outputs := range map[string][]*ops.Node{
		"no output":       nil,
		"output 1 is nil": {fused, nil},
		"another graph":   {hostGraph(t).random("x", 2)},
		"output 0,":       {unfused},
		"the gradient of": {fused},
	} {
		_, err := lmhead.Prune(logits, outputs...)
		assert.ErrorContains(t, err, want)
	}
}
