package nn_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/hubtest"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func savedAgain(t *testing.T, m *nn.Model) *nn.Model {
	dir := t.TempDir()
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	return load(t, dir, ops.Device{})
}

func TestPublishedSurvivesSavingAdaptingAndMerging(t *testing.T) {
	for want, m := range map[bool]*nn.Model{
		true:  load(t, published+"qwen2", ops.Device{}),
		false: withLargeWeights(t, tiny, ops.Device{}),
	} {
		require.Equal(t, want, m.Published())
		require.NoError(t, m.AddEndTokens(5))
		m = savedAgain(t, m)
		require.Equal(t, want, m.Published())
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1}))
		m = savedAgain(t, m)
		require.Equal(t, want, m.Published())
		require.NoError(t, m.MergeAdapter())
		require.Equal(t, want, savedAgain(t, m).Published())
	}
	require.False(t, load(t, version1, ops.Device{}).Published())
	require.True(t, load(t, withKeys(t, `"initializer_range": 0.02`), ops.Device{}).Published())
}

func TestUnsupportedModelIsRefusedBeforeItsWeightsAreDownloaded(t *testing.T) {
	adapter := copyOf(t, published+"qwen2-lora")
	setKeys(t, filepath.Join(adapter, "adapter_config.json"), `"base_model_name_or_path": "org/experts"`)
	experts := os.DirFS(withKeys(t, `"model_type": "mixtral"`))
	for _, name := range []string{"org/experts", adapter} {
		server := hubtest.Start(t, map[string]fs.FS{"org/experts": experts})
		_, err := nn.Load(name, ops.Device{})
		require.ErrorContains(t, err, `model_type is "mixtral"`)
		require.Equal(t, []string{"config.json"}, server.Downloads())
	}
}

func TestSizesThatCannotBeBuiltAreRefusedBeforeTheWeightsAreDownloaded(t *testing.T) {
	for keys, want := range map[string]string{
		`"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80`: "beyond the limits",
		`"head_dim": 3`: "rotary positions need an even HeadDim",
	} {
		server := hubtest.Start(t, map[string]fs.FS{"org/model": os.DirFS(withKeys(t, keys))})
		_, err := nn.Load("org/model", ops.Device{})
		require.ErrorContains(t, err, want)
		require.Equal(t, []string{"config.json"}, server.Downloads())
	}
}

func TestLoadReportsProgressAndCanBeCancelled(t *testing.T) {
	hubtest.Start(t, map[string]fs.FS{"org/qwen": os.DirFS(published + "qwen2")})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := nn.LoadContext(ctx, "org/qwen", ops.Device{}, func(file string, _, _ int64) {
		if file == "model.safetensors" {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	for _, folder := range []string{"qwen2", "qwen2-lora"} {
		_, err = nn.LoadContext(ctx, published+folder, ops.Device{}, nil)
		require.ErrorIs(t, err, context.Canceled)
	}
}

func TestNamesInAConfigAreHarmless(t *testing.T) {
	dir := t.TempDir()
	m := load(t, withKeys(t, `"model_name": "/home/private", "tokenizer_class": "GPT2Tokenizer"`), ops.Device{})
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	require.Contains(t, filesOf(t, dir)["config.json"], "GPT2Tokenizer")
	require.NotContains(t, filesOf(t, dir)["config.json"], "private")
}

func TestAdapterBesideWholeWeightsIsRefused(t *testing.T) {
	dir := copyOf(t, published+"qwen2-lora")
	for _, name := range []string{"config.json", "model.safetensors"} {
		data := filesOf(t, published+"qwen2")[name]
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600))
	}
	_, err := nn.Load(dir, ops.Device{})
	require.ErrorContains(t, err, "has both adapter_model.safetensors and a whole model's weights")
}

func TestOwnModelDeclaresItsEndTokens(t *testing.T) {
	build := func(ids ...int) (*nn.Model, error) {
		return nn.Build(layer.Func(func(b *layer.Builder) layer.Output {
			table := b.Param("table", 5, 4)
			return layer.Output{Hidden: b.Embed(table), Head: table, Context: 8, EndTokens: ids}
		}), ops.Device{}, 1)
	}
	m, err := build(3)
	require.NoError(t, err)
	require.NoError(t, m.AddEndTokens(4, 3))
	require.Equal(t, []int{3, 4}, m.Config().EndTokens)
	require.ErrorContains(t, m.AddEndTokens(5), "id 5 at position 0 is outside the vocabulary of 5")
	_, err = build(-1)
	require.ErrorContains(t, err, "EndTokens: id -1")
}

func TestAdapterSaysWhatItIsAndMergingForgetsItsRun(t *testing.T) {
	m := withLargeWeights(t, tiny, ops.Device{})
	requireAdapter := func(alone, identity bool) {
		t.Helper()
		got, err := m.AdapterIsIdentity()
		require.NoError(t, err)
		require.Equal(t, []bool{alone, identity}, []bool{m.TrainsAdapterOnly(), got})
	}
	requireAdapter(false, false)
	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2}))
	requireAdapter(true, true)
	trainTo(t, m, newAdamW(t, m, adamW), 1)
	requireAdapter(true, false)
	addParameter(t, m, "own.lora_A.weight")
	requireAdapter(false, false)

	m.Metadata = map[string]string{"setting -reward-command": "judge --key", "run": "{}", "step": "1", "note": "mine"}
	require.NoError(t, m.MergeAdapter())
	require.Equal(t, map[string]string{"note": "mine"}, m.Metadata)
}
