package nn_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// version1 holds trained(3) as the first release saved it. It is never written
// again: every later release has to open it.
const version1 = "testdata/version1"

func TestVersion1CheckpointOpensWhole(t *testing.T) {
	m, o, err := nn.Resume(version1, ops.Device{}, adamW)
	require.NoError(t, err)
	require.Equal(t, 3, o.Steps())
	require.Equal(t, map[string]string{"step": "3"}, m.Metadata)

	// Two more steps show the moments as well as the weights.
	trainTo(t, m, o, 5)
	fresh, _ := trained(t, ops.Device{}, 5)
	requireNearWeights(t, fresh, m)
}

// This one is tied, and has its float32 weights in the optimiser's file.
func TestVersion1CheckpointInBFloat16OpensWhole(t *testing.T) {
	m, o, err := nn.Resume(version1+"-bfloat16", ops.Device{}, adamW)
	require.NoError(t, err)
	trainTo(t, m, o, 5)

	cfg := tiny
	cfg.TiedHead, cfg.EndTokens = true, []int{2, 3}
	fresh := withLargeWeights(t, cfg, ops.Device{})
	trainTo(t, fresh, newAdamW(t, fresh, adamW), 5)
	requireNearWeights(t, fresh, m)
}

func copyOf(t *testing.T, source string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(source)))
	return dir
}

func changeFile(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o600))
}

// changed returns a copy of version1 in which the file that matches pattern has been changed.
func changed(t *testing.T, pattern string, change func([]byte) []byte) string {
	dir := copyOf(t, version1)
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	require.Len(t, paths, 1)
	changeFile(t, paths[0], change)
	return dir
}

func setKeys(t *testing.T, path, keys string) {
	changeFile(t, path, func(data []byte) []byte {
		var object map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(data, &object))
		require.NoError(t, json.Unmarshal([]byte("{"+keys+"}"), &object))
		data, err := json.Marshal(object)
		require.NoError(t, err)
		return data
	})
}

func withKeys(t *testing.T, keys string) string {
	dir := copyOf(t, version1)
	setKeys(t, filepath.Join(dir, "config.json"), keys)
	return dir
}

func replacing(old, with string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.Replace(data, []byte(old), []byte(with), 1) }
}

func TestConfigThatIsUnsupportedOrMismatchedIsRefusedAtOnce(t *testing.T) {
	for keys, want := range map[string]string{
		`"model_type": "gemma", "hidden_act": "gelu"`:          `model_type is "gemma"`,
		`"attention_bias": true`:                               "lacks tensor model.layers.0.self_attn.q_proj.bias",
		`"mlp_bias": true`:                                     "lacks tensor model.layers.0.mlp.gate_proj.bias",
		`"attention_dropout": 0.1`:                             "attention_dropout is 0.1",
		`"hidden_act": "gelu"`:                                 `hidden_act is "gelu"`,
		`"rope_scaling": {"rope_type": "llama3", "factor": 8}`: "low_freq_factor is missing",
		`"rope_parameters": {"rope_type": "dynamic"}`:          "dynamic",
		`"rope_parameters": {"partial_rotary_factor": 0.5}`:    "partial_rotary_factor",
		`"sliding_window": 16`:                                 "sliding_window is 16",
		`"quantization_config": {"bits": 4}`:                   "quantization_config",
		`"hidden_size": null`:                                  "hidden_size is missing",
		`"hidden_size": "10"`:                                  `hidden_size is "10"`,
		`"rms_norm_eps": 0`:                                    "rms_norm_eps is 0",
		`"num_hidden_layers": 2000000000`:                      "num_hidden_layers is 2000000000",
		`"vocab_size": 1e30`:                                   "vocab_size is 1e30",
		`"vocab_size": 16000000`:                               "has shape [11 10], but config.json calls for [16000000 10]",
		`"num_hidden_layers": 3`:                               "lacks tensor model.layers.2.",
		`"num_hidden_layers": 1`:                               "holds tensor model.layers.1.",
		`"tie_word_embeddings": true`:                          "holds tensor lm_head.weight",
	} {
		dir := withKeys(t, keys)
		before := memoryStats().TotalAlloc
		_, err := nn.Load(dir, ops.Device{})
		assert.ErrorContains(t, err, want)
		assert.Less(t, memoryStats().TotalAlloc-before, uint64(1<<20), keys)
	}
}

func TestConfigAsOthersWriteItLoadsAndKeepsItsTokens(t *testing.T) {
	dir := withKeys(t, `"rope_parameters": null, "rope_scaling": null, "rope_theta": 50.0,
		"attention_dropout": 0.0, "use_cache": true,
		"_name_or_path": "x", "rope_interleaved": false, "bos_token_id": 1, "eos_token_id": [2, 3]`)
	m, err := nn.Load(dir, ops.Device{})
	require.NoError(t, err)
	want := tiny
	want.NormEps, want.EndTokens = 1e-6, []int{2, 3}
	require.Equal(t, want, m.Config())

	dir = t.TempDir()
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	require.Contains(t, filesOf(t, dir)["config.json"], `"bos_token_id": 1`)

	_, err = nn.Load(changed(t, "config.json", func(data []byte) []byte {
		return append([]byte("\uFEFF"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
	}), ops.Device{})
	require.NoError(t, err)
}

func TestDamagedFilesAreRefused(t *testing.T) {
	const weights, optimizer = "model.safetensors", "logitless-optimizer-*"
	header := func(text string) func([]byte) []byte {
		return func([]byte) []byte { return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...) }
	}
	lastElement := func(b ...byte) func([]byte) []byte {
		return func(data []byte) []byte { return slices.Concat(data[:len(data)-4], b) }
	}
	for _, c := range []struct {
		file   string
		change func([]byte) []byte
		want   string
	}{
		{"config.json", func(data []byte) []byte { return data[:40] }, "config.json: it is not a JSON object"},
		{weights, func([]byte) []byte { return nil }, "model.safetensors: it is truncated"},
		{weights, func(data []byte) []byte { return data[:100] }, "model.safetensors: it is truncated"},
		{weights, lastElement(0, 0, 0), "model.safetensors: it is truncated"},
		{weights, func(data []byte) []byte { data[7] = 0x7f; return data }, "header too large"},
		{weights, header(`{"x":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}`), "truncated"},
		{weights, header(`null`), "without an optimiser"},
		{weights, lastElement(0, 0, 0xc0, 0x7f), "element 9 of tensor model.norm.weight is NaN"},
		{weights, replacing(`"F32"`, `"I32"`), "is I32, which is not supported"},
		{weights, replacing(`format_version":"1"`, `format_version":"4"`),
			"format version 4, but this release reads versions 1 to 3"},
		{weights, replacing(`"logitless-optimizer-`, `"../../../-optimizer-`), "as the name of its optimiser's file"},
		{optimizer, lastElement(), "it is truncated"},
		{optimizer, lastElement(1, 2, 3, 4), "it is damaged, or from another save"},
	} {
		_, _, err := nn.Resume(changed(t, c.file, c.change), ops.Device{}, adamW)
		assert.ErrorContains(t, err, c.want)
	}
	_, err := nn.Load(t.TempDir(), ops.Device{})
	assert.ErrorIs(t, err, os.ErrNotExist)
}
