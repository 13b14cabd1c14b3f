package rl_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// byTask scores the first tasks of someTasks.
func byTask(name string, weight float64, scores ...float64) rl.Reward {
	r := rl.NewReward(name, func(s rl.Sample) float64 { return scores[s.Task.ID-100] })
	r.Weight = weight
	return r
}

func evaluated(t *testing.T, rewards ...rl.Reward) rl.Metrics {
	e, err := rl.Evaluate(t.Context(), newModel(t, ops.Device{}), config(), someTasks(4), 2, rewards...)
	require.NoError(t, err)
	return e.Metrics()
}

func TestEachRewardHasItsOwnPassRateAndTheirSumHasNone(t *testing.T) {
	m := evaluated(t, byTask("correct", 0.7, 1, 0, 1, 0), byTask("format", 0.2, 1, 1, 1, 1))
	assert.InDelta(t, 0.55, m["eval_reward"], 1e-12)
	assert.Equal(t, 0.5, m["eval_greedy/correct"])
	assert.Equal(t, 0.5, m["eval_pass@2/correct"])
	assert.Equal(t, 1.0, m["eval_pass@1/format"])
	assert.NotContains(t, m, "eval_pass@1")

	m = evaluated(t, byTask("correct", 0.7, 1, 0, 1, 0), byTask("logged", 0, 1, 1, 1, 1))
	assert.Equal(t, 0.5, m["eval_pass@1"], "that of the one reward, without its weight")
}

func TestTheUnscoredShareStandsBesideEveryEvaluation(t *testing.T) {
	nan := math.NaN()
	m := evaluated(t, byTask("judge", 1, 1, 1, 1, nan), byTask("mute", 1, nan, nan, nan, nan))
	for key, want := range (rl.Metrics{
		"eval_reward": 1, "eval_reward_unscored": 0.25, "eval_greedy/judge_unscored": 0.25, "eval_reward/mute_unscored": 1,
	}) {
		assert.Equal(t, want, m[key], key)
	}
	assert.NotContains(t, m, "eval_reward/mute")
	assert.NotContains(t, m, "eval_pass@1/mute")

	e := experiment()
	e.Rewards[0] = constant("mute", nan)
	s := rl.Schedule{Steps: 1, Dir: t.TempDir()}
	o, err := runOf(t.Context(), t, config(), e, s)
	require.NoError(t, err)
	assert.NotContains(t, o.metrics[0], "reward")
	assert.NotContains(t, o.metrics[0], "eval_reward")
	assert.NoDirExists(t, s.Dir+"/best")
}

func TestARewardsPartsAreAddedAndLoggedApart(t *testing.T) {
	judge := rl.Reward{Name: "judge", Weight: 2,
		Parts: func(_ context.Context, samples []rl.Sample) ([]map[string]float64, error) {
			var parts []map[string]float64
			for _, s := range samples {
				parts = append(parts,
					[]map[string]float64{{"format": 1, "correct": 1}, {"format": 1, "correct": 0}, {"format": 0}, nil}[s.Task.ID-100])
			}
			return parts, nil
		}}
	step, err := newTrainer(t, newModel(t, ops.Device{}), config()).Step(t.Context(), someTasks(4), judge)
	require.NoError(t, err)
	for key, want := range (rl.Metrics{
		"reward": 2, "reward/judge": 1, "reward/judge/format": 2.0 / 3, "reward/judge/correct": 0.5, "unscored": 0.25,
	}) {
		assert.InDelta(t, want, step[key], 1e-12, key)
	}
	m := evaluated(t, judge)
	assert.Equal(t, 0.5, m["eval_pass@2/judge/correct"])
	assert.NotContains(t, m, "eval_pass@2/judge")
	assert.NotContains(t, m, "eval_pass@2")
}

func TestTheGainIsPairedByTask(t *testing.T) {
	try := func(scores ...float64) rl.Attempts {
		a, err := rl.Try(t.Context(), newModel(t, ops.Device{}), config(), someTasks(len(scores)), 0,
			byTask("r", 1, scores...))
		require.NoError(t, err)
		return a
	}
	gain, err := try(11, 22, 34, 5).Gain(try(10, 20, 30, math.NaN()))
	require.NoError(t, err)
	requireEstimate(t, []float64{1, 2, 4}, gain.Greedy)
	require.Equal(t, 0.25, gain.Greedy.Unscored)
	require.ErrorContains(t, second(try(1).Gain(try(1, 2))), "do not pair up")
}
