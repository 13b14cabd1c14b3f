package lmhead_test

import (
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// The sizes of the models under test. Only logits have B·T·V elements.
const (
	B, T, H, V = 2, 3, 4, 11
	N          = B * T
)

// testGraph is a float64 graph on the CPU.
type testGraph struct {
	*testenv.Graph
	t      *testing.T
	params gorgonia.Nodes
}

func hostGraph(t *testing.T) *testGraph {
	return &testGraph{Graph: testenv.Env{Dtype: gorgonia.Float64}.Graph(t), t: t}
}

func numbers(name string, n int) []float64 {
	return testenv.Normal(rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(name))), 0)), n, 1)
}

// random adds a parameter whose value depends on its name alone.
func (g *testGraph) random(name string, shape ...int) *ops.Node {
	n := g.Floats(name, numbers(name, tensor.Shape(shape).TotalSize()), shape...)
	g.params = append(g.params, n)
	return n
}

func (g *testGraph) mul(a, b *ops.Node) *ops.Node { return g.Must(gorgonia.Mul(a, b)) }
func (g *testGraph) add(a, b *ops.Node) *ops.Node { return g.Must(gorgonia.Add(a, b)) }
func (g *testGraph) tanh(n *ops.Node) *ops.Node   { return g.Must(gorgonia.Tanh(n)) }

func (g *testGraph) reshape(n *ops.Node, shape ...int) *ops.Node {
	return g.Must(gorgonia.Reshape(n, shape))
}

// addBias broadcasts bias along the axes.
func (g *testGraph) addBias(n, bias *ops.Node, axes ...byte) *ops.Node {
	return g.Must(gorgonia.BroadcastAdd(n, bias, nil, axes))
}

// targets adds a target for each row of n.
func (g *testGraph) targets(n *ops.Node, vocab int) *ops.Node {
	lead := n.Shape()[:n.Dims()-1]
	if len(lead) == 0 {
		return gorgonia.NewScalar(g.ExprGraph, gorgonia.Int, gorgonia.WithName("target"), gorgonia.WithValue(vocab-1))
	}
	ids := make([]int, lead.TotalSize())
	for i := range ids {
		ids[i] = (3*i + 1) % vocab
	}
	return g.Ints("targets", ids, lead...)
}

// total returns a scalar that weighs each element of n differently.
func (g *testGraph) total(name string, n *ops.Node) *ops.Node {
	if n.IsScalar() {
		return n
	}
	weights := g.Floats(name, numbers(name, n.DataSize()), n.Shape()...)
	return g.Must(gorgonia.Sum(g.Must(gorgonia.HadamardProd(n, weights))))
}

// results runs a graph twice, and returns the cost and each gradient by name.
func (g *testGraph) results(runnable *gorgonia.ExprGraph, cost *ops.Node) map[string][]float64 {
	vm := gorgonia.NewTapeMachine(runnable)
	require.NoError(g.t, ops.Run(vm))
	require.NoError(g.t, ops.Run(vm))
	results := map[string][]float64{"cost": g.Values(cost)}
	for _, p := range g.params {
		results[p.Name()] = g.Values(p.Deriv())
	}
	return results
}

func requireSame(t *testing.T, want, got map[string][]float64) {
	t.Helper()
	require.Len(t, got, len(want))
	for name := range want {
		require.NotZero(t, testenv.Largest(want[name]), name)
		testenv.Near(t, name, want[name], got[name], 1e-10)
	}
}

func hasLogits(g *gorgonia.ExprGraph) bool {
	return slices.ContainsFunc(g.AllNodes(), func(n *ops.Node) bool { return len(n.Shape()) > 0 && n.DataSize() == N*V })
}
