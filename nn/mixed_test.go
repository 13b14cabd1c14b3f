package nn_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// eitherWay runs a test with graphs that hold their gradients, and with attached ones.
func eitherWay(t *testing.T, test func(t *testing.T, env testenv.Env, graphFor func(*nn.AdamW) *testenv.Graph)) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		t.Run("own gradients", func(t *testing.T) { test(t, env, func(*nn.AdamW) *testenv.Graph { return env.Graph(t) }) })
		t.Run("attached", func(t *testing.T) {
			test(t, env, func(o *nn.AdamW) *testenv.Graph {
				g := env.Graph(t)
				require.NoError(t, o.Attach(g.ExprGraph))
				return g
			})
		})
	})
}

func gradientOf(t testing.TB, m *nn.Model, g *testenv.Graph, name string) []float64 {
	gradient, err := m.Gradient(g.ExprGraph, name)
	return widen(t, gradient, err)
}

func step(t testing.TB, o *nn.AdamW, g *testenv.Graph) {
	require.NoError(t, o.Accumulate(g.ExprGraph))
	_, err := o.Step()
	require.NoError(t, err)
}

func TestRewardModelTrainsAScalarHeadOnAFrozenBody(t *testing.T) {
	const name = "score.weight"
	texts, rewards := randomTexts(1, 4, 5, tiny.Vocab), []float64{1, -1, 0.5, 0}
	eitherWay(t, func(t *testing.T, env testenv.Env, graphFor func(*nn.AdamW) *testenv.Graph) {
		m := withLargeWeights(t, tiny, env.Device)
		require.NoError(t, m.Freeze())
		require.NoError(t,
			m.AddParameter(name, env.Graph(t).Dense(testenv.Normal(rand.New(rand.NewPCG(1, 1)), tiny.Hidden, 0.3))))
		require.Equal(t, []string{name}, m.Trainable())

		o := newAdamW(t, m, nn.DefaultAdamW(0.03))
		g := graphFor(o)
		hidden := g.Must(m.Hidden(g.Ints("ids", slices.Concat(texts...), 4, 5)))
		last := g.Must(ops.ToHost(g.Must(ops.SelectRows(hidden, g.Ints("last", []int{4, 9, 14, 19}), g.Options()...))))
		scores := g.Must(gorgonia.Mul(last, g.Must(ops.ToHost(g.Must(m.Node(g.ExprGraph, name))))))
		cost := g.Must(gorgonia.Mean(g.Must(gorgonia.Square(g.Must(gorgonia.Sub(scores, g.Floats("rewards", rewards)))))))
		g.Grad(cost, m.Parameters(g.ExprGraph)...)

		p := plainOf(t, m)
		loss := func() (sum float64) {
			for i, text := range texts {
				sum += math.Pow(dot(p.hidden(text)[4], p.weights[name])-rewards[i], 2) / 4
			}
			return sum
		}
		g.Run()
		first, want := loss(), differences(p.weights[name], loss)
		_, gradientTolerance := tolerance(env)
		testenv.Near(t, name, want, gradientOf(t, m, g, name), gradientTolerance*testenv.Largest(want))
		for range 150 {
			step(t, o, g)
			g.Run()
		}
		trained := weightsOf(t, m)
		p.weights[name] = trained[name]
		require.Equal(t, p.weights, trained, "only the head may change")
		require.Less(t, loss(), first/50)
	})
}

// The graph is x → stock product and tanh → block 0 → stock scaling → block 1 → block 0 again.
func TestStockOpsAndBlocksMixInOneGraph(t *testing.T) {
	const rows = 5
	random := rand.New(rand.NewPCG(2, 2))
	x, w := testenv.Normal(random, rows*3, 1), testenv.Normal(random, 3*tiny.Hidden, 0.5)
	scales, upstream := testenv.Normal(random, rows*tiny.Hidden, 1), testenv.Normal(random, rows*tiny.Hidden, 1)
	p := plainOf(t, withLargeWeights(t, tiny, ops.Device{}))
	loss := func() float64 {
		h := make([]float64, rows*tiny.Hidden)
		stream := slices.Collect(slices.Chunk(h, tiny.Hidden))
		for i, value := range x {
			addTo(stream[i/3], w[i%3*tiny.Hidden:], value)
		}
		for i := range h {
			h[i] = math.Tanh(h[i])
		}
		p.block(0, stream)
		for i := range h {
			h[i] *= scales[i]
		}
		p.block(1, stream)
		p.block(0, stream)
		return dot(h, upstream)
	}
	want := map[string][]float64{"x": differences(x, loss), "w": differences(w, loss), "scales": differences(scales, loss)}
	names := []string{
		"model.layers.0.self_attn.k_proj.weight", "model.layers.1.mlp.down_proj.weight",
		"model.layers.0.input_layernorm.weight", "model.norm.weight",
	}
	for _, name := range names {
		want[name] = differences(p.weights[name], loss)
	}

	eitherWay(t, func(t *testing.T, env testenv.Env, graphFor func(*nn.AdamW) *testenv.Graph) {
		m := withLargeWeights(t, tiny, env.Device)
		o := newAdamW(t, m, nn.DefaultAdamW(0.01))
		g := graphFor(o)
		stock := gorgonia.Nodes{
			g.Floats("x", x, rows, 3), g.Floats("w", w, 3, tiny.Hidden), g.Floats("scales", scales, rows, tiny.Hidden),
		}
		h := g.Must(m.Apply("model.layers.0", g.Must(gorgonia.Tanh(g.Must(gorgonia.Mul(stock[0], stock[1]))))))
		h = g.Must(m.Apply("model.layers.1", g.Must(gorgonia.HadamardProd(g.Must(ops.ToHost(h)), stock[2]))))
		g.Grad(g.Dot(g.Must(ops.ToHost(g.Must(m.Apply("model.layers.0", h)))), upstream),
			append(m.Parameters(g.ExprGraph), stock...)...)
		require.NoError(t, ops.Check(g.ExprGraph))
		g.Run()
		o.Discard()
		g.Run()

		_, gradientTolerance := tolerance(env)
		got := map[string][]float64{}
		for _, n := range stock {
			got[n.Name()] = g.Values(n.Deriv())
		}
		for _, name := range names {
			got[name] = gradientOf(t, m, g, name)
		}
		for name, gradient := range want {
			testenv.Near(t, name, gradient, got[name], gradientTolerance*testenv.Largest(gradient))
		}
	})
}

func TestModelThatStartsFromAnInputLearnsBehindStockOps(t *testing.T) {
	perceptron := layer.Func(func(b *layer.Builder) layer.Output {
		b = b.WithInit(layer.Normal(0.5))
		return layer.Output{Hidden: b.Linear("out", b.GELU(b.Linear("in", b.Input(2), 16, layer.Bias)), 1, layer.Bias)}
	})
	eitherWay(t, func(t *testing.T, env testenv.Env, graphFor func(*nn.AdamW) *testenv.Graph) {
		m, err := nn.Build(perceptron, env.Device, 1)
		require.NoError(t, err)
		o, xor := newAdamW(t, m, nn.DefaultAdamW(0.03)), []float64{0, 1, 1, 0}
		g := graphFor(o)
		y := g.Must(ops.ToHost(g.Must(m.Apply("", g.Floats("x", []float64{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2)))))
		g.Grad(g.Must(gorgonia.Mean(g.Must(gorgonia.Square(g.Must(gorgonia.Sub(y, g.Floats("xor", xor, 4, 1))))))),
			m.Parameters(g.ExprGraph)...)
		for range 200 {
			g.Run()
			step(t, o, g)
		}
		testenv.Near(t, "xor", xor, g.Values(y), 0.05)

		_, err = m.Hidden(g.Ints("ids", []int{0, 1}))
		assert.ErrorContains(t, err, "call Apply")
		_, err = nn.NewGenerator(m, nn.GeneratorConfig{MaxTokens: 1})
		assert.ErrorContains(t, err, "has a Head")
	})
}

func TestApplyRefusesWhatItCannotApply(t *testing.T) {
	env := testenv.Best(t)
	m, g := withLargeWeights(t, tiny, env.Device), env.Graph(t)
	good := g.Floats("good", make([]float64, 2*tiny.Hidden), 2, tiny.Hidden)
	for want, c := range map[string]struct {
		block string
		x     *ops.Node
	}{
		`no block "model.layers.2"; its blocks go from "model.layers.0" to "model.layers.1"`: {"model.layers.2", good},

		"name one of its blocks": {"", good},
		"x is nil":               {"model.layers.0", nil},
		"x has shape (2, 3), but model.layers.0 takes (B, T, 10) or (T, 10)": {"model.layers.0",
			g.Floats("narrow", make([]float64, 6), 2, 3)},
		"x has 41 positions, but the model's context is 40": {"model.layers.0",
			g.Floats("long", make([]float64, 410), 41, 10)},
	} {
		_, err := m.Apply(c.block, c.x)
		assert.ErrorContains(t, err, want)
	}
}
