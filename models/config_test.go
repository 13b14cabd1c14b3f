package models_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// refusalOf loads a folder with a small config that has more keys, and with no weights.
func refusalOf(t *testing.T, family, keys string) error {
	dir := t.TempDir()
	config := fmt.Sprintf(`{"model_type": %q, "vocab_size": 9, "hidden_size": 8, "intermediate_size": 4,
		"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, %s}`, family, keys)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	_, err := nn.Load(dir, ops.Device{})
	return err
}

func TestRotarySettingsOfTwoKindsOfLayerMustBeUnambiguous(t *testing.T) {
	const (
		linear = `"rope_scaling": {"rope_type": "linear", "factor": 2}, `
		full   = `"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 40}}`
		yarn   = `"rope_parameters": {"full_attention": {"rope_type": "yarn", "factor": 2, "beta_fast": 4}}`
	)
	for _, family := range []string{"gemma3_text", "olmo3"} {
		for _, c := range []struct{ keys, want string }{
			{`"rope_theta": 70, ` + linear + full, "rope_theta is 70, but rope_parameters gives it as 40"},
			{`"rope_theta": 40, ` + linear + full, "model.safetensors"},
			{linear + yarn, "its beta_fast is not implemented"},
			{`"rope_scaling": {"type": "linear", "factor": 2}`, `rope_scaling has "type" and no "rope_type"`},
			{`"rope_parameters": {"rope_type": "linear", "factor": 2}`, `rope_parameters has "factor"`},
			{`"rope_parameters": {"global": {"rope_theta": 40}}`, `rope_parameters has "global"`},
		} {
			assert.ErrorContains(t, refusalOf(t, family, c.keys), c.want, family)
		}
	}
}

func TestMistralWhoseLayerTypesDenyItsWindowIsRefused(t *testing.T) {
	const kinds = `"layer_types": ["full_attention", "full_attention"]`
	require.ErrorContains(t, refusalOf(t, "mistral", `"sliding_window": 3, `+kinds),
		"sliding_window is 3, but the config has layer_types")
	require.ErrorContains(t, refusalOf(t, "mistral", `"sliding_window": null, `+kinds), "model.safetensors")
}

func TestLongRoPENeedsBothListsOfFactors(t *testing.T) {
	sizes := models.Llama{Vocab: 5, Hidden: 8, Layers: 1, Heads: 2, Context: 8}
	two := []float64{1, 2}
	for _, c := range []struct {
		short, long []float64
		want        string
	}{
		{two, nil, "0 LongFactors (long_factor) for 2 frequencies"},
		{nil, two, "0 ShortFactors (short_factor) for 2 frequencies"},
		{two, two[:1], "1 LongFactors (long_factor) for 2 frequencies"},
		{two, []float64{1, math.NaN()}, "LongFactors (long_factor) are [1 NaN]"},
	} {
		_, err := nn.Build(models.Phi3{Llama: sizes, ShortFactors: c.short, LongFactors: c.long}, ops.Device{}, 1)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestSettingsThatWouldNotLoadOnceSavedAreRefused(t *testing.T) {
	sizes := models.Llama{Vocab: 5, Hidden: 8, Layers: 1, Heads: 2, Context: 8}
	wide := sizes
	wide.Window = 1 << 30
	yarn := sizes
	yarn.RopeScaling = models.RopeScaling{
		Factor: 2, OriginalContext: 4, LowFreqFactor: 1, HighFreqFactor: 32, YaRN: true, Amplitude: -2,
	}
	for want, a := range map[string]layer.Architecture{
		"Window (sliding_window) is 1073741824":     models.OLMo3{Llama: wide},
		"Amplitude is -2":                           models.NanoChat{Llama: yarn},
		"WindowTheta is +Inf":                       models.Gemma3{Llama: sizes, WindowTheta: math.Inf(1)},
		"WindowTheta is -1":                         models.OLMo3{Llama: sizes, WindowTheta: -1},
		"(query_pre_attn_scalar) is -3":             models.Gemma3{Llama: sizes, QueryScalar: -3},
		"(original_max_position_embeddings) is -4":  models.Phi3{Llama: sizes, OriginalContext: -4},
		"DeltaHeads (linear_num_value_heads) is -3": models.Qwen35{Llama: sizes, DeltaHeads: -3},
		"DeltaKeyDim (linear_key_head_dim) is 200":  models.Qwen35{Llama: sizes, DeltaKeyDim: 200},
		"Layers (n_layer) is 0":                     models.GPT2{Vocab: 5, Hidden: 8, Heads: 2, Context: 8},
	} {
		_, err := nn.Build(a, ops.Device{}, 1)
		assert.ErrorContains(t, err, want)
	}
}

func TestQwen35TurnsWholeHeadsIfItsShareIsNull(t *testing.T) {
	for config, want := range map[string]float64{`{}`: 0.25, `{"partial_rotary_factor": null}`: 1} {
		object, err := checkpoint.ParseObject([]byte(config))
		require.NoError(t, err)
		var c models.Qwen35
		c.Keys((*models.Keys)(checkpoint.ReadKeys(object)))
		require.Equal(t, want, c.RotaryShare, config)
	}
}
