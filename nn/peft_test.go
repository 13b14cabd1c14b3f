package nn_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/hubtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestAdapterOnAHubModelNamesItAsItWasNamed(t *testing.T) {
	hubtest.Start(t, map[string]fs.FS{"org/qwen": os.DirFS(published + "qwen2")})
	m, dir := load(t, "org/qwen@main", ops.Device{}), t.TempDir()
	lora := nn.LoRA{Rank: 2, Alpha: 5, Targets: []string{"v_proj", "q_proj"}}
	require.NoError(t, m.AddLoRA(lora))
	trainTo(t, m, newAdamW(t, m, adamW), 1)
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))

	files := filesOf(t, dir)
	require.ElementsMatch(t, []string{"adapter_config.json", "adapter_model.safetensors", "generation_config.json"},
		slices.Collect(maps.Keys(files)))
	require.Contains(t, files["adapter_config.json"], `"base_model_name_or_path": "org/qwen",`)
	require.Contains(t, files["adapter_config.json"], `"revision": "main"`)

	t.Setenv("HF_HOME", t.TempDir()) // as on another machine
	loaded := load(t, dir, ops.Device{})
	got, _ := loaded.Adapter()
	require.Equal(t, lora, got)
	require.Equal(t, weightsOf(t, m), weightsOf(t, loaded))
	metadata, err := nn.ReadMetadata(dir)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"step": "1"}, metadata)
}

func TestBaseThatDiffersFromItsFolderIsSavedWithTheAdapter(t *testing.T) {
	for name, change := range map[string]func(m *nn.Model){
		"trained": func(m *nn.Model) { trainTo(t, m, newAdamW(t, m, adamW), 1) },
		"set": func(m *nn.Model) {
			weight, err := m.Weight("lm_head.weight")
			require.NoError(t, err)
			weight.Float32s()[5]++
			require.NoError(t, m.SetWeight("lm_head.weight", weight))
		},
	} {
		m, dir := load(t, published+"qwen2", ops.Device{}), filepath.Join(t.TempDir(), name)
		change(m)
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1}))
		// Each folder stands alone, wherever it is moved.
		for saved, i := m, 0; i < 2; i++ {
			require.NoError(t, saved.Save(dir, nn.SaveConfig{}))
			require.NoError(t, os.RemoveAll(dir+"-moved"))
			require.NoError(t, os.Rename(dir, dir+"-moved"))
			saved = load(t, dir+"-moved", ops.Device{})
			require.Equal(t, weightsOf(t, m), weightsOf(t, saved))
		}
	}
}

func TestAdapterOutlivesTheResumingOfItsBase(t *testing.T) {
	base, early, late := t.TempDir(), t.TempDir(), t.TempDir()
	run, o := trained(t, ops.Device{}, 1)
	run.Metadata["run"] = "private"
	require.NoError(t, run.Save(base, nn.SaveConfig{Optimizer: o}))
	adapted := func() *nn.Model {
		m := load(t, base, ops.Device{})
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1}))
		return m
	}
	first := adapted()
	require.NoError(t, first.Save(early, nn.SaveConfig{}))
	trainTo(t, run, o, 2)
	require.NoError(t, run.Save(base, nn.SaveConfig{Optimizer: o}))
	require.NoError(t, first.Save(early, nn.SaveConfig{}))
	require.NoDirExists(t, filepath.Join(early, "logitless-base"), "the base is not copied")
	require.Equal(t, weightsOf(t, first), weightsOf(t, savedAgain(t, load(t, early, ops.Device{}))))

	// This one's base is replaced before its first save.
	second := adapted()
	trainTo(t, run, o, 3)
	require.NoError(t, run.Save(base, nn.SaveConfig{Optimizer: o}))
	require.NoError(t, second.Save(late, nn.SaveConfig{}))
	require.Equal(t, weightsOf(t, second), weightsOf(t, load(t, late, ops.Device{})))
	require.Empty(t, load(t, filepath.Join(late, "logitless-base"), ops.Device{}).Metadata)

	setKeys(t, filepath.Join(early, "adapter_config.json"), `"base_model_name_or_path": `+strconv.Quote(base))
	_, err := nn.Load(early, ops.Device{})
	require.ErrorContains(t, err, "trained on other frozen weights")
}

func TestAdapterThatDoesNotFitOrIsUnsupportedIsRefused(t *testing.T) {
	base := func(name string) string { return `"base_model_name_or_path": ` + strconv.Quote(published+name) }
	for keys, want := range map[string]string{
		base("mistral"):                        "q_proj.lora_B.weight has shape",
		base("gpt2"):                           "is for another model than",
		base("gone"):                           "the base model that adapter_config.json names",
		base("gpt2-lora"):                      "is an adapter itself",
		`"base_model_name_or_path": null`:      "does not name the model",
		`"r": 4`:                               "has shape [3 16], but an adapter for",
		`"target_modules": ["q_proj"]`:         "holds tensor base_model.model.model.layers.0.self_attn.v_proj",
		`"target_modules": ["k_proj"]`:         "lacks tensor model.layers.0.self_attn.k_proj.lora_A.weight",
		`"peft_type": "IA3"`:                   `peft_type is "IA3"`,
		`"use_dora": true`:                     "use_dora is true",
		`"alpha_pattern": {"q_proj": 4}`:       "alpha_pattern is",
		`"init_lora_weights": "pissa_niter_4"`: "init_lora_weights is",
	} {
		dir := copyOf(t, published+"qwen2-lora")
		setKeys(t, filepath.Join(dir, "adapter_config.json"), keys)
		_, err := nn.Load(dir, ops.Device{})
		assert.ErrorContains(t, err, want, keys)
	}
}

func TestSaveDoesNotMixAnAdapterWithAnotherModel(t *testing.T) {
	adapted := func(name string, lora nn.LoRA) *nn.Model {
		m := load(t, published+name, ops.Device{})
		require.NoError(t, m.AddLoRA(lora))
		return m
	}
	whole, adapter := copyOf(t, published+"qwen2"), t.TempDir()
	require.NoError(t, adapted("qwen2", nn.LoRA{Rank: 2}).Save(adapter, nn.SaveConfig{}))
	for want, c := range map[string]struct {
		m   *nn.Model
		dir string
	}{
		"it is a whole model":  {adapted("qwen2", nn.LoRA{Rank: 2}), whole},
		"it is an adapter":     {load(t, whole, ops.Device{}), adapter},
		"r is 2 there, and 3":  {adapted("qwen2", nn.LoRA{Rank: 3}), adapter},
		"target_modules is":    {adapted("qwen2", nn.LoRA{Rank: 2, Targets: []string{"q_proj"}}), adapter},
		"other frozen weights": {adapted("mistral", nn.LoRA{Rank: 2}), adapter},
	} {
		before := filesOf(t, c.dir)
		assert.ErrorContains(t, c.m.Save(c.dir, nn.SaveConfig{}), want)
		assert.True(t, maps.Equal(before, filesOf(t, c.dir)), "the folder has changed")
	}
}
