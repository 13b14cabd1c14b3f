package rl_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

func TestRolloutAndUpdateAreAStep(t *testing.T) {
	stepped, updated := newModel(t, ops.Device{}), newModel(t, ops.Device{})
	whole, halves := newTrainer(t, stepped, config()), newTrainer(t, updated, config())
	for range 2 {
		require.NoError(t, second(whole.Step(t.Context(), someTasks(6), sevens)))
		groups, err := halves.Rollout(t.Context(), someTasks(6), sevens)
		require.NoError(t, err)
		require.NoError(t, second(halves.Update(groups)))
	}
	require.Equal(t, runtest.Weights(t, stepped), runtest.Weights(t, updated))
}

func TestOwnAdvantagesReplaceThoseOfTheGroup(t *testing.T) {
	cfg := config()
	cfg.Scaling = grpo.Unscaled
	groups := sampleGroups(t, cfg, someTasks(8))
	want := update(t, cfg, groups)
	for name, count := range map[string]func(rl.Sample) int{
		"by sample": func(rl.Sample) int { return 1 },
		"by token":  func(s rl.Sample) int { return len(s.Tokens) },
	} {
		var alone [][]rl.Sample
		for _, group := range groups {
			var mean float64
			for _, s := range group {
				mean += s.Reward / float64(len(group))
			}
			for _, s := range group {
				s.Advantages = slices.Repeat([]float64{s.Reward - mean}, count(s))
				alone = append(alone, []rl.Sample{s})
			}
		}
		require.Equal(t, want.weights, update(t, cfg, alone).weights, name)
	}
}

func TestATokenWithoutAnAdvantageHasNoGradient(t *testing.T) {
	cfg := config()
	cfg.Loss = grpo.DrGRPO(6) // whose divisor does not count tokens
	groups := sampleGroups(t, cfg, someTasks(4))
	first := changed(groups, func(s *rl.Sample) {
		s.Advantages = make([]float64, len(s.Tokens))
		s.Advantages[0] = 1
	})
	shortened := changed(groups, func(s *rl.Sample) {
		s.Tokens, s.LogProbs, s.Advantages = s.Tokens[:1], s.LogProbs[:1], []float64{1}
	})
	testenv.Near(t, "weights", update(t, cfg, shortened).weights, update(t, cfg, first).weights, weightTolerance)
}

func TestBadAdvantagesAreRefusedByName(t *testing.T) {
	giving := func(advantages ...float64) func(*rl.Sample) error {
		return func(s *rl.Sample) error {
			s.Advantages = advantages
			return nil
		}
	}
	for want, set := range map[string]func(*rl.Sample) error{
		"group 0, sample 0: its Advantages has 9 entries, want 1, or one for each": giving(make([]float64, 9)...),
		"group 0, sample 0: entry 0 of its Advantages is NaN":                      giving(math.NaN()),

		"no critic": func(*rl.Sample) error { return errors.New("no critic") },
		"panic":     func(s *rl.Sample) error { return []error{}[len(s.Tokens)] },
	} {
		cfg, model := config(), newModel(t, ops.Device{})
		cfg.Advantages = func(groups [][]rl.Sample) error { return set(&groups[0][0]) }
		err := second(newTrainer(t, model, cfg).Step(t.Context(), someTasks(2), sevens))
		require.ErrorContains(t, err, "Config.Advantages: "+want)
		require.Equal(t, runtest.Weights(t, newModel(t, ops.Device{})), runtest.Weights(t, model))
	}
}

func TestGroupsOfOneAreRefusedWithoutAdvantages(t *testing.T) {
	samples := slices.Concat(sampleGroups(t, config(), someTasks(2))...)
	trainer := newTrainer(t, newModel(t, ops.Device{}), config())
	require.ErrorContains(t, second(trainer.Update(slices.Collect(slices.Chunk(samples, 1)))),
		"every group has one sample")
}

// rarePenalty is GRPO with a penalty in a range of log-probabilities that no probe would guess.
type rarePenalty struct{ grpo.Clipped }

func (p rarePenalty) Term(t grpo.Token) grpo.Term {
	term := p.Clipped.Term(t)
	if t.LogProb < -1 && t.LogProb > -5 {
		term.Loss -= t.LogProb
		term.DLogProb--
	}
	return term
}

func TestAnOwnObjectiveSeesSequencesWithoutAnAdvantage(t *testing.T) {
	cfg := config()
	cfg.Loss.Objective = rarePenalty{grpo.Clipped{Low: 0.2, High: 0.2}}
	metrics, err := newTrainer(t, newModel(t, ops.Device{}), cfg).Step(t.Context(), someTasks(2), constant("flat", 1))
	require.NoError(t, err)
	require.Positive(t, metrics["gradient_norm"])
}

func TestEveryPromptCountsAlikeInTheMeanByPrompt(t *testing.T) {
	cfg := config()
	groups := changed(sampleGroups(t, cfg, someTasks(5)), func(s *rl.Sample) { s.Advantages = []float64{s.Reward - 0.3} })
	tokensOf := func(groups ...[]rl.Sample) (tokens float64) {
		for _, s := range slices.Concat(groups...) {
			tokens += float64(len(s.Tokens))
		}
		return tokens
	}
	var weighted [][]rl.Sample
	for _, group := range groups {
		factor := tokensOf(groups...) / tokensOf(group) / float64(len(groups))
		weighted = append(weighted, changed([][]rl.Sample{group}, func(s *rl.Sample) {
			s.Advantages = []float64{s.Advantages[0] * factor}
		})...)
	}
	want := update(t, cfg, weighted)
	cfg.Loss.Aggregation, cfg.TokenBudget = grpo.PromptMean, 9 // which cuts groups apart
	want.require(t, update(t, cfg, groups))
}

func TestOwnAdvantagesSeeTheLengthPenalty(t *testing.T) {
	cfg := config()
	cfg.LengthPenalty = 4
	var seen []float64
	cfg.Advantages = func(groups [][]rl.Sample) error {
		for _, s := range groups[0] {
			seen = append(seen, s.Reward)
		}
		return nil
	}
	task := rl.Task{Prompt: []int{1}}
	groups := [][]rl.Sample{{
		{Task: task, Tokens: []int{2}, Reward: 1},
		{Task: task, Tokens: []int{2, 3, 4, 5}, Reward: 1},
	}}
	got := update(t, cfg, groups)
	require.Equal(t, []float64{1, 0.5}, seen)
	require.Equal(t, 1.0, groups[0][1].Reward)
	cfg.Advantages = nil
	require.Equal(t, update(t, cfg, groups).weights, got.weights)
}
