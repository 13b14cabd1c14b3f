package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// tripwire calls a function once the progress shows some text.
type tripwire struct {
	text string
	trip func()
}

func (w tripwire) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(w.text)) {
		w.trip()
	}
	return len(p), nil
}

func TestInterruptedRunResumesExactly(t *testing.T) {
	taught(t)
	for name, line := range map[string]string{
		"pretrain": "text.txt " + small,
		"sft":      "sums.jsonl -model sft -eval sums.jsonl -save-bfloat16",
		"rl":       "sums.jsonl -model sft -eval sums.jsonl -beta 0.1 -objective cispo -mini-batches 2 -refills 1",
	} {
		line = name + " -steps 9 -warmup 2 -eval-every 3 " + line + " -out "
		want := toygpt(t, line+name+"-unbroken")

		ctx, cancel := context.WithCancel(t.Context())
		err := run(ctx, strings.Fields(line+name+"-broken"), io.Discard, tripwire{" 3/9", cancel})
		require.ErrorIs(t, err, errInterrupted)
		require.ErrorContains(t, err, "after step 4, which is saved")

		// A run that is killed has logged steps beyond its checkpoint.
		log := name + "-broken/" + metricsName
		write(t, log, read(t, log)+`{"step":5,"loss":1}`+"\n"+`{"ste`)
		resume := strings.Replace(line, "-model sft", "-model ./sft/", 1) + name + "-broken -resume"
		require.Equal(t, want, toygpt(t, resume))
		requireSameRun(t, name+"-unbroken", name+"-broken")
		require.Equal(t, want, toygpt(t, resume), "with nothing left to do")
	}
}

func TestMetricsThatAnEditorHasSavedAreKept(t *testing.T) {
	workspace(t)
	const line = "sft " + small + "sums.jsonl -out "
	toygpt(t, line+"unbroken -steps 6")
	toygpt(t, line+"edited -steps 4")
	log := "edited/" + metricsName
	write(t, log, "\uFEFF"+strings.ReplaceAll(strings.TrimSpace(read(t, log)), "\n", "\r\n\r\n"))
	toygpt(t, line+"edited -steps 6 -resume")
	requireSameRun(t, "unbroken", "edited")
}

func TestRunKilledInItsFirstSaveStartsAfresh(t *testing.T) {
	workspace(t)
	const line = "sft -steps 2 " + small + "sums.jsonl -out "
	toygpt(t, line+"unbroken")
	toygpt(t, line+"killed")
	for _, again := range []string{"", " -resume"} {
		require.NoError(t, os.Remove("killed/model.safetensors"))
		toygpt(t, line+"killed"+again)
		requireSameRun(t, "unbroken", "killed")
	}
}

func TestAnotherProgramsConfigIsRefusedBeforeTraining(t *testing.T) {
	workspace(t)
	for _, config := range []string{`{"port": 80}`, "port = 80", `{"model_type": "llama", "transformers_version": "4.0"}`} {
		write(t, "config.json", config)
		_, _, err := try(t, "sft -out . "+small+"sums.jsonl")
		require.ErrorContains(t, err, "config.json belongs to something else")
		require.Equal(t, config, read(t, "config.json"))
		require.NoFileExists(t, metricsName)
	}
}

func TestSecondRunInAFolderIsRefused(t *testing.T) {
	workspace(t)
	const line = "sft -steps 2 -out run " + small + "sums.jsonl"
	var second error
	require.NoError(t, run(t.Context(), strings.Fields(line), io.Discard, tripwire{" 1/2", func() { _, _, second = try(t, line) }}))
	require.ErrorContains(t, second, "run is in use by another run")
	require.Len(t, metricsOf(t, "run"), 2)
}

// In testdata/release, the release fa8a153 has run these commands, to steps 150 and 2.
// The files *-next.jsonl hold what it logged when it went on from there.
func TestRunsOfTheReleaseGoOnAsTheyWouldHave(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(source, "testdata/release"))))
	t.Chdir(dir)
	const reinforce = "rl -model sft/ -steps 5 -beta 0.1 -out rl -resume sums.jsonl"
	_, _, err := try(t, reinforce+" -reference rl")
	require.ErrorContains(t, err, `-reference was "", and is now "rl"`)

	toygpt(t, reinforce)
	toygpt(t, "sft -layers 1 -hidden 8 -heads 2 -feed-forward 8 -context 16 -steps 153 -warmup 200 -batch 16 -rate 5e-2 -out sft -resume sums.jsonl")
	for _, name := range []string{"rl", "sft"} {
		got := metricsOf(t, name)
		require.Len(t, got, 5)
		for i, want := range decodeLines[rl.Metrics](t, read(t, name+"-next.jsonl")) {
			for key, value := range want {
				assert.InDelta(t, value, got[2+i][key], 1e-4, "%s of %s, in step %v", key, name, want["step"])
			}
		}
	}
}

func TestRunThatReadTheEndOfTextAsTextGoesOnSo(t *testing.T) {
	workspace(t)
	text := strings.Repeat("one<|endoftext|>", 20)
	write(t, "text.txt", text)
	const line = "pretrain -tokenizer gpt2 -out run -batch 1 -layers 1 -hidden 4 -heads 1 -context 4 text.txt -resume -steps "
	toygpt(t, line+"1")

	// Record the settings as the release did.
	model, optimizer, err := nn.Resume("run", ops.Device{}, nn.DefaultAdamW(1))
	require.NoError(t, err)
	ids, err := codec.Builtins["gpt2"].EncodeAnswer(text)
	require.NoError(t, err)
	delete(model.Metadata, settingPrefix+specialSetting)
	model.Metadata[settingPrefix+dataSetting] = digestOf(ids)
	require.NoError(t, model.Save("run", nn.SaveConfig{Optimizer: optimizer}))

	for _, steps := range []string{"2", "3"} {
		_, stderr, err := try(t, line+steps)
		require.NoError(t, err)
		require.Contains(t, stderr, "text.txt has 160 tokens")
	}
}

func TestFailuresOverwriteNothing(t *testing.T) {
	taught(t)
	const again = "sft -out sft -batch 16 -rate 5e-3 " + small
	write(t, "other.jsonl", strings.Replace(sums(), "0+0", "0-0", 1))
	weights, metrics := read(t, "sft/model.safetensors"), read(t, "sft/"+metricsName)
	for line, want := range map[string]string{
		again + "sums.jsonl":                        "already holds a checkpoint: add -resume",
		again + "sums.jsonl -resume -seed 2":        `-seed was "1", and is now "2"`,
		again + "other.jsonl -resume":               "the digest of the training data was",
		again + "sums.jsonl -resume -steps 10":      "at step 120, beyond",
		"rl -model sft -out sft -resume sums.jsonl": `was "toygpt sft", and is now "toygpt rl"`,
	} {
		_, _, err := try(t, line)
		assert.ErrorContains(t, err, want)
	}
	require.True(t, weights == read(t, "sft/model.safetensors"), "the checkpoint has changed")
	require.Equal(t, metrics, read(t, "sft/"+metricsName))

	require.NoError(t, os.Truncate("sft/model.safetensors", int64(len(weights)-1)))
	_, _, err := try(t, again+"sums.jsonl -resume -steps 300")
	require.ErrorContains(t, err, "model.safetensors")
	require.Equal(t, metrics, read(t, "sft/"+metricsName))
}

func TestAStepThatRuinsTheModelIsNeverSaved(t *testing.T) {
	taught(t)
	for _, command := range []string{"sft", "rl -updates 1"} {
		for _, flags := range []string{" -rate 1e30", " -rate 1e30 -decay 1e30"} {
			for _, steps := range []string{"1", "9"} { // with 1, no later step shows the ruin
				_, _, err := try(t, command+flags+" -model sft -out ruined -save-every 1 sums.jsonl -steps "+steps)
				require.ErrorIs(t, err, rl.ErrDiverged)
				require.ErrorContains(t, err, "try a lower -rate")
				require.NoFileExists(t, "ruined/model.safetensors")
			}
		}
	}
}
