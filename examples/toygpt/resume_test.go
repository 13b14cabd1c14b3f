package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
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
	const line = "sft -warmup 20 " + small + "sums.jsonl -out "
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
	for _, config := range []string{
		`{"port": 80}`, "port = 80", `{"model_type": "llama", "transformers_version": "4.0"}`,
	} {
		write(t, "config.json", config)
		_, _, err := try(t, "sft -out . "+small+"sums.jsonl")
		require.ErrorContains(t, err, "config.json")
		require.Equal(t, config, read(t, "config.json"))
		require.NoFileExists(t, metricsName)
	}
}

func TestSecondRunInAFolderIsRefused(t *testing.T) {
	workspace(t)
	const line = "sft -steps 2 -out run " + small + "sums.jsonl"
	var second error
	require.NoError(t, run(t.Context(), strings.Fields(line), io.Discard, tripwire{" 1/2", func() {
		_, _, second = try(t, line)
	}}))
	require.ErrorContains(t, second, "run is in use by another run")
	require.Len(t, metricsOf(t, "run"), 2)
}

// Each folder in testdata holds runs that the release of its name has made.
func TestRunsOfEarlierReleasesOpenWholeAndResume(t *testing.T) {
	const tiny = "-layers 1 -hidden 4 -heads 2 -feed-forward 4 -context 16 "
	for _, c := range []struct {
		release, out, line string
		step, updates      int
		rate               float64 // of the next step, by the recorded settings
	}{
		{"fa8a153", "rl", "rl -model sft sums.jsonl", 2, 2, 1e-4 * 3 / 20},
		{"fa8a153", "sft", "sft sums.jsonl", 150, 1, 5e-2 * 151 / 200},
		{"f90cf03", "pretrain", "pretrain " + tiny + "text.txt", 3, 1, 2e-3 * 4 / 20},
		{"f90cf03", "sft", "sft -model pretrain -batch 4 sums.jsonl", 3, 1, 2e-3 * 4 / 20},
		{"f90cf03", "rl", "rl -model sft -beta 0.1 -prompts 2 -eval sums.jsonl sums.jsonl", 3, 2, 1e-4 * 4 / 20},
	} {
		t.Run(c.release+"/"+c.out, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(source, "testdata", c.release))))
			t.Chdir(dir)
			args := []string{"-resume", "-out", c.out, "-steps", fmt.Sprint(c.step + 1)}
			if c.release+c.out == "f90cf03rl" {
				if runtime.GOOS == "windows" {
					t.Skip("its reward is a shell script")
				}
				args = append(args, "-reward-command", "sh reward.sh --api-key=SECRET")
			}
			old, _, err := nn.Resume(c.out, ops.Device{}, nn.DefaultAdamW(1))
			require.NoError(t, err)
			history := metricsOf(t, c.out)

			toygpt(t, c.line, args...)
			got := metricsOf(t, c.out)
			require.Equal(t, history, got[:len(got)-1])
			require.InEpsilon(t, c.rate, got[len(got)-1]["rate"], 1e-12)
			resumed, optimizer, err := nn.Resume(c.out, ops.Device{}, nn.DefaultAdamW(1))
			require.NoError(t, err)
			require.Equal(t, (c.step+1)*c.updates, optimizer.Steps())
			for _, name := range old.Names() {
				was, wasErr := old.Weight(name)
				is, isErr := resumed.Weight(name)
				require.NoError(t, errors.Join(wasErr, isErr))
				require.InDeltaSlice(t, was.Float32s(), is.Float32s(), 4*c.rate*float64(c.updates), name)
			}
			require.NotContains(t, read(t, c.out+"/model.safetensors")+read(t, c.out+"/run.json"), "SECRET")
			require.NotEmpty(t, toygpt(t, "sample -max-tokens 2 -model", c.out, "1+1="))
		})
	}
}

func TestARunInTheFolderOfItsTasksErasesNothing(t *testing.T) {
	taught(t)
	write(t, "samples.jsonl", sums())
	_, _, err := try(t, "rl -model sft -steps 1 -out . samples.jsonl")
	require.ErrorContains(t, err, "would overwrite samples.jsonl, which no run wrote")

	for _, name := range []string{"run.json", metricsName, curvesName} {
		write(t, name, `{"step": 1}`)
		_, _, err = try(t, "sft -steps 1 -out . "+small+"samples.jsonl")
		require.ErrorContains(t, err, "would overwrite "+name)
		require.Equal(t, `{"step": 1}`, read(t, name))
		require.NoError(t, os.Remove(name))
	}
	toygpt(t, "sft -steps 1 -out . "+small+"samples.jsonl")
	require.Equal(t, sums(), read(t, "samples.jsonl"))
}

func TestResumingTakesTheFlagsThatAreLeftOutFromTheRun(t *testing.T) {
	taught(t)
	const line = "rl -model sft sums.jsonl -out "
	const flags = " -steps 6 -objective dapo -clip-low 0.1 -updates 2 -rate 3e-4 -seed 5"
	toygpt(t, line+"unbroken"+flags)
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, run(ctx, strings.Fields(line+"broken"+flags), io.Discard, tripwire{" 1/6", cancel}), errInterrupted)
	toygpt(t, line+"broken -resume")
	requireSameRun(t, "unbroken", "broken")
}

func TestResumingWithAnotherModelIsRefused(t *testing.T) {
	taught(t)
	toygpt(t, "sft -out other -steps 1 "+small+"sums.jsonl")
	toygpt(t, "rl -model sft -out run -steps 1 sums.jsonl")
	_, _, err := try(t, "rl -model other -out run -steps 2 -resume sums.jsonl")
	require.ErrorContains(t, err, "the digest of the model that the run started from was")
}

func TestResumingAFinishedRunDrawsItsCurvesAgain(t *testing.T) {
	workspace(t)
	const line = "sft -steps 2 -out run -resume " + small + "sums.jsonl"
	toygpt(t, line)
	want := read(t, "run/"+curvesName)
	write(t, "run/"+curvesName, "stale")
	toygpt(t, line)
	require.True(t, want == read(t, "run/"+curvesName))
}

func TestCurvesAreDrawnEverMoreRarely(t *testing.T) {
	workspace(t)
	in := newInvocation(t.Context(), "sft", nil, io.Discard, io.Discard)
	training, drawn := newTraining(in, train.Supervised, 1), 0
	training.schedule.Dir = "."
	require.NoError(t, training.run("sft", func(_ context.Context, s train.Schedule) error {
		history := slices.Repeat([]train.Metrics{{"step": 1, "loss": 1}}, 10000)
		for steps := 1000; steps <= len(history); steps += 10 {
			require.NoError(t, s.OnSave(history[:steps]))
			if os.Remove(curvesName) == nil {
				drawn++
			}
		}
		return nil
	}))
	require.Equal(t, 11, drawn, "of 901 saves")
}

func TestFailuresOverwriteNothing(t *testing.T) {
	taught(t)
	const again = "sft -out sft -batch 16 -rate 5e-3 " + small
	write(t, "other.jsonl", strings.Replace(sums(), "0+0", "0-0", 1))
	weights, metrics := read(t, "sft/model.safetensors"), read(t, "sft/"+metricsName)
	for line, want := range map[string]string{
		again + "sums.jsonl":                        "already holds a checkpoint: add -resume",
		again + "sums.jsonl -resume -seed 2":        `-seed was "1", and is now "2"`,
		again + "other.jsonl -resume":               "the digest of the data was",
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

func TestAResumedTaskKeepsItsReward(t *testing.T) {
	workspace(t)
	toygpt(t, "sft -out sft -steps 1 -layers 1 -hidden 8 -heads 2 sums.jsonl")
	toygpt(t, "rl -model sft -out run -steps 1 -task middle-word -reward exact -max-tokens 1")
	toygpt(t, "rl -model sft -out run -steps 2 -resume")
	require.Contains(t, metricsOf(t, "run")[1], "reward/exact")
}
