package nn_test

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/lmhead"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestEveryGradientEqualsDifferencesOfThePlainModel(t *testing.T) {
	for _, tied := range []bool{false, true} {
		cfg := tiny
		cfg.TiedHead = tied
		texts := randomTexts(1, 2, 6, cfg.Vocab)
		p := plainOf(t, withLargeWeights(t, cfg, ops.Device{}))
		want := map[string][]float64{}
		for name := range p.weights {
			want[name] = p.gradient(name, texts)
		}
		t.Run(fmt.Sprint("tied=", tied), func(t *testing.T) {
			eachDevice(t, func(t *testing.T, env testenv.Env) {
				logProbTolerance, gradientTolerance := tolerance(env)
				l := newTrainingGraph(t, withLargeWeights(t, cfg, env.Device), randomTexts(2, 2, 6, cfg.Vocab))
				l.Run() // nothing of this run may be left in the next
				l.set(texts)
				l.Run()
				testenv.Near(t, "loss", []float64{p.loss(texts)}, l.Values(l.loss), logProbTolerance)
				for name, gradient := range want {
					testenv.Near(t, name, gradient, l.gradient(name), gradientTolerance*testenv.Largest(gradient))
				}
			})
		})
	}
}

func TestGraphsOfAnyShapeShareOneModelAtOnce(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		p := plainOf(t, m)
		logProbTolerance, _ := tolerance(env)
		var (
			running sync.WaitGroup
			graphs  []*textGraph
			want    [][]float64
		)
		for _, shape := range [][2]int{{1, 1}, {3, 1}, {1, tiny.Context}, {5, 17}} {
			texts := randomTexts(3, shape[0], shape[1]+1, tiny.Vocab)
			var logProbs []float64
			for _, text := range texts {
				logProbs = append(logProbs, p.logProbs(text)...)
			}
			l := newTextGraph(t, m, texts)
			graphs, want = append(graphs, l), append(want, logProbs)
			running.Go(func() { assert.NoError(t, l.Try()) })
		}
		running.Wait()
		for i, l := range graphs {
			testenv.Near(t, "log-probabilities", want[i], l.Values(l.logProbs), logProbTolerance)
		}
	})
}

func TestFrozenCopyStaysAsItWasBesideItsOriginal(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m, texts := withLargeWeights(t, tiny, env.Device), randomTexts(4, 2, 6, tiny.Vocab)
		before := score(t, m, texts...)
		frozen, err := m.Frozen()
		require.NoError(t, err)

		l := newTextGraph(t, m, texts)
		hidden := l.Must(frozen.Hidden(l.ByName("inputs")[0]))
		reference := l.Must(ops.LinearLogProbNoGrad(frozen.Head(l.ExprGraph), hidden, l.ByName("targets")[0], l.Options()...))
		l.Grad(l.loss, m.Parameters(l.ExprGraph)...)
		o := newAdamW(t, m, nn.DefaultAdamW(0.01))
		first := l.train(o, texts)
		require.Less(t, l.train(o, texts), first)
		require.Equal(t, before, l.Values(reference))

		require.Empty(t, frozen.Parameters(l.ExprGraph))
		_, err = nn.NewAdamW(frozen, nn.DefaultAdamW(0.01))
		require.ErrorContains(t, err, "frozen")
	})
}

func TestPatchedModelYieldsHiddenStatesInPlaceOfLogits(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		m, text := withLargeWeights(t, tiny, env.Device), randomTexts(5, 1, 7, tiny.Vocab)[0]
		want := plainOf(t, m).logProbs(text)
		logProbTolerance, _ := tolerance(env)
		g := env.Graph(t)
		ids, targets, bound := g.Ints("ids", text[:6]), g.Ints("targets", text[1:]), m.Bind(g.ExprGraph)

		var fused *ops.Node
		require.NoError(t, lmhead.Patch(bound, func(head ops.Head) (err error) {
			fused, err = ops.LinearLogProb(head, g.Must(bound.Forward(ids)), targets, g.Options()...)
			return err
		}))
		isLogits := func(n *ops.Node) bool { return slices.Equal(n.Shape(), []int{6, tiny.Vocab}) }
		require.False(t, slices.ContainsFunc(g.AllNodes(), isLogits))

		logits := g.Must(bound.Forward(ids))
		require.True(t, isLogits(logits))
		unfused := g.Must(ops.LogProbFromLogits(logits, targets))
		g.Run()
		testenv.Near(t, "fused", want, g.Values(fused), logProbTolerance)
		testenv.Near(t, "unfused", want, g.Values(unfused), logProbTolerance)
	})
}

func TestSeedDecidesTheFirstWeights(t *testing.T) {
	weights := func(d ops.Device, seed int64) map[string][]float64 {
		m, err := nn.New(tiny, d, seed)
		require.NoError(t, err)
		return weightsOf(t, m)
	}
	want := weights(ops.Device{}, 7)
	require.NotEqual(t, want, weights(ops.Device{}, 8))
	require.Equal(t, slices.Repeat([]float64{1}, tiny.Hidden), want["model.norm.weight"])
	eachDevice(t, func(t *testing.T, env testenv.Env) { require.Equal(t, want, weights(env.Device, 7)) })
}

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for want, change := range map[string]func(*nn.Config){
		"Vocab (vocab_size) is 0":        func(c *nn.Config) { c.Vocab = 0 },
		"Heads (num_attention_heads) is": func(c *nn.Config) { c.Heads, c.KVHeads, c.HeadDim = 0, 0, 0 },
		"3 key-value heads do not":       func(c *nn.Config) { c.KVHeads = 3 },
		"even HeadDim":                   func(c *nn.Config) { c.HeadDim = 5 },
		"NormEps":                        func(c *nn.Config) { c.NormEps = math.NaN() },
		"RopeTheta":                      func(c *nn.Config) { c.RopeTheta = -1 },
		"no such setting as RopeTheta": func(c *nn.Config) {
			c.Family, c.RopeTheta = "gpt2", 500
			c.Heads, c.KVHeads, c.HeadDim = 2, 0, 0
		},
		"parameters":          func(c *nn.Config) { c.Vocab, c.Hidden = 1<<24, 1<<18 },
		"id 11 at position 1": func(c *nn.Config) { c.EndTokens = []int{0, 11} },
	} {
		cfg := tiny
		change(&cfg)
		_, err := nn.New(cfg, ops.Device{}, 0)
		assert.ErrorContains(t, err, want)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	env := testenv.Best(t)
	m, g := withLargeWeights(t, tiny, env.Device), env.Graph(t)
	for want, ids := range map[string]*ops.Node{
		"ids is nil":            nil,
		"dtype float32":         g.Floats("floats", []float64{1, 2}),
		"want (B, T) or (T)":    g.Ints("cube", make([]int, 8), 2, 2, 2),
		"model's context is 40": g.Ints("long", make([]int, 41)),
	} {
		_, err := m.Hidden(ids)
		assert.ErrorContains(t, err, want)
	}
	_, err := new(nn.Model).Hidden(g.Ints("ids", []int{1, 2}))
	assert.ErrorContains(t, err, "New or Load")
	_, err = m.Weight("model.layers.2.mlp.up_proj.weight")
	assert.ErrorContains(t, err, `no tensor "model.layers.2.mlp.up_proj.weight"`)
	_, err = m.Gradient(gorgonia.NewGraph(), "lm_head.weight")
	assert.ErrorContains(t, err, "gorgonia.Grad")

	l := newTrainingGraph(t, m, [][]int{{1, 2, 3}, {4, 11, 5}})
	_, err = m.Gradient(l.ExprGraph, "lm_head.weight")
	assert.ErrorContains(t, err, "run the graph first")
	assert.ErrorContains(t, l.Try(), "at position [1 1]: id 11 is outside the vocabulary of 11")
}
