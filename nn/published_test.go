package nn_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func saveAndLoad(t *testing.T, m *nn.Model) (*nn.Model, map[string]string) {
	dir := t.TempDir()
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	return load(t, dir, ops.Device{}), filesOf(t, dir)
}

func TestEndTokensOfBothConfigsStopAndAreSaved(t *testing.T) {
	m := load(t, published+"llama3", ops.Device{}) // 2 in config.json, [2, 9] in generation_config.json
	loaded, files := saveAndLoad(t, m)
	require.Equal(t, []int{2, 9}, m.Config().EndTokens)
	require.Equal(t, []int{2, 9}, loaded.Config().EndTokens)
	require.Contains(t, files["config.json"], `"eos_token_id": [2,9]`)
	require.Equal(t, filesOf(t, published+"llama3")["generation_config.json"], files["generation_config.json"])

	cfg := nn.GeneratorConfig{MaxTokens: 60, Temperature: 2, Stop: loaded.Config().EndTokens}
	stops := map[int]bool{}
	for _, c := range generate(t, newGenerator(t, loaded, cfg), nn.Request{
		Prompt: []int{1}, Seeds: []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
	}) {
		require.NotContains(t, c.Tokens[:len(c.Tokens)-1], 9)
		stops[c.Tokens[len(c.Tokens)-1]] = true
	}
	require.True(t, stops[2] && stops[9], stops)
}

func TestLlamaWithoutTokenIDsHasThoseOfTransformers(t *testing.T) {
	dir := changed(t, "config.json", func(data []byte) []byte {
		return replacing(`"eos_token_id": null,`, "")(replacing(`"bos_token_id": null,`, "")(data))
	})
	loaded, files := saveAndLoad(t, load(t, dir, ops.Device{}))
	require.Equal(t, []int{2}, loaded.Config().EndTokens)
	require.Contains(t, files["config.json"], `"bos_token_id": 1,`)
}

func TestEndTokenOutsideTheVocabularyIsLeftOut(t *testing.T) {
	require.Equal(t, []int{3}, load(t, withKeys(t, `"eos_token_id": [50256, 3, 3, -1]`), ops.Device{}).Config().EndTokens)
}

func TestTiedModelLoadsUnderEitherNameOrBoth(t *testing.T) {
	want := load(t, published+"smollm2", ops.Device{})

	headOnly := copyOf(t, published+"smollm2")
	// The spaces keep the header's length.
	changeFile(t, filepath.Join(headOnly, "model.safetensors"),
		replacing(`"model.embed_tokens.weight"`, `"lm_head.weight"           `))

	both, cfg := t.TempDir(), want.Config()
	cfg.TiedHead = false
	untied, err := nn.New(cfg, ops.Device{}, 1)
	require.NoError(t, err)
	weights := weightsOf(t, want)
	weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
	require.NoError(t, untied.Fill(func(name string, i int) float32 { return float32(weights[name][i]) }))
	require.NoError(t, untied.Save(both, nn.SaveConfig{}))
	setKeys(t, filepath.Join(both, "config.json"), `"tie_word_embeddings": true`)

	for _, dir := range []string{headOnly, both} {
		require.Equal(t, weightsOf(t, want), weightsOf(t, load(t, dir, ops.Device{})))
	}
}

func TestTokenizerAndTemplatesTravelWithTheModel(t *testing.T) {
	source, target := copyOf(t, published+"qwen3"), t.TempDir()
	names := []string{
		"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "additional_chat_templates/rag.jinja", "merges.txt",
	}
	require.NoError(t, os.Mkdir(filepath.Join(source, "additional_chat_templates"), 0o700))
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(source, name), []byte(name), 0o600))
	}
	m := load(t, source, ops.Device{})
	require.NoError(t, os.RemoveAll(source))

	// A template that is edited in a run's folder is the run's from then on.
	o := newAdamW(t, m, adamW)
	require.NoError(t, m.Save(target, nn.SaveConfig{Optimizer: o}))
	require.NoError(t, o.Restore(withFiles(t, target, "chat_template.jinja", "edited")))
	require.NoError(t, m.Save(target, nn.SaveConfig{}))
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(target, name))
		require.NoError(t, err)
		require.Equal(t, strings.Replace(name, "chat_template.jinja", "edited", 1), string(data))
	}
	require.NoFileExists(t, filepath.Join(target, "results.safetensors"))
}

func TestSaveSparesTheConfigOfPickledWeights(t *testing.T) {
	dir := copyOf(t, published+"gpt2")
	require.NoError(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "pytorch_model.bin")))
	_, err := nn.Load(dir, ops.Device{})
	require.ErrorContains(t, err, "pickles")
	require.ErrorContains(t, withLargeWeights(t, tiny, ops.Device{}).Save(dir, nn.SaveConfig{}), "config.json belongs")
}

func TestLoadAsOverridesTheConfig(t *testing.T) {
	dir := copyOf(t, published+"mistral")
	setKeys(t, filepath.Join(dir, "config.json"), `"rope_scaling": {"type": "dynamic", "factor": 2}`)
	_, err := nn.Load(dir, ops.Device{})
	require.ErrorContains(t, err, "dynamic")

	// Within its context, such a model has no scaling.
	short := &models.Mistral{
		Vocab: 29, Hidden: 16, FeedForward: 20, Layers: 2, Heads: 2, KVHeads: 1, HeadDim: 6, Context: 16, RopeTheta: 100,
	}
	m, err := nn.LoadAs(short, dir, ops.Device{})
	require.NoError(t, err)
	loaded, _ := saveAndLoad(t, m)
	require.Equal(t, m.Config(), loaded.Config())
	require.Equal(t, []int{2}, loaded.Config().EndTokens)
	text := []int{1, 5, 7, 3, 8}
	require.Equal(t, score(t, load(t, published+"mistral", ops.Device{}), text), score(t, loaded, text))

	_, err = nn.LoadAs(ownArchitecture, dir, ops.Device{})
	require.ErrorContains(t, err, "but the architecture calls for [11 6]")
}

func TestLFSPointerIsNamed(t *testing.T) {
	pointer := func([]byte) []byte {
		return []byte("version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n")
	}
	_, err := nn.Load(changed(t, "model.safetensors", pointer), ops.Device{})
	require.ErrorContains(t, err, "model.safetensors: it is a Git LFS pointer")
}
