package rl_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

// uneven gives groups whose longest completions differ widely.
func uneven(lag int) rl.Config {
	cfg := config()
	cfg.Lag, cfg.GroupSize, cfg.Sampling.MaxTokens = lag, 2, 14
	return cfg
}

// numbered gives each task that it starts the next ID, and keeps the groups by step.
type numbered struct {
	steps   [][][]rl.Sample
	started []int // the step of each task
}

func (n *numbered) run(t *testing.T, model *nn.Model, cfg rl.Config, steps int, reward rl.Reward, after func()) {
	n.steps = [][][]rl.Sample{nil}
	source := &rl.Source{
		Next: func(*rand.Rand) rl.Task {
			n.started = append(n.started, len(n.steps)-1)
			return rl.Task{ID: len(n.started) - 1, Prompt: []int{3, 1}}
		},
		Observe: func(group []rl.Sample) { n.steps[len(n.steps)-1] = append(n.steps[len(n.steps)-1], group) },
		State:   train.Keep(new(int)),
	}
	e := rl.Experiment{Source: source, Prompts: 4, Rewards: []rl.Reward{reward}}
	trainer := newTrainer(t, model, cfg)
	_, _, err := trainer.Run(t.Context(), e, rl.Schedule{Steps: steps, OnStep: func(rl.Metrics) error {
		n.steps = append(n.steps, nil)
		after()
		return nil
	}})
	require.NoError(t, err)
}

func longestOf(group []rl.Sample) int { return max(len(group[0].Tokens), len(group[1].Tokens)) }

func TestALagTrainsOnTheFirstToFinishAndOnEveryGroupInTime(t *testing.T) {
	const steps = 12
	for _, lag := range []int{1, 2, 5} {
		var n numbered
		n.run(t, newModel(t, ops.Device{}), uneven(lag), steps, constant("nothing moves", 1), func() {})
		trained := map[int][]rl.Sample{}
		for step, groups := range n.steps[:steps] {
			require.Len(t, groups, 4)
			for _, group := range groups {
				id := group[0].Task.ID
				require.NotContains(t, trained, id)
				require.LessOrEqual(t, step-n.started[id], lag)
				trained[id] = group
			}
		}
		var first []int // the lengths of the groups that step 0 started
		for id, step := range n.started {
			require.True(t, trained[id] != nil || step+lag >= steps, "task %d of step %d has been dropped", id, step)
			if step == 0 {
				first = append(first, longestOf(trained[id]))
			}
		}
		slices.Sort(first)
		for _, group := range n.steps[0] {
			require.LessOrEqual(t, longestOf(group), first[3])
		}
		require.Less(t, first[3], first[len(first)-1])

		// The pauses leave no trace: without a lag, the first tasks get the same seeds.
		var plain numbered
		plain.run(t, newModel(t, ops.Device{}), uneven(0), 1, constant("nothing moves", 1), func() {})
		for id, group := range plain.steps[0] {
			require.Equal(t, group, trained[id])
		}
	}
}

func TestEachTokenKeepsTheLogProbabilityThatItWasDrawnWith(t *testing.T) {
	model, cfg := newModel(t, ops.Device{}), uneven(4)
	cfg.Sampling.Temperature = 1
	versions := []*nn.Model{must(model.Frozen())}
	length := rl.NewReward("length", func(s rl.Sample) float64 { return float64(len(s.Tokens)) })
	var n numbered
	n.run(t, model, cfg, 6, length, func() { versions = append(versions, must(model.Frozen())) })
	mixed := 0
	for step, groups := range n.steps {
		for _, s := range slices.Concat(groups...) {
			var drawnBy []int
			for version := n.started[s.Task.ID]; version <= step; version++ {
				request := nn.ScoreRequest{Prompt: s.Task.Prompt, Choices: [][]int{s.Tokens}}
				want := must(versions[version].Score(t.Context(), []nn.ScoreRequest{request}))[0].LogProbs
				for len(drawnBy) < len(want) && want[len(drawnBy)] == s.LogProbs[len(drawnBy)] {
					drawnBy = append(drawnBy, version)
				}
			}
			require.Len(t, drawnBy, len(s.Tokens))
			mixed += len(slices.Compact(drawnBy)) - 1
		}
	}
	require.Positive(t, mixed)
}

func TestAFailedRewardLosesNoGroupOfALag(t *testing.T) {
	broken := rl.Reward{Name: "sevens", Weight: 1, Score: func(context.Context, []rl.Sample) ([]float64, error) {
		return nil, errors.New("the judge is away")
	}}
	want, err := newTrainer(t, newModel(t, ops.Device{}), uneven(2)).Rollout(t.Context(), someTasks(3), sevens)
	require.NoError(t, err)
	trainer := newTrainer(t, newModel(t, ops.Device{}), uneven(2))
	require.ErrorContains(t, second(trainer.Rollout(t.Context(), someTasks(3), broken)), "the judge is away")
	got, err := trainer.Rollout(t.Context(), someTasks(3), sevens)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestATaskWithoutARowResumesWithoutOne(t *testing.T) {
	cfg := resumable()
	cfg.Lag = 2
	var seen []rl.Sample
	e := experiment()
	e.Rewards = append(e.Rewards, spy(&seen))
	dir := t.TempDir()
	for _, steps := range []int{1, 3} {
		require.NoError(t, second(runOf(t.Context(), t, cfg, e, rl.Schedule{Steps: steps, Dir: dir, Resume: true})))
	}
	for _, s := range seen {
		require.Empty(t, string(s.Task.Fields), "a reward program refuses a row that is no object")
	}
}

func TestAShorterStepIsRefusedWhileGroupsAreUnderWay(t *testing.T) {
	cfg := config()
	cfg.Lag = 2
	trainer := newTrainer(t, newModel(t, ops.Device{}), cfg)
	require.NoError(t, second(trainer.Step(t.Context(), someTasks(6), sevens)))
	err := second(trainer.Step(t.Context(), someTasks(2), sevens))
	require.ErrorContains(t, err, "at least the 6 tasks of the one before, not 2", "or they would never be sampled")
	require.NoError(t, trainer.Close())
	require.NoError(t, second(trainer.Step(t.Context(), someTasks(2), sevens)))
}
