package nn_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestTransformersAndPEFTLoadWhatIsSaved(t *testing.T) {
	python := os.Getenv("LOGITLESS_PYTHON")
	if python == "" {
		t.Skip("LOGITLESS_PYTHON does not name a Python with transformers and PEFT")
	}
	text, root := randomTexts(1, 1, 30, tiny.Vocab)[0], t.TempDir()
	want := map[string][]float64{}
	var folders []string
	save := func(name string, m *nn.Model, bfloat16 bool) {
		dir, o := filepath.Join(root, name), newAdamW(t, m, adamW)
		trainAllTo(t, m, o, 3)
		require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o, BFloat16: bfloat16}))
		if bfloat16 {
			m = load(t, dir, ops.Device{})
		}
		folders, want[dir] = append(folders, dir), score(t, m, text)
	}

	configs, _ := filepath.Glob(published + "*/config.json")
	require.NotEmpty(t, configs)
	for i, config := range configs {
		name := filepath.Base(filepath.Dir(config))
		save(name, load(t, published+name, ops.Device{}), i%2 == 0)
		m := load(t, published+name, ops.Device{})
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2, Alpha: 4.5}))
		save(name+"-adapter", m, i%2 == 1)
		require.NoError(t, m.MergeAdapter())
		save(name+"-merged", m, false)
	}
	save("peft", load(t, published+"llama3-lora", ops.Device{}), false)

	// transformers wants Heads to divide Hidden.
	cfg := tiny
	cfg.Hidden, cfg.TiedHead = 12, true
	m := withLargeWeights(t, cfg, ops.Device{})
	addParameter(t, m, "a.weight")
	save("new", m, false)
	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2, Targets: []string{"v_proj", "1.mlp.up_proj"}}))
	require.NoError(t, m.Unfreeze("model.norm", "model.embed_tokens", "model.layers.0.self_attn.v_proj"))
	save("new-adapter", m, false)

	for _, family := range models.Families() {
		cfg := nn.Config{Family: family, Vocab: tiny.Vocab, Hidden: 12, Layers: 4, Heads: 2, Context: 40}
		save("new-"+family, withLargeWeights(t, cfg, ops.Device{}), false)
	}

	request, err := json.Marshal(map[string]any{"ids": text, "folders": folders})
	require.NoError(t, err)
	var log strings.Builder
	command := exec.CommandContext(t.Context(), python, published+"score.py")
	command.Stdin, command.Stderr, command.Env = bytes.NewReader(request), &log, append(os.Environ(), "HF_HUB_OFFLINE=1")
	answer, err := command.Output()
	require.NoError(t, err, log.String())
	var got map[string][]float64
	require.NoError(t, json.Unmarshal(answer, &got))
	for _, dir := range folders {
		testenv.Near(t, filepath.Base(dir), want[dir], got[dir], 2e-5)
	}
}
