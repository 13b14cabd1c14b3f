package nn_test

import (
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestFrozenTensorsStayWhileTheOthersTrain(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		// These weights are not exact in bfloat16, so a lost float32 copy shows.
		m, err := nn.New(tiny, env.Device, 1)
		require.NoError(t, err)
		original, texts := weightsOf(t, m), randomTexts(1, 2, 6, tiny.Vocab)
		require.NoError(t, m.Freeze("model.layers.0", "lm_head.weight", "model.layers.1.self_attn.k_proj"))
		require.NoError(t, m.Unfreeze("model.layers.0.input_layernorm"))
		require.Len(t, m.Trainable(), len(m.Names())-10)
		before := weightsOf(t, m)

		cfg := nn.DefaultAdamW(0.01)
		cfg.Decay = 0.1
		g := newTrainingGraph(t, m, texts)
		g.train(newAdamW(t, m, cfg), texts)
		for name, after := range weightsOf(t, m) {
			trains := slices.Contains(m.Trainable(), name)
			require.Equal(t, trains, !slices.Equal(before[name], after), name)
			if trains {
				require.Equal(t, original[name], before[name], name)
			}
		}
		_, err = m.Gradient(g.ExprGraph, "lm_head.weight")
		assert.ErrorContains(t, err, "is frozen")
	})
}

func TestSetWeightReachesGraphsThatExist(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		source, texts := withLargeWeights(t, tiny, env.Device), randomTexts(1, 2, 6, tiny.Vocab)
		m, err := nn.New(tiny, env.Device, 1)
		require.NoError(t, err)
		g := newTextGraph(t, m, texts)
		for name, values := range weightsOf(t, source) {
			weight, err := source.Weight(name)
			require.NoError(t, err)
			require.NoError(t, m.SetWeight(name, tensor.New(tensor.WithShape(weight.Shape()...), tensor.WithBacking(values))))
		}
		g.Run()
		require.Equal(t, score(t, source, texts...), g.Values(g.logProbs))
	})
}

func TestBadChangesToParametersAreRefused(t *testing.T) {
	m, texts := withLargeWeights(t, tiny, ops.Device{}), randomTexts(1, 2, 6, tiny.Vocab)
	before := weightsOf(t, m)
	vector := func(values ...float64) *tensor.Dense { return tensor.New(tensor.WithBacking(values)) }
	frozen, err := m.Frozen()
	require.NoError(t, err)
	_, nodeErr := m.Node(gorgonia.NewGraph(), "model.norm.weight")
	for want, err := range map[string]error{
		`no tensor "model.layer", and none that starts with "model.layer."`: m.Freeze("model.norm", "model.layer"),
		"model.norm.weight has shape (10), but the value has shape (2)":     m.SetWeight("model.norm.weight", vector(1, 2)),
		"element 1 of tensor model.norm.weight is NaN or infinite": m.SetWeight("model.norm.weight",
			vector(1, math.MaxFloat64)),
		`already has a tensor "lm_head.weight"`: m.AddParameter("lm_head.weight", vector(1, 2)),
		"the value for p is nil":                m.AddParameter("p", nil),
		"the value for p is int": m.AddParameter("p",
			tensor.New(tensor.WithBacking([]int{1, 2}))),
		"the name is empty":   m.AddParameter("", vector(1, 2)),
		"the model is frozen": frozen.Unfreeze(),
		"belongs to a layer: only the head and tensors from AddParameter are": nodeErr,
	} {
		assert.ErrorContains(t, err, want)
	}
	require.Equal(t, before, weightsOf(t, m))
	require.Equal(t, m.Names(), m.Trainable())

	o, g := newAdamW(t, m, nn.DefaultAdamW(0.1)), newTrainingGraph(t, m, texts)
	generator := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 3})
	request := nn.Request{Prompt: []int{1}, Seeds: []int64{0}}
	completions := generate(t, generator, request)
	g.Run()
	require.NoError(t, m.Freeze("model.layers.1"))
	assert.ErrorContains(t, g.Try(), "the graph was made before")
	assert.ErrorContains(t, o.Accumulate(g.ExprGraph), "the optimiser was made before")
	assert.ErrorContains(t, newAdamW(t, m, nn.DefaultAdamW(0.1)).Accumulate(g.ExprGraph), "the graph was made before")
	assert.Equal(t, completions, generate(t, generator, request))

	require.NoError(t, m.Freeze())
	_, err = nn.NewAdamW(m, nn.DefaultAdamW(0.1))
	assert.ErrorContains(t, err, "every tensor of the model is frozen")
}

// crossEntropy adds the loss of texts and its gradients to g, and returns its ids.
func crossEntropy(m *nn.Model, g *testenv.Graph, texts [][]int) []int {
	ids, shape := slices.Concat(texts...), []int{len(texts), len(texts[0])}
	targets := g.Ints("targets", slices.Concat(ids[1:], ids[:1]), shape...)
	loss := g.Must(ops.CrossEntropy(m.Head(g.ExprGraph), g.Must(m.Hidden(g.Ints("ids", ids, shape...))),
		targets, g.Options()...))
	g.Grad(loss, m.Parameters(g.ExprGraph)...)
	return ids
}

func TestAttachedGraphsTrainAsOthersDo(t *testing.T) {
	for _, tied := range []bool{false, true} {
		cfg := tiny
		cfg.TiedHead = tied
		eachDevice(t, func(t *testing.T, env testenv.Env) {
			sums := func(attach ...bool) (sums [][]float64) {
				m, adam := withLargeWeights(t, cfg, env.Device), nn.DefaultAdamW(0)
				adam.Reduce = func(sum tensor.Tensor) error {
					sums = append(sums, widen(t, tensor.New(tensor.WithBacking(sum.Data())), nil))
					return nil
				}
				o, graphs := newAdamW(t, m, adam), []*testenv.Graph(nil)
				for i, attached := range attach {
					if graphs = append(graphs, env.Graph(t)); attached {
						require.NoError(t, o.Attach(graphs[i].ExprGraph))
					}
					crossEntropy(m, graphs[i], randomTexts(uint64(i), 2+i, 5, cfg.Vocab))
				}
				for range 2 {
					var running sync.WaitGroup
					for _, g := range graphs {
						running.Go(func() { assert.NoError(t, g.Try()) })
					}
					running.Wait()
					require.NoError(t, o.Accumulate(graphs[0].ExprGraph))
					step(t, o, graphs[1])
				}
				return sums
			}
			want := sums(false, false)[0]
			for _, got := range slices.Concat(sums(true, true), sums(false, true)) {
				testenv.Near(t, "the sum", want, got, 1e-6*testenv.Largest(want))
			}
		})
	}
}

func TestFailedRunOfAnAttachedGraphNeverReachesTheWeights(t *testing.T) {
	env := testenv.Best(t)
	m, g := withLargeWeights(t, tiny, env.Device), env.Graph(t)
	o, before := newAdamW(t, m, nn.DefaultAdamW(0.1)), weightsOf(t, m)
	require.NoError(t, o.Attach(g.ExprGraph))
	ids := crossEntropy(m, g, randomTexts(1, 2, 5, tiny.Vocab))
	g.Run()
	ids[0] = -1
	require.Error(t, g.Try())
	_, err := o.Step()
	require.ErrorContains(t, err, "incomplete")
	require.Equal(t, before, weightsOf(t, m))

	require.Error(t, g.Try())
	o.Discard()
	ids[0] = 0
	g.Run()
	step(t, o, g)
	require.NotEqual(t, before, weightsOf(t, m))

	assert.ErrorContains(t, o.Attach(g.ExprGraph), "attach a graph once")
	assert.ErrorContains(t, newAdamW(t, m, nn.DefaultAdamW(0.1)).Accumulate(g.ExprGraph), "attached to another optimiser")
	require.False(t, slices.ContainsFunc(g.AllNodes(), func(n *ops.Node) bool {
		return n.IsVar() && strings.Contains(n.Name(), "weight")
	}))
}
