package modelconfig

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/models"
)

// parse reads a small config with more keys, which win over its own.
func parse(kind, more string) (Config, error) {
	sizes := `"vocab_size": 9, "hidden_size": 64, "intermediate_size": 3, "num_hidden_layers": 2,
			"num_attention_heads": 32`
	if kind == "gpt2" {
		sizes = `"vocab_size": 9, "n_embd": 8, "n_layer": 1, "n_head": 2`
	}
	object, err := checkpoint.ParseObject([]byte(`{"model_type": "` + kind + `", ` + sizes + ", " + more + "}"))
	if err != nil {
		return Config{}, err
	}
	return Parse(object)
}

func TestRotarySettingsAreReadAsTransformersReadsThem(t *testing.T) {
	const linear = `{"rope_type": "linear", "factor": 2}`
	for keys, want := range map[string]struct {
		theta   float64
		scaling models.RopeScaling
	}{
		`"rope_scaling": null`: {10000, models.RopeScaling{}},
		`"rope_theta": 50, "partial_rotary_factor": 1.0, "rope_parameters": {"partial_rotary_factor": 1}`: {50,
			models.RopeScaling{}},
		`"rope_scaling": {}, "rope_parameters": ` + linear: {10000,
			models.RopeScaling{Factor: 2}},
		`"rope_scaling": ` + linear + `, "rope_parameters": {"rope_type": "default", "rope_theta": 50}`: {10000,
			models.RopeScaling{Factor: 2}},
		`"rope_scaling": {"rope_theta": 70}, "rope_theta": 50, "rope_parameters": ` + linear: {70,
			models.RopeScaling{}},
		`"rope_scaling": {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}`: {
			10000, models.RopeScaling{Factor: 8, OriginalContext: 2048, LowFreqFactor: 1, HighFreqFactor: 4},
		},
	} {
		c, err := parse("llama", keys)
		require.NoError(t, err, keys)
		assert.Equal(t, want.theta, c.Architecture.(models.Llama).RopeTheta, keys)
		assert.Equal(t, want.scaling, c.Architecture.(models.Llama).RopeScaling, keys)
	}
}

func TestSettingsThatChangeTheResultAreRefused(t *testing.T) {
	for _, c := range []struct{ kind, keys, want string }{
		{"llama", `"is_causal": false`, "is_causal is false"},
		{"llama", `"rope_interleaved": true`, "rope_interleaved is true"},
		{"llama", `"partial_rotary_factor": 0.5`, "partial_rotary_factor is 0.5"},
		{"llama", `"rope_theta": 70, "rope_parameters": {"rope_theta": 50}`,
			"rope_theta is 70, but rope_parameters gives it as 50"},
		{"llama", `"rope_scaling": {"type": "dynamic", "factor": 2}`,
			`rope_scaling is not supported: its rope_type is "dynamic"`},
		{"llama", `"rope_scaling": {"type": "linear"}`, "factor is missing"},
		{"llama", `"architectures": ["LlamaForSequenceClassification"]`, "architectures is"},
		{"llama",
			`"pad_token_id": ` + strings.Repeat("[", 9990) + strings.Repeat("]", 9990), "nested more than 32 deep"},
		{"llama", `"num_local_experts": 8`, "num_local_experts is 8"},
		{"llama", `"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 3}`, "its mscale is not implemented"},
		{"qwen3_moe",
			`"num_experts": 8`, `model_type is "qwen3_moe", which is not supported: want one of ["gemma3_text" `},
		{"gemma3_text", `"attn_logit_softcapping": 50`, "attn_logit_softcapping is 50"},
		{"gemma3_text", `"use_bidirectional_attention": true`, "use_bidirectional_attention is true"},
		{"gemma3_text", `"layer_types": ["full_attention"]`, "layer_types has 1 entries"},
		{"gemma3", `"text_config": null`, "text_config is missing"},
		{"olmo3", `"layer_types": ["linear_attention", "full_attention"]`, `layer_types has "linear_attention"`},
		{"qwen3_5_moe", `"num_experts": 8`, `model_type is "qwen3_5_moe", which is not supported`},
		{"qwen3_5_text", `"num_experts": 8`, "num_experts is 8"},
		{"qwen3_5_text", `"attn_output_gate": false`, "attn_output_gate is false"},
		{"qwen3_5_text", `"output_gate_type": "sigmoid"`, `output_gate_type is "sigmoid"`},
		{"qwen3_5_text", `"linear_value_head_dim": 192`, "linear_value_head_dim is 192"},
		{"lfm2", `"conv_L_cache": 7`, "conv_L_cache is 7"},
		{"lfm2", `"use_pos_enc": false`, "use_pos_enc is false"},
		{"phi3", `"rope_scaling": {"type": "longrope"}`, "short_factor is missing"},
		{"qwen2", `"use_sliding_window": true, "max_window_layers": 1`, "sliding_window is 4096"},
		{"qwen3", `"layer_types": ["full_attention", "sliding_attention"]`, `layer_types has "sliding_attention"`},
		{"gpt2", `"scale_attn_weights": false`, "scale_attn_weights is false"},
		{"gpt2", `"scale_attn_by_inverse_layer_idx": true`, "scale_attn_by_inverse_layer_idx is true"},
		{"gpt2", `"activation_function": "relu"`, `activation_function is "relu"`},
	} {
		_, err := parse(c.kind, c.keys)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestPublishedSettingsThatChangeNothingAreAccepted(t *testing.T) {
	for kind, keys := range map[string]string{
		"llama": `"is_causal": true, "pretraining_tp": 1, "unsloth_fixed": true,
			"max_length": 4096, "_attn_implementation_autoset": true`,
		"phi3": `"auto_map": {"AutoConfig": "x.y"}, "full_attn_mod": 1, "interpolate_factor": 1,
			"lm_head_bias": false`,
		"smollm3": `"max_window_layers": 28, "use_sliding_window": false, "sliding_window": null,
			"pretraining_tp": 2`,
		"gemma3_text": `"cache_implementation": "hybrid", "attn_logit_softcapping": null, "_sliding_window_pattern": 6`,
		"mistral":     `"sliding_window": 4096, "max_position_embeddings": 4096`,
		"qwen2":       `"sliding_window": 16, "use_sliding_window": false, "max_window_layers": 1, "use_mrope": false`,
		"qwen3": `"sliding_window": null, "use_sliding_window": true, "max_window_layers": 1,
			"rope_scaling": null`,
		"gpt2": `"n_ctx": 1024, "attn_pdrop": 0.1, "summary_type": "cls_index", "n_inner": null,
			"task_specific_params": {"a": {"b": 1}}`,
	} {
		_, err := parse(kind, keys)
		assert.NoError(t, err, kind)
	}
}

func TestEachFamilyHasItsOwnDefaults(t *testing.T) {
	for kind, want := range map[string][]int{"llama": {32, 2, 2048}, "mistral": {8, 2, 131072}, "qwen2": {32, 2, 32768},
		"qwen3": {32, 128, 32768}} {
		c, err := parse(kind, `"sliding_window": null`)
		require.NoError(t, err)
		_, a := models.FamilyOf(c.Architecture)
		sizes := a.Sizes()
		assert.Equal(t, want, []int{sizes.KVHeads, sizes.HeadDim, sizes.Context}, kind)
	}
}

func TestMultimodalConfigOfTransformers4HasItsTextModelsDefaults(t *testing.T) {
	c, err := parse("gemma3", `"eos_token_id": [1, 106], "vision_config": {"patch_size": 14}, "text_config": {
		"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 7,
		"rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024}`)
	require.NoError(t, err)
	require.Equal(t, []int{1, 106}, c.EndTokens)
	require.Equal(t, models.Gemma3{
		Llama: models.Llama{
			Vocab: 262208, Hidden: 2560, FeedForward: 10240, Layers: 7, Heads: 8, KVHeads: 4, HeadDim: 256,
			Context: 131072,
			NormEps: 1e-6, RopeTheta: 1e6, RopeScaling: models.RopeScaling{Factor: 8}, TiedHead: true, Window: 1024,
		},
		Windowed: []bool{true, true, true, true, true, false, true}, WindowTheta: 1e4, QueryScalar: 256,
	}, c.Architecture)
}

func TestEditedRopeThetaNeverLosesInSilence(t *testing.T) {
	edited := func(scaling models.RopeScaling) (Config, error) {
		c := Config{Architecture: models.Llama{Vocab: 9, Hidden: 4, FeedForward: 3, Layers: 1, Heads: 2, Context: 8,
			RopeScaling: scaling}}
		object, err := checkpoint.ParseObject(c.Bytes())
		require.NoError(t, err)
		object["rope_theta"] = json.RawMessage("70")
		return Parse(object)
	}
	_, err := edited(models.RopeScaling{})
	require.ErrorContains(t, err, "rope_theta is 70, but rope_parameters gives it as 10000")
	c, err := edited(models.RopeScaling{Factor: 2})
	require.NoError(t, err)
	require.Equal(t, 70.0, c.Architecture.(models.Llama).RopeTheta)
}

func seedWith(f *testing.F, name string) {
	paths, _ := filepath.Glob("../../testdata/models/*/" + name)
	require.NotEmpty(f, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(data)
	}
}

// FuzzConfig requires a config that is accepted to survive being written and read.
func FuzzConfig(f *testing.F) {
	seedWith(f, checkpoint.ConfigFile)
	f.Fuzz(func(t *testing.T, data []byte) {
		object, _ := checkpoint.ParseObject(data)
		c, err := Parse(object)
		if err != nil {
			return
		}
		require.Less(t, len(c.Bytes()), 6*len(data)+1000)
		object, err = checkpoint.ParseObject(c.Bytes())
		require.NoError(t, err)
		again, err := Parse(object)
		require.NoError(t, err)
		require.NoError(t, SameArchitecture(c, again))
		require.Equal(t, c.EndTokens, again.EndTokens)
	})
}

// FuzzAdapter is FuzzConfig for an adapter.
func FuzzAdapter(f *testing.F) {
	seedWith(f, checkpoint.AdapterConfigFile)
	f.Fuzz(func(t *testing.T, data []byte) {
		object, _ := checkpoint.ParseObject(data)
		a, err := parseAdapter(object)
		if err != nil || a.Alpha > 1e38 {
			return
		}
		object, err = checkpoint.ParseObject(a.Bytes())
		require.NoError(t, err)
		again, err := parseAdapter(object)
		require.NoError(t, err)
		require.NoError(t, SameAdapter(a, again))
	})
}
