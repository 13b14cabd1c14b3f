package nn_test

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

var adamW = nn.DefaultAdamW(0.01)

// trainTo takes steps, each on texts of its own, until o has made so many.
func trainTo(t testing.TB, m *nn.Model, o *nn.AdamW, steps int) {
	texts := func() [][]int { return randomTexts(uint64(o.Steps()), 2, 6, m.Config().Vocab) }
	for l := newTrainingGraph(t, m, texts()); o.Steps() < steps; {
		l.train(o, texts())
	}
	m.Metadata["step"] = strconv.Itoa(o.Steps())
}

func trained(t testing.TB, d ops.Device, steps int) (*nn.Model, *nn.AdamW) {
	m := withLargeWeights(t, tiny, d)
	o := newAdamW(t, m, adamW)
	trainTo(t, m, o, steps)
	return m, o
}

func filesOf(t testing.TB, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestResumedRunEqualsAnUnbrokenOne(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		for _, bfloat16 := range []bool{false, true} {
			unbroken, broken := t.TempDir(), filepath.Join(t.TempDir(), "a", "b")
			m, o := trained(t, env.Device, 5)
			require.NoError(t, m.Save(unbroken, nn.SaveConfig{Optimizer: o, BFloat16: bfloat16}))

			m, o = trained(t, env.Device, 2)
			require.NoError(t, m.Save(broken, nn.SaveConfig{Optimizer: o, BFloat16: bfloat16}))
			m, o, err := nn.Resume(broken, env.Device, adamW)
			require.NoError(t, err)
			require.Equal(t, map[string]string{"step": "2"}, m.Metadata)
			trainTo(t, m, o, 5)
			require.NoError(t, m.Save(broken, nn.SaveConfig{Optimizer: o, BFloat16: bfloat16}))
			require.True(t, maps.Equal(filesOf(t, unbroken), filesOf(t, broken)), "the folders differ")
		}
	})
}

func TestBFloat16CheckpointHoldsTheRoundedWeights(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		dir := t.TempDir()
		m, _ := trained(t, env.Device, 1)
		require.NoError(t, m.Save(dir, nn.SaveConfig{BFloat16: true}))
		require.Contains(t, filesOf(t, dir)["config.json"], `"dtype": "bfloat16"`)
		loaded, err := nn.Load(dir, env.Device)
		require.NoError(t, err)
		want := weightsOf(t, m)
		for _, w := range want {
			for i := range w {
				w[i] = float64(kernel.ToBF16(float32(w[i])).Float32())
			}
		}
		require.Equal(t, want, weightsOf(t, loaded))
		require.Equal(t, m.Config(), loaded.Config())
		_, _, err = nn.Resume(dir, env.Device, adamW)
		require.ErrorContains(t, err, "saved without an optimiser")
	})
}

// requireWhole requires dir to hold exactly the state of some step, and returns which.
func requireWhole(t *testing.T, dir string) int {
	m, o, err := nn.Resume(dir, ops.Device{}, adamW)
	require.NoError(t, err)
	step := o.Steps()
	require.Equal(t, strconv.Itoa(step), m.Metadata["step"])
	trainTo(t, m, o, step+1)
	want, _ := trained(t, ops.Device{}, step+1)
	require.Equal(t, weightsOf(t, want), weightsOf(t, m))
	return step
}

func TestSaveStoppedBetweenAnyTwoFilesLeavesOneCheckpointWhole(t *testing.T) {
	for _, bfloat16 := range []bool{false, true} {
		var steps []int
		for files := range 4 {
			dir := t.TempDir()
			m, o := trained(t, ops.Device{}, 1)
			require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o, BFloat16: !bfloat16}))
			trainTo(t, m, o, 2)
			err := m.SaveUpTo(files, dir, nn.SaveConfig{Optimizer: o, BFloat16: bfloat16})
			require.Equal(t, files == 3, err == nil, "error: %v", err)
			steps = append(steps, requireWhole(t, dir))
		}
		require.Equal(t, map[bool][]int{false: {1, 1, 1, 2}, true: {1, 1, 2, 2}}[bfloat16], steps)
	}
}

func TestKilledSaveLeavesOneCheckpointWhole(t *testing.T) {
	const variable = "LOGITLESS_TEST_SAVE_TO"
	if dir := os.Getenv(variable); dir != "" {
		// The child does little but save, and gives up if it is never killed.
		for m, o := trained(t, ops.Device{}, 0); o.Steps() < 5000; trainTo(t, m, o, o.Steps()+1) {
			require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
			fmt.Println("saved")
		}
		return
	}
	dir := t.TempDir()
	for kill := range 12 {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+dir)
		output, err := child.StdoutPipe()
		require.NoError(t, err)
		if err := child.Start(); err != nil {
			t.Skip("this binary cannot start itself, as under an emulator:", err)
		}
		line, _ := bufio.NewReader(output).ReadString('\n')
		time.Sleep(time.Duration(kill) * 700 * time.Microsecond)
		require.NoError(t, child.Process.Kill())
		require.Error(t, child.Wait())
		require.Equal(t, "saved\n", line)
		requireWhole(t, dir)
	}
	m, o := trained(t, ops.Device{}, 0)
	require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
	require.Len(t, filesOf(t, dir), 3, "a save clears what killed ones have left")
}

func TestSaveLeavesOtherFilesAlone(t *testing.T) {
	dir := t.TempDir()
	theirs := []string{
		"tokenizer.json", "optimizer.safetensors", "logitless-optimizer-best.safetensors", ".logitless-draft-notes.txt",
	}
	for _, name := range theirs {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
	m, o := trained(t, ops.Device{}, 1)
	require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	files := filesOf(t, dir)
	require.ElementsMatch(t, append(theirs, "config.json", "model.safetensors"), slices.Collect(maps.Keys(files)))
	for _, name := range theirs {
		require.Equal(t, name, files[name])
	}
}

func TestRefusedSaveOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	m, o := trained(t, ops.Device{}, 1)
	require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
	before := filesOf(t, dir)

	wider := tiny
	wider.FeedForward++
	require.ErrorContains(t, withLargeWeights(t, wider, ops.Device{}).Save(dir, nn.SaveConfig{}), "holds another model")
	require.ErrorContains(t, withLargeWeights(t, tiny, ops.Device{}).Save(dir, nn.SaveConfig{Optimizer: o}),
		"belongs to another model")
	trainTo(t, m, o, 2)
	require.NoError(t, m.Fill(func(string, int) float32 { return float32(math.NaN()) }))
	require.ErrorIs(t, m.Save(dir, nn.SaveConfig{Optimizer: o}), nn.ErrNotFinite)
	require.True(t, maps.Equal(before, filesOf(t, dir)), "the folder has changed")

	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"port": 80}`), 0o600))
	require.ErrorContains(t, withLargeWeights(t, tiny, ops.Device{}).Save(dir, nn.SaveConfig{}), "will not overwrite")
	require.Equal(t, map[string]string{"config.json": `{"port": 80}`}, filesOf(t, dir))
}

func withFiles(t *testing.T, dir string, files ...string) string {
	for file := range slices.Chunk(files, 2) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
	}
	return dir
}

func TestSaveRefusesFilesThatNoSaveWrote(t *testing.T) {
	source := withFiles(t, copyOf(t, published+"qwen2"), "tokenizer.json", "ours")
	whole, adapter := load(t, source, ops.Device{}), load(t, published+"qwen2-lora", ops.Device{})
	stray := func(name, content string) string { return withFiles(t, t.TempDir(), name, content) }
	const byHand = `{"model_type": "gpt2", "vocab_size": 9, "n_embd": 8, "n_layer": 1, "n_head": 2}`
	for want, c := range map[string]struct {
		m   *nn.Model
		dir string
	}{
		"another program wrote model.safetensors":           {whole, source},
		"another program wrote adapter_model.safetensors":   {adapter, copyOf(t, published+"qwen2-lora")},
		"its config.json belongs":                           {whole, stray("config.json", byHand)},
		"its adapter_config.json belongs":                   {adapter, stray("adapter_config.json", `{"r": 3}`)},
		"its tokenizer.json is another tokenizer's":         {whole, stray("tokenizer.json", "theirs")},
		"its chat_template.jinja is another":                {whole, stray("chat_template.jinja", "theirs")},
		"its generation_config.json ends on the tokens [7]": {whole, stray("generation_config.json", `{"eos_token_id": 7}`)},
	} {
		before := filesOf(t, c.dir)
		require.ErrorContains(t, c.m.CheckSave(c.dir), want)
		require.ErrorContains(t, c.m.Save(c.dir, nn.SaveConfig{}), want)
		require.True(t, maps.Equal(before, filesOf(t, c.dir)), "the folder has changed")
	}
	for _, m := range []*nn.Model{whole, adapter} {
		require.NoError(t, m.AddEndTokens(4))
		for files := range 4 {
			dir := t.TempDir()
			_ = m.SaveUpTo(files, dir, nn.SaveConfig{})
			require.NoError(t, m.Save(dir, nn.SaveConfig{}), "after a save that was killed")
		}
	}
}

func TestSavedModelStopsOnTheTokenThatWasTaught(t *testing.T) {
	for _, name := range []string{"llama3", "llama3-lora"} {
		m, dir := load(t, published+name, ops.Device{}), t.TempDir()
		require.NoError(t, m.Save(dir, nn.SaveConfig{}))
		setKeys(t, filepath.Join(dir, "generation_config.json"), `"temperature": 0.25`)
		require.NoError(t, m.AddEndTokens(4))
		require.NoError(t, m.Save(dir, nn.SaveConfig{}))
		files := filesOf(t, dir)
		require.Contains(t, files["generation_config.json"], `"eos_token_id": [2,9,4]`)
		require.Contains(t, files["generation_config.json"], `"temperature": 0.25`)
		require.Contains(t, cmp.Or(files["config.json"], "[2,9,4]"), "[2,9,4]")
		require.Equal(t, []int{2, 9, 4}, load(t, dir, ops.Device{}).Config().EndTokens)
	}
}
