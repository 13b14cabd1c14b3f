package models_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestNewMakesEveryFamilyFromTheSameSizes(t *testing.T) {
	require.Equal(t, []string{
		"arcee", "gemma3_text", "gpt2", "lfm2", "llama", "mistral", "nanochat",
		"olmo2", "olmo3", "phi3", "qwen2", "qwen3", "qwen3_5_text", "smollm3",
	}, models.Families())
	for _, family := range models.Families() {
		cfg := nn.Config{Family: family, Vocab: 9, Hidden: 8, Layers: 3, Heads: 2, Context: 6, EndTokens: []int{4}}
		m, err := nn.New(cfg, ops.Device{}, 1)
		require.NoError(t, err)
		got := m.Config()
		cfg.FeedForward, cfg.KVHeads, cfg.HeadDim = 32, 2, 4
		cfg.NormEps, cfg.RopeTheta = got.NormEps, got.RopeTheta
		require.Equal(t, cfg, got)

		dir := t.TempDir()
		require.NoError(t, m.Save(dir, nn.SaveConfig{}))
		require.NoError(t, m.Save(dir, nn.SaveConfig{}), "its config reads as it was written")
		loaded, err := nn.Load(dir, ops.Device{})
		require.NoError(t, err)
		require.Equal(t, got, loaded.Config())
	}

	_, err := nn.New(nn.Config{Family: "lama"}, ops.Device{}, 1)
	require.ErrorContains(t, err, `the Family is "lama", which is not supported: want one of ["arcee" "gemma3_text"`)
	_, err = nn.New(nn.Config{Family: "gpt2", Vocab: 9, Hidden: 8, Layers: 1, Heads: 2, KVHeads: 1, Context: 6},
		ops.Device{}, 1)
	require.ErrorContains(t, err, "gpt2 has no such settings as KVHeads")
}

func TestNewHybridHasALayerThatAttends(t *testing.T) {
	for _, family := range []string{"lfm2", "qwen3_5_text"} {
		for layers := 1; layers <= 5; layers++ {
			cfg := nn.Config{Family: family, Vocab: 9, Hidden: 8, Layers: layers, Heads: 2, Context: 6}
			m, err := nn.New(cfg, ops.Device{}, 1)
			require.NoError(t, err)
			queries := strings.Count(strings.Join(m.Trainable(), " "), "self_attn.q_proj")
			require.Equal(t, 1, queries, "%s with %d layers", family, layers)
		}
	}
}

func TestHybridWithoutLayerTypesHasALayerThatAttends(t *testing.T) {
	for layers := 1; layers <= 5; layers++ {
		sizes := models.Llama{Vocab: 9, Hidden: 8, Layers: layers, Heads: 2, Context: 6}
		for _, a := range []layer.Architecture{models.LFM2{Llama: sizes}, models.Qwen35{Llama: sizes}} {
			m, err := nn.Build(a, ops.Device{}, 1)
			require.NoError(t, err)
			queries := strings.Count(strings.Join(m.Trainable(), " "), "self_attn.q_proj")
			require.Equal(t, 1, queries, "%T with %d layers", a, layers)

			dir := t.TempDir()
			require.NoError(t, m.Save(dir, nn.SaveConfig{}))
			_, err = nn.Load(dir, ops.Device{})
			require.NoError(t, err)
		}
	}
}

func TestModelOfNoFamilyHasTheSizesOfItsAttention(t *testing.T) {
	sizes := models.Llama{Vocab: 9, Hidden: 8, Layers: 3, Heads: 4, KVHeads: 2, Context: 6}
	m, err := nn.Build(layer.Func(sizes.Build), ops.Device{}, 1)
	require.NoError(t, err)
	require.Equal(t, nn.Config{Vocab: 9, Hidden: 8, Layers: 3, Heads: 4, KVHeads: 2, HeadDim: 2, Context: 6},
		m.Config())
}

func TestFamilyThatClashesIsRefused(t *testing.T) {
	type unknown struct{ models.Llama }
	family := func(name string, a models.Architecture) models.Family {
		return models.Family{
			Type: name, Classes: []string{"X"}, New: func(models.Llama) models.Architecture { return a },
		}
	}
	require.ErrorContains(t, models.Register(family("gemma3", &unknown{})), "of the family gemma3_text")
	require.ErrorContains(t, models.Register(family("other", &models.Llama{})), "of the family llama")
	require.ErrorContains(t, models.Register(family("other", nil)), "want a pointer")
	require.ErrorContains(t, models.Register(family("other", (*unknown)(nil))), "want a pointer that is not nil")
	require.ErrorContains(t, models.Register(family("logitless", &unknown{})), "is that of models of no family")
	require.ErrorContains(t, models.Register(models.Family{Type: "other"}), "needs a Type, Classes and New")
}
