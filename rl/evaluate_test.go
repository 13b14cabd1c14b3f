package rl_test

import (
	"math"
	"math/bits"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

func requireEstimate(t *testing.T, values []float64, got rl.Estimate) {
	mean, deviation := stat.MeanStdDev(values, nil)
	require.InDelta(t, mean, got.Value, 1e-12)
	require.InDelta(t, stat.StdErr(deviation, float64(len(values))), got.StdErr, 1e-12)
}

// passAt tries every choice of j of the rewards.
func passAt(j int, rewards []float64) float64 {
	var choices, passed float64
	for choice := range uint(1) << len(rewards) {
		if bits.OnesCount(choice) != j {
			continue
		}
		best := 0.0
		for i, reward := range rewards {
			best = max(best, reward*float64(choice>>i&1))
		}
		choices, passed = choices+1, passed+best
	}
	return passed / choices
}

func TestEvaluation(t *testing.T) {
	const k = 5
	var seen []rl.Sample
	model, tasks := newModel(t, ops.Device{}), someTasks(70) // more than are evaluated together
	e, err := rl.Evaluate(t.Context(), model, config(), tasks, k, sevens, spy(&seen))
	require.NoError(t, err)
	require.Len(t, seen, len(tasks)*(1+k))
	rewards, err := sevens.Score(t.Context(), seen)
	require.NoError(t, err)

	generator, err := nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: 6, Stop: []int{stop}})
	require.NoError(t, err)
	for i, task := range tasks {
		greedy, err := generator.Generate([]nn.Request{{Prompt: task.Prompt, Seeds: []int64{0}}})
		require.NoError(t, err)
		require.Equal(t, greedy[0].Tokens, seen[i].Tokens)
	}
	requireEstimate(t, rewards[:len(tasks)], e.Greedy)

	require.Len(t, e.Pass, k)
	require.InDelta(t, e.Pass[0].Value, e.Mean.Value, 1e-12)
	require.Greater(t, e.Pass[k-1].Value, e.Mean.Value+0.2)
	for j := 1; j <= k; j++ {
		var passes []float64
		for group := range slices.Chunk(rewards[len(tasks):], k) {
			passes = append(passes, passAt(j, group))
		}
		requireEstimate(t, passes, e.Pass[j-1])
	}

	again, err := newTrainer(t, model, config()).Evaluate(t.Context(), tasks, k, sevens)
	require.NoError(t, err)
	require.Equal(t, e.Scores, again.Scores)
}

func TestEvaluationLeavesOutWhatIsUnscored(t *testing.T) {
	model := newModel(t, ops.Device{})
	some := rl.NewReward("some", func(s rl.Sample) float64 { return []float64{1, math.NaN(), 0.5}[s.Task.ID-100] })
	e, err := rl.Evaluate(t.Context(), model, config(), someTasks(3), 2, some)
	require.NoError(t, err)
	requireEstimate(t, []float64{1, 0.5}, e.Mean)
	requireEstimate(t, []float64{1, 0}, e.Pass[1])

	require.ErrorContains(t, second(rl.Evaluate(t.Context(), model, config(), nil, 1, some)), "no tasks")
	require.ErrorContains(t, second(rl.Evaluate(t.Context(), model, config(), someTasks(1), 0, some)), "k is 0")
}
