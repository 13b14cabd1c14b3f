package rl_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/rl"
)

func TestARunTakesEachTaskOnceInAnEpoch(t *testing.T) {
	var seen []rl.Sample
	e := rl.Experiment{Tasks: someTasks(40), Rewards: []rl.Reward{sevens, spy(&seen)}, Prompts: 8}
	require.NoError(t, second(runOf(t.Context(), t, config(), e, rl.Schedule{Steps: 5})))
	samples := map[int]int{}
	for _, s := range seen {
		samples[s.Task.ID]++
	}
	for _, task := range e.Tasks {
		require.Equal(t, config().GroupSize, samples[task.ID])
	}
}

func TestABadSourceIsRefusedByName(t *testing.T) {
	next := func(*rand.Rand) rl.Task { return someTasks(1)[0] }
	for want, source := range map[string]rl.Source{
		"the Source has no Next":                                  {},
		"has Observe but no State":                                {Next: next, Observe: func([]rl.Sample) {}},
		"the Source: the task with ID 7: the prompt has 0 tokens": {Next: func(*rand.Rand) rl.Task { return rl.Task{ID: 7} }},
		"the Source: panic": {Next: func(*rand.Rand) rl.Task {
			return someTasks(0)[0]
		}},
	} {
		e := rl.Experiment{Source: &source, Rewards: []rl.Reward{sevens}}
		require.ErrorContains(t, second(runOf(t.Context(), t, config(), e, rl.Schedule{Steps: 1})), want)
	}
}
