package rl_test

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

func requireSameFolders(t *testing.T, want, got, weights string) {
	for _, name := range []string{weights, "best/" + weights, "metrics.jsonl", "samples.jsonl", "run.json"} {
		require.True(t, runtest.Read(t, want, name) == runtest.Read(t, got, name), "%s differs", name)
	}
	require.Equal(t, strings.Count(runtest.Read(t, want, "times.jsonl"), "\n"),
		strings.Count(runtest.Read(t, got, "times.jsonl"), "\n"))
}

func resumable() rl.Config {
	cfg := config()
	cfg.Loss.Beta, cfg.MiniBatches, cfg.Refills = 0.1, 2, 1
	return cfg
}

// The test starts itself again and again, and kills each process at a random moment.
func TestAKilledRunResumesToTheSameBits(t *testing.T) { killAndResume(t, resumable()) }

func TestAKilledRunWithALagResumesToTheSameBits(t *testing.T) {
	cfg := resumable()
	cfg.Lag = 3
	killAndResume(t, cfg)
}

func killAndResume(t *testing.T, cfg rl.Config) {
	const variable = "LOGITLESS_TEST_KILLED_RUN"
	s := rl.Schedule{Steps: 24, Rate: rl.Cosine(2e-2, 3, 24), SaveEvery: 2, Resume: true, Dir: os.Getenv(variable)}
	e := experiment()
	e.EvalEvery = 3
	if s.Dir != "" {
		s.OnStart = func(int) { fmt.Println("progress") }
		s.OnStep = func(rl.Metrics) error { return second(fmt.Println("progress")) }
		require.NoError(t, second(runOf(t.Context(), t, cfg, e, s)))
		return
	}
	s.Dir = t.TempDir()
	start := time.Now()
	require.NoError(t, second(runOf(t.Context(), t, cfg, e, s)))
	step := time.Since(start) / time.Duration(s.Steps)

	self, err := os.Executable()
	require.NoError(t, err)
	dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	for kills, finished := 0, false; !finished; kills++ {
		cmd := exec.CommandContext(t.Context(), self, "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+dir)
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		lines := bufio.NewScanner(stdout)
		for range 1 + kills%4 {
			require.True(t, lines.Scan())
			if finished = lines.Text() == "PASS"; finished {
				break
			}
			require.Equal(t, "progress", lines.Text())
		}
		time.Sleep(time.Duration(r.Float64() * float64(2*step)))
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()
	}
	requireSameFolders(t, s.Dir, dir, "model.safetensors")
}

// stopAfter runs until a step is done and saved.
func stopAfter(t *testing.T, step int, model *nn.Model, cfg rl.Config, s rl.Schedule) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.OnStep = func(m rl.Metrics) error {
		if int(m["step"]) == step-1 {
			cancel()
		}
		return nil
	}
	_, _, err := newTrainer(t, model, cfg).Run(ctx, experiment(), s)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, fmt.Sprintf("stopped after step %d, which is saved in %s", step, s.Dir))
}

func TestAnAdapterResumesOnItsOwnBaseOnly(t *testing.T) {
	adapted := func(seed int64) *nn.Model {
		model, err := nn.Build(architecture, ops.Device{}, seed)
		require.NoError(t, err)
		require.NoError(t, model.AddLoRA(nn.LoRA{Rank: 2}))
		return model
	}
	unbroken, broken := rl.Schedule{Steps: 5, Dir: t.TempDir()}, rl.Schedule{Steps: 5, Dir: t.TempDir(), Resume: true}
	wantBefore, wantAfter, err := newTrainer(t, adapted(1), resumable()).Run(t.Context(), experiment(), unbroken)
	require.NoError(t, err)
	stopAfter(t, 3, adapted(1), resumable(), broken)

	_, _, err = newTrainer(t, adapted(2), resumable()).Run(t.Context(), experiment(), broken)
	require.ErrorContains(t, err, "the digest of the adapter's base was")
	for range 2 { // the second time, nothing is left to do
		before, after, err := newTrainer(t, adapted(1), resumable()).Run(t.Context(), experiment(), broken)
		require.NoError(t, err)
		require.Equal(t, []rl.Evaluation{wantBefore, wantAfter}, []rl.Evaluation{before, after})
		requireSameFolders(t, unbroken.Dir, broken.Dir, "adapter_model.safetensors")
	}
}

func TestResumingRefusesAnotherRun(t *testing.T) {
	s := rl.Schedule{Steps: 4, Dir: t.TempDir(), Resume: true, Settings: map[string]string{"the tokenizer": "a"}}
	stopAfter(t, 2, newModel(t, ops.Device{}), resumable(), s)
	weights, metrics := runtest.Read(t, s.Dir, "model.safetensors"), runtest.Read(t, s.Dir, "metrics.jsonl")
	another, err := nn.Build(architecture, ops.Device{}, 2)
	require.NoError(t, err)
	for want, change := range map[string]func(*rl.Config, *rl.Experiment, *rl.Schedule){
		"the digest of the reference was": func(c *rl.Config, _ *rl.Experiment, _ *rl.Schedule) { c.Reference = another },
		"the digest of Loss.Objective was": func(c *rl.Config, _ *rl.Experiment, _ *rl.Schedule) {
			c.Loss.Objective = grpo.DAPO().Objective
		},
		"the digest of the stop texts was": func(c *rl.Config, _ *rl.Experiment, _ *rl.Schedule) {
			c.Sampling.StopTexts = []string{"end"}
			c.Decode = func([]int) string { return "" }
		},
		`Seed was "0", and is now "2"`: func(c *rl.Config, _ *rl.Experiment, _ *rl.Schedule) { c.Seed = 2 },
		"the digest of the tasks was": func(_ *rl.Config, e *rl.Experiment,
			_ *rl.Schedule) {
			e.Tasks[7].Answer = "new"
		},
		`Rewards was "[sevens:1]"`: func(_ *rl.Config, e *rl.Experiment, _ *rl.Schedule) { e.Rewards[0].Weight = 2 },
		`the tokenizer was "a", and is now "b"`: func(_ *rl.Config, _ *rl.Experiment, s *rl.Schedule) {
			s.Settings = map[string]string{"the tokenizer": "b"}
		},
		"at step 2, beyond the run's 1 steps": func(_ *rl.Config, _ *rl.Experiment, s *rl.Schedule) { s.Steps = 1 },
		train.ErrOccupied.Error():             func(_ *rl.Config, _ *rl.Experiment, s *rl.Schedule) { s.Resume = false },
	} {
		cfg, e, s := resumable(), experiment(), s
		change(&cfg, &e, &s)
		got, err := runOf(t.Context(), t, cfg, e, s)
		require.ErrorContains(t, err, want)
		require.Equal(t, runtest.Weights(t, newModel(t, ops.Device{})), got.weights)
	}
	require.True(t, weights == runtest.Read(t, s.Dir, "model.safetensors"))
	require.Equal(t, metrics, runtest.Read(t, s.Dir, "metrics.jsonl"))

	cfg, e := resumable(), experiment()
	cfg.TokenBudget = 30
	cfg.Reference = newModel(t, ops.Device{})
	e.Tasks[0].ID = 5
	s.Steps = 5
	s.Settings["a new one"] = "c"
	got, err := runOf(t.Context(), t, cfg, e, s)
	require.NoError(t, err, "these may change")
	require.Len(t, got.metrics, 3)
}

func TestResumingKeepsALogThatAnEditorHasSaved(t *testing.T) {
	for name, edit := range map[string]func(string) string{
		"blank line":      func(log string) string { return strings.Replace(log, "\n", "\n\n", 1) },
		"byte-order mark": func(log string) string { return "\ufeff" + log },
		"no last newline": func(log string) string { return strings.TrimSuffix(log, "\n") },
		"CRLF":            func(log string) string { return strings.ReplaceAll(log, "\n", "\r\n") },
		"later steps":     func(log string) string { return log + `{"step":4,"loss":1}` + "\n" + `{"ste` },
		"half a line":     func(log string) string { return log + `{"ste` },
	} {
		s := rl.Schedule{Steps: 3, Dir: t.TempDir(), Resume: true}
		first, err := runOf(t.Context(), t, config(), experiment(), s)
		require.NoError(t, err)
		runtest.Write(t, edit(runtest.Read(t, s.Dir, "metrics.jsonl")), s.Dir, "metrics.jsonl")
		s.Steps = 5
		rest, err := runOf(t.Context(), t, config(), experiment(), s)
		require.NoError(t, err, name)
		history, err := rl.ReadMetrics(filepath.Join(s.Dir, "metrics.jsonl"))
		require.NoError(t, err, name)
		require.Len(t, history, 5, name)
		for i, want := range append(first.metrics, rest.metrics...) {
			require.Equal(t, withoutTimes(want), history[i], name)
		}
	}
}

func TestResumingDeletesNothingOfADamagedLog(t *testing.T) {
	s := rl.Schedule{Steps: 3, Dir: t.TempDir(), Resume: true}
	require.NoError(t, second(runOf(t.Context(), t, config(), experiment(), s)))
	damaged := strings.Replace(runtest.Read(t, s.Dir, "metrics.jsonl"), "\n", "\nnotes\n", 1)
	runtest.Write(t, damaged, s.Dir, "metrics.jsonl")
	require.ErrorContains(t, second(runOf(t.Context(), t, config(), experiment(), s)), "metrics.jsonl, line 2: ")
	require.Equal(t, damaged, runtest.Read(t, s.Dir, "metrics.jsonl"))
}

func TestARunKilledInItsFirstSaveStartsAfresh(t *testing.T) {
	for _, resume := range []bool{false, true} {
		s, e := rl.Schedule{Steps: 2, Dir: t.TempDir()}, experiment()
		e.HeldOut = nil
		want, err := runOf(t.Context(), t, config(), e, s)
		require.NoError(t, err)
		require.NoError(t, os.Remove(filepath.Join(s.Dir, "model.safetensors")))
		s.Resume = resume
		got, err := runOf(t.Context(), t, config(), e, s)
		require.NoError(t, err)
		require.Equal(t, want.weights, got.weights)
		require.Equal(t, 2, strings.Count(runtest.Read(t, s.Dir, "metrics.jsonl"), "\n"))
	}
}

func TestBestWeightsWithoutACheckpointAreNotLostToAnotherRun(t *testing.T) {
	cfg, s := config(), rl.Schedule{Dir: t.TempDir()}
	run := func() error {
		e := experiment()
		scripted(&e, &s, 0, 0.5, 1)
		return second(runOf(t.Context(), t, cfg, e, s))
	}
	require.NoError(t, run())
	require.NoError(t, os.Remove(filepath.Join(s.Dir, "model.safetensors")))
	require.ErrorIs(t, run(), train.ErrOccupied)
	s.Resume = true
	require.NoError(t, run())
	require.NoError(t, os.Remove(filepath.Join(s.Dir, "model.safetensors")))
	cfg.Seed++
	require.ErrorContains(t, run(), "Seed was")
}
