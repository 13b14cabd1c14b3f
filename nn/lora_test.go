package nn_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestAdapterLearnsWhileItsBaseStaysAndThenMerges(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m, texts := withLargeWeights(t, tiny, env.Device), randomTexts(1, 2, 6, tiny.Vocab)
		names, weights, before := m.Names(), weightsOf(t, m), score(t, m, texts...)
		require.NoError(t, m.AddLoRA(nn.LoRA{
			Rank: 3, Alpha: 6, Targets: []string{"v_proj", "self_attn.q_proj", "model.layers.1.mlp.down_proj"},
		}))
		require.Len(t, m.Trainable(), 2*5)
		require.Equal(t, slices.Concat(names, m.Trainable()), m.Names())
		require.Equal(t, before, score(t, m, texts...), "a new adapter changes nothing")
		base, err := m.WithoutAdapter()
		require.NoError(t, err)

		o, g := newAdamW(t, m, nn.DefaultAdamW(0.02)), newTrainingGraph(t, m, texts)
		first := g.train(o, texts)
		for range 20 {
			g.train(o, texts)
		}
		require.Less(t, g.train(o, texts), 0.8*first)
		require.Equal(t, weights, weightsOf(t, base))
		require.Equal(t, before, score(t, base, texts...))

		adapted := score(t, m, texts...)
		frozen, err := m.Frozen()
		require.NoError(t, err)
		require.NoError(t, m.MergeAdapter())
		logProbTolerance, _ := tolerance(env)
		testenv.Near(t, "merged", adapted, score(t, m, texts...), logProbTolerance)
		require.Equal(t, names, m.Trainable())
		require.Equal(t, adapted, score(t, frozen, texts...))

		assert.ErrorContains(t, g.Try(), "make a new one")
		_, err = base.Weight(names[0])
		assert.ErrorContains(t, err, "has been merged")
	})
}

func TestAdapterMergesIntoATransposedWeight(t *testing.T) {
	m, err := nn.Build(layer.Func(func(b *layer.Builder) layer.Output {
		return layer.Output{Hidden: b.WithInit(layer.Constant(1)).Linear("out", b.Input(3), 2, layer.Transposed)}
	}), ops.Device{}, 0)
	require.NoError(t, err)
	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1, Alpha: 2}))
	g := testenv.Pretend().Graph(t)
	require.NoError(t, m.SetWeight("out.lora_A.weight", g.Dense([]float64{1, 2, 3}, 1, 3)))
	require.NoError(t, m.SetWeight("out.lora_B.weight", g.Dense([]float64{10, 100}, 2, 1)))
	require.NoError(t, m.MergeAdapter())
	require.Equal(t, map[string][]float64{"out.weight": {21, 201, 41, 401, 61, 601}}, weightsOf(t, m))
}

func TestBadAdaptersAreRefusedAndChangeNothing(t *testing.T) {
	m := withLargeWeights(t, tiny, ops.Device{})
	for want, cfg := range map[string]nn.LoRA{
		"Rank is 0":                  {},
		"Alpha is NaN":               {Rank: 1, Alpha: math.NaN()},
		`the target "proj" is no`:    {Rank: 1, Targets: []string{"q_proj", "proj"}},
		`the target "lm_head" is no`: {Rank: 1, Targets: []string{"lm_head"}},
		`whose names end in ["down_proj" "gate_proj" "k_proj"`: {Rank: 1, Targets: []string{"query"}},
	} {
		assert.ErrorContains(t, m.AddLoRA(cfg), want)
	}
	require.Equal(t, m.Names(), m.Trainable())
	assert.ErrorContains(t, m.MergeAdapter(), "no adapter")
	_, err := m.WithoutAdapter()
	assert.ErrorContains(t, err, "no adapter")

	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2}))
	assert.ErrorContains(t, m.AddLoRA(nn.LoRA{Rank: 2}), "has an adapter already")
	cfg, ok := m.Adapter()
	require.True(t, ok)
	require.Equal(t, nn.LoRA{Rank: 2, Alpha: 2}, cfg)
	require.False(t, slices.ContainsFunc(m.Trainable(), func(name string) bool {
		return !strings.Contains(name, ".lora_")
	}))
}
