package rl_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// choices are tasks with lists of two to four candidates, of which 7 is always one.
func choices(n int) []rl.Task {
	tasks := someTasks(n)
	for i := range tasks {
		tasks[i].Candidates = []int{1 + i%2, 7, 4, 5}[:2+i%3]
	}
	return tasks
}

func TestTheFirstUpdateWithCandidatesIsOnPolicy(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		cfg := config()
		cfg.Loss.Objective = grpo.Clipped{} // which clips any ratio but 1
		trainer := newTrainer(t, newModel(t, env.Device), cfg)
		for _, tasks := range [][]rl.Task{choices(8), slices.Concat(someTasks(4), choices(5))} {
			metrics, err := trainer.Step(t.Context(), tasks, sevens)
			require.NoError(t, err)
			require.Positive(t, metrics["gradient_norm"])
			require.Zero(t, metrics["drift"])
			require.Zero(t, metrics["clipped"])
		}
	})
}

// lastHidden returns the hidden state after a prompt.
func lastHidden(t *testing.T, model *nn.Model, prompt []int) []float64 {
	g := gorgonia.NewGraph()
	ids := tensor.New(tensor.WithShape(1, len(prompt)), tensor.WithBacking(prompt))
	hidden, err := model.Hidden(gorgonia.NodeFromAny(g, ids, gorgonia.WithName("ids")))
	require.NoError(t, err)
	require.NoError(t, ops.Run(gorgonia.NewTapeMachine(g)))
	values, err := ops.Values[float64](hidden)
	require.NoError(t, err)
	return values[len(values)-architecture.Hidden:]
}

func TestCandidatesMatchASoftmaxOverTheirRows(t *testing.T) {
	const head = "lm_head.weight"
	cfg, model, width := config(), newModel(t, ops.Device{}), architecture.Hidden
	require.NoError(t, model.Freeze(slices.DeleteFunc(model.Names(), func(name string) bool { return name == head })...))
	var got []float64
	cfg.Optimizer.Reduce = func(gradients tensor.Tensor) error {
		for _, x := range gradients.Data().([]float32) {
			got = append(got, float64(x))
		}
		return nil
	}
	trainer := newTrainer(t, model, cfg)
	groups, err := trainer.Rollout(t.Context(), choices(6), sevens)
	require.NoError(t, err)
	const oldShift = 0.1
	groups = changed(groups, func(s *rl.Sample) {
		s.Advantages = []float64{s.Reward - 0.3}
		s.LogProbs = []float64{s.LogProbs[0] - oldShift}
	})
	weight, err := model.Weight(head)
	require.NoError(t, err)

	samples, want, loss := slices.Concat(groups...), make([]float64, vocab*width), 0.0
	for _, s := range samples {
		require.Len(t, s.Tokens, 1)
		hidden, odds, sum := lastHidden(t, model, s.Task.Prompt), map[int]float64{}, 0.0
		for _, id := range s.Task.Candidates {
			var logit float64
			for i, x := range hidden {
				logit += x * float64(weight.Float32s()[id*width+i])
			}
			odds[id] = math.Exp(logit / cfg.Sampling.Temperature)
			sum += odds[id]
		}
		require.InDelta(t, math.Log(odds[s.Tokens[0]]/sum), s.LogProbs[0]+oldShift, 2e-5)
		term := -s.Advantages[0] * math.Exp(oldShift) / float64(len(samples))
		loss += term
		for id, own := range odds {
			for i, x := range hidden {
				want[id*width+i] -= term * own / sum * x / cfg.Sampling.Temperature
				want[s.Tokens[0]*width+i] += term * own / sum * x / cfg.Sampling.Temperature
			}
		}
	}
	metrics, err := trainer.Update(groups)
	require.NoError(t, err)
	require.InDelta(t, loss, metrics["loss"], 2e-6)
	testenv.Near(t, "the head's gradient", want, got, 1e-4*testenv.Largest(want))
}

func TestBadCandidatesAreRefused(t *testing.T) {
	trainer := newTrainer(t, newModel(t, ops.Device{}), config())
	for want, candidates := range map[string][]int{
		"is repeated among its Candidates": {1, 1}, "its Candidates has the id 8": {1, 8},
	} {
		task := rl.Task{Prompt: []int{1}, Candidates: candidates}
		require.ErrorContains(t, second(trainer.Step(t.Context(), []rl.Task{task}, sevens)), want)
	}
	stray := rl.Sample{Task: choices(1)[0], Tokens: []int{3}}
	require.ErrorContains(t, second(trainer.Update([][]rl.Sample{{stray, stray}})), "not among the task's Candidates")
}
