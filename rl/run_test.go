package rl_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

// scripted is a reward that is set, by step, to one value for every sample.
func scripted(e *rl.Experiment, s *rl.Schedule, values ...float64) {
	step := 0
	s.Rate = func(next int) float64 { step = next + 1; return 1e-2 }
	s.Steps, e.EvalEvery = len(values)-1, 1
	e.Rewards = []rl.Reward{rl.NewReward("scripted", func(rl.Sample) float64 { return values[step] })}
}

func TestTheBestWeightsAreKeptBesideTheLast(t *testing.T) {
	cfg, e, s := config(), experiment(), rl.Schedule{Dir: t.TempDir()}
	cfg.Loss.EntropyBonus = 1 // so that the weights move
	scripted(&e, &s, 0, 0.2, 0.9, 0.9, 0.5)
	model, weights := newModel(t, ops.Device{}), map[int][]float64{}
	s.OnStep = func(m rl.Metrics) error {
		weights[int(m["step"])] = runtest.Weights(t, model)
		return nil
	}
	before, after, err := newTrainer(t, model, cfg).Run(t.Context(), e, s)
	require.NoError(t, err)
	require.Equal(t, []float64{0, 0.5}, []float64{before.Greedy.Value, after.Mean.Value})
	for dir, step := range map[string]int{s.Dir: 4, filepath.Join(s.Dir, "best"): 2} {
		saved, err := nn.Load(dir, ops.Device{})
		require.NoError(t, err)
		require.Equal(t, weights[step], runtest.Weights(t, saved))
		require.NotEqual(t, weights[3], weights[step])
		require.Equal(t, fmt.Sprint(step), saved.Metadata["step"])
	}
}

func TestLogs(t *testing.T) {
	cfg, e, saves := config(), experiment(), []int{}
	cfg.Decode = func(tokens []int) string { return fmt.Sprint("<", tokens) }
	e.Rewards = append(e.Rewards, constant("silent", math.NaN()))
	s := rl.Schedule{
		Steps: 5, SaveEvery: 2, Rate: rl.Cosine(0.01, 2, 5), Dir: t.TempDir(), Settings: map[string]string{"note": "mine"},
	}
	s.OnSave = func(history []rl.Metrics) error { saves = append(saves, len(history)); return nil }
	before, _, err := newTrainer(t, newModel(t, ops.Device{}), cfg).Run(t.Context(), e, s)
	require.NoError(t, err)
	require.Equal(t, []int{2, 4, 5}, saves)

	history, err := rl.ReadMetrics(filepath.Join(s.Dir, "metrics.jsonl"))
	require.NoError(t, err)
	require.Positive(t, before.Mean.Value)
	require.Equal(t, before.Mean.Value, history[0]["eval_reward_before"])
	require.NotContains(t, history[1], "eval_reward_before")
	for i, rate := range []float64{0.005, 0.01, 0.01, 0.00775, 0.00325} {
		require.InDelta(t, rate, history[i]["rate"], 1e-15)
		_, evaluated := history[i]["eval_pass@3/sevens_stderr"]
		require.Equal(t, i == 1 || i >= 3, evaluated)
	}
	times, err := rl.ReadMetrics(filepath.Join(s.Dir, "times.jsonl"))
	require.NoError(t, err)
	require.Positive(t, times[4]["time/evaluate"])

	lines := strings.Split(runtest.Read(t, s.Dir, "samples.jsonl"), "\n")
	require.Len(t, lines, 2*s.Steps+1)
	require.Regexp(t, `^{"step":1,"task":1\d\d,"prompt":"<\[[\d ]+\]","completion":"<\[\d? ?7[\d ]*\]",`+
		`"truncated":\w+,"reward":1,"rewards":{"sevens":1,"silent":null}}$`, lines[0])
	require.Contains(t, lines[1], `"reward":0`)

	var description struct{ Settings, Config map[string]string }
	require.NoError(t, json.Unmarshal([]byte(runtest.Read(t, s.Dir, "run.json")), &description))
	require.Equal(t, s.Settings, description.Settings)
	require.Equal(t, "grpo.Clipped{Low:0.2 High:0.2 Dual:0}", description.Config["Loss.Objective"])
	require.Equal(t, "0.8", description.Config["Sampling.Temperature"])
}

func TestWarnings(t *testing.T) {
	for want, set := range map[string]func(*rl.Config, *rl.Experiment, *rl.Schedule){
		"steps 1 to 5: every completion is cut off, after 6 tokens": func(c *rl.Config, e *rl.Experiment, _ *rl.Schedule) {
			c.Sampling.Stop, e.Rewards[0] = []int{}, constant("exact", 0)
		},
		"every completion is cut off": func(c *rl.Config, _ *rl.Experiment, _ *rl.Schedule) {
			c.Sampling.Stop, c.MaskTruncated = []int{}, true
		},
		"steps 1 to 2: within each group all completions get the same reward (0.5": func(_ *rl.Config,
			e *rl.Experiment, s *rl.Schedule) {
			e.Rewards[0], s.Steps = constant("flat", 0.5), 2
		},
		"leave every completion unscored": func(_ *rl.Config, e *rl.Experiment, _ *rl.Schedule) {
			e.Rewards[0] = constant("mute", math.NaN())
		},
		"held-out reward has collapsed from 0.800 to 0.300 at step 3": func(_ *rl.Config, e *rl.Experiment, s *rl.Schedule) {
			scripted(e, s, 0.2, 0.8, 0.5, 0.3, 0, 0)
			e.Rewards = append(e.Rewards, rl.Reward{Name: "noise", Weight: 1e-6, Score: sevens.Score})
		},
		// Open-ended text can be learnt.
		"": func(c *rl.Config, _ *rl.Experiment, _ *rl.Schedule) { c.Sampling.Stop = []int{} },
	} {
		var warnings []string
		cfg, e, s := config(), experiment(), rl.Schedule{Steps: 12}
		e.OnWarning = func(message string) { warnings = append(warnings, message) }
		set(&cfg, &e, &s)
		require.NoError(t, second(runOf(t.Context(), t, cfg, e, s)))
		require.Len(t, warnings, min(len(want), 1), want)
		require.Contains(t, strings.Join(warnings, ""), want)
	}
}

func TestARuinedModelNeverReplacesACheckpoint(t *testing.T) {
	for _, rate := range []float64{1e4, 1e10, 1e30, 3e38} {
		for _, evaluated := range []bool{false, true} {
			cfg, e, s := config(), experiment(), rl.Schedule{Steps: 2, Dir: t.TempDir(), Resume: true}
			if cfg.Optimizer.Eps = 1e-8; !evaluated {
				e.HeldOut = nil
			}
			require.NoError(t, second(runOf(t.Context(), t, cfg, e, s)))
			good := runtest.Read(t, s.Dir, "model.safetensors")
			s.Rate = func(int) float64 { return rate }
			for _, s.Steps = range []int{3, 9} { // just before a save, and long before
				require.ErrorIs(t, second(runOf(t.Context(), t, cfg, e, s)), rl.ErrDiverged, "rate %v", rate)
				require.True(t, good == runtest.Read(t, s.Dir, "model.safetensors"))
			}
		}
	}
}

func TestAHeadOfZerosIsNoRuin(t *testing.T) {
	model, e := newModel(t, ops.Device{}), experiment()
	require.NoError(t, model.SetWeight("lm_head.weight",
		tensor.New(tensor.WithShape(vocab, architecture.Hidden), tensor.Of(tensor.Float32))))
	e.Rewards[0] = constant("flat", 0)
	_, _, err := newTrainer(t, model, config()).Run(t.Context(), e, rl.Schedule{Steps: 2, Dir: t.TempDir()})
	require.NoError(t, err)
}

func TestAFailedRewardLosesNoStep(t *testing.T) {
	e, s, down := experiment(), rl.Schedule{Steps: 5, SaveEvery: 2, Dir: t.TempDir()}, errors.New("down")
	var failure error
	e.Rewards[0].Score = func(ctx context.Context, samples []rl.Sample) ([]float64, error) {
		scores, _ := sevens.Score(ctx, samples)
		return scores, failure
	}
	s.OnStep = func(m rl.Metrics) error {
		if m["step"] == 3 {
			failure = down
		}
		return nil
	}
	_, err := runOf(t.Context(), t, config(), e, s)
	require.ErrorIs(t, err, down)
	require.EqualError(t, err, `Trainer.Run: step 4: reward "sevens": down; step 3 is saved in `+s.Dir)
	saved, err := nn.Load(s.Dir, ops.Device{})
	require.NoError(t, err)
	require.Equal(t, "3", saved.Metadata["step"])

	failure, s.OnStep, s.Resume = nil, nil, true
	require.NoError(t, second(runOf(t.Context(), t, config(), e, s)))
	unbroken := rl.Schedule{Steps: 5, Dir: t.TempDir()}
	require.NoError(t, second(runOf(t.Context(), t, config(), e, unbroken)))
	requireSameFolders(t, unbroken.Dir, s.Dir, "model.safetensors")
}

func TestOneRunAtATimeUsesAFolder(t *testing.T) {
	s := rl.Schedule{Steps: 2, Dir: t.TempDir(), Resume: true}
	first := s
	first.OnStep = func(rl.Metrics) error {
		require.ErrorContains(t, second(runOf(t.Context(), t, config(), experiment(), s)), s.Dir+" is in use by another run")
		return nil
	}
	require.NoError(t, second(runOf(t.Context(), t, config(), experiment(), first)))
	require.NoError(t, second(runOf(t.Context(), t, config(), experiment(), s)))
	require.Equal(t, 2, strings.Count(runtest.Read(t, s.Dir, "metrics.jsonl"), "\n"))
}

func TestABadExperimentIsRefusedBeforeTraining(t *testing.T) {
	for want, spoil := range map[string]func(*rl.Experiment, *rl.Schedule){
		"has no Tasks":                      func(e *rl.Experiment, _ *rl.Schedule) { e.Tasks = nil },
		"a step has -1 prompts":             func(e *rl.Experiment, _ *rl.Schedule) { e.Prompts = -1 },
		"task 29 (ID 129): the prompt has":  func(e *rl.Experiment, _ *rl.Schedule) { e.Tasks[29].Prompt = make([]int, 99) },
		"held-out: task 0 (ID 130): MaxTok": func(e *rl.Experiment, _ *rl.Schedule) { e.HeldOut[0].MaxTokens = -1 },
		"Schedule.Steps is 0":               func(_ *rl.Experiment, s *rl.Schedule) { s.Steps = 0 },
		"no Dir to resume from":             func(_ *rl.Experiment, s *rl.Schedule) { s.Resume, s.Dir = true, "" },
	} {
		dir := filepath.Join(t.TempDir(), "run")
		e, s := experiment(), rl.Schedule{Steps: 1, Dir: dir}
		spoil(&e, &s)
		require.ErrorContains(t, second(runOf(t.Context(), t, config(), e, s)), want)
		require.NoDirExists(t, dir)
	}
}

func TestLoopAroundStepsOfOnesOwn(t *testing.T) {
	loop := func(s rl.Schedule, metric float64) (steps []int, weights []float64, err error) {
		model := newModel(t, ops.Device{})
		trainer := newTrainer(t, model, config())
		step := func(ctx context.Context, step int) (rl.Metrics, error) {
			steps = append(steps, step)
			return rl.Metrics{"mine": metric}, second(trainer.Step(ctx, someTasks(6), sevens))
		}
		_, _, err = train.Loop{Model: model, Optimizer: trainer.Optimizer(), Step: step}.Run(t.Context(), s)
		return steps, runtest.Weights(t, model), err
	}
	_, want, err := loop(rl.Schedule{Steps: 4}, 1)
	require.NoError(t, err)

	enough := errors.New("enough")
	s := rl.Schedule{Steps: 4, SaveEvery: 1, Dir: t.TempDir(), OnStep: func(rl.Metrics) error { return enough }}
	_, _, err = loop(s, 1)
	require.ErrorIs(t, err, enough)
	s.Resume, s.OnStep = true, nil
	_, _, err = loop(s, math.NaN())
	require.ErrorIs(t, err, rl.ErrDiverged)
	require.ErrorContains(t, err, "step 2: training has diverged: mine is NaN")
	steps, got, err := loop(s, 1)
	require.NoError(t, err)
	require.Equal(t, []int{1, 2, 3}, steps)
	require.Equal(t, want, got)
}
