package rl_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

func TestTheFirstUpdateIsOnPolicy(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		cfg := config()
		cfg.Sampling.TopK, cfg.Sampling.TopP, cfg.Environment = 6, 0.9, echo
		cfg.Loss.Objective = grpo.Clipped{} // which clips any ratio but 1
		trainer := newTrainer(t, newModel(t, env.Device), cfg)
		for range 2 {
			metrics, err := trainer.Step(t.Context(), someTasks(8), sevens)
			require.NoError(t, err)
			require.Positive(t, metrics["gradient_norm"])
			require.Zero(t, metrics["drift"])
			require.Zero(t, metrics["clipped"])
		}
	})
}

func TestRewardsAreWeightedAndLoggedApart(t *testing.T) {
	// The second task is scored by one reward, and the third by none that has a weight.
	nan := math.NaN()
	metrics, err := newTrainer(t, newModel(t, ops.Device{}), config()).Step(t.Context(), someTasks(3),
		byTask("a", 2, 1, 3, nan), byTask("b", -1, 4, nan, nan), byTask("logged", 0, 9, 9, 9))
	require.NoError(t, err)
	for key, want := range (rl.Metrics{
		"reward": 2, "reward_std": 4 * math.Sqrt(8.0/7), "reward/a": 2, "reward_std/a": math.Sqrt(8.0 / 7), "reward/b": 4,
		"reward/logged": 9,
		"unscored":      1.0 / 3, "no_signal": 1, "gradient_norm": 0,
	}) {
		require.Contains(t, metrics, key)
		require.InDelta(t, want, metrics[key], 1e-12, key)
	}
	for _, phase := range []string{"sample", "reward", "train", "optimize", "step", "tokens_per_second"} {
		require.Contains(t, metrics, "time/"+phase)
	}
}

func TestAFailedRewardIsNamedAndChangesNoWeight(t *testing.T) {
	cfg, model := config(), newModel(t, ops.Device{})
	cfg.Timeout = time.Second
	trainer, before, never := newTrainer(t, model, cfg), runtest.Weights(t, model), make(chan float64)
	defer close(never)
	answering := func(scores []float64, err error) rl.Reward {
		return rl.Reward{
			Name: "judge", Weight: 1, Score: func(context.Context, []rl.Sample) ([]float64, error) { return scores, err },
		}
	}
	for want, bad := range map[string]rl.Reward{
		"the verifier is down":              answering(nil, errors.New("the verifier is down")),
		"it gave 3 answers for 8 samples":   answering(make([]float64, 3), nil),
		"it gave -Inf for the task with ID": constant("judge", math.Inf(-1)),
		"panic: runtime error: index": rl.NewReward("judge", func(s rl.Sample) float64 {
			return float64(s.Tokens[99])
		}),
		"no answer within 1s": rl.NewReward("judge", func(rl.Sample) float64 { return <-never }),
	} {
		require.ErrorContains(t, second(trainer.Step(t.Context(), someTasks(2), sevens, bad)), `reward "judge": `+want)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, second(trainer.Step(cancelled, someTasks(2), sevens)), context.Canceled)
	require.Equal(t, before, runtest.Weights(t, model))

	require.NoError(t, second(trainer.Step(t.Context(), someTasks(6), sevens)))
	require.Equal(t, update(t, cfg, sampleGroups(t, cfg, someTasks(6))).weights, runtest.Weights(t, model),
		"as if nothing had failed")
}

func TestDynamicSamplingReplacesGroupsWithoutSignal(t *testing.T) {
	cfg, tasks := config(), someTasks(12)
	cfg.Refills = 50
	sampled := sampleGroups(t, cfg, tasks)
	last := make([][]rl.Sample, len(tasks))
	for _, group := range sampled {
		last[group[0].Task.ID-100] = group
	}
	model := newModel(t, ops.Device{})
	metrics, err := newTrainer(t, model, cfg).Step(t.Context(), tasks, sevens)
	require.NoError(t, err)
	want := update(t, cfg, last)
	require.Equal(t, want.weights, runtest.Weights(t, model))
	require.Zero(t, want.metrics[0]["no_signal"])
	require.Positive(t, metrics["refills"])
	require.EqualValues(t, len(sampled)-len(tasks), metrics["refills"])
	require.Equal(t, update(t, cfg, sampled[:len(tasks)]).metrics[0]["reward"], metrics["reward"],
		"that of the first round")

	cfg.Refills = 2
	metrics, err = newTrainer(t, model, cfg).Step(t.Context(), tasks, constant("flat", 1))
	require.NoError(t, err)
	require.EqualValues(t, 2*len(tasks), metrics["refills"])
}

func TestOnlyTrueRewardsTeach(t *testing.T) {
	cfg, tasks := config(), someTasks(16)
	cfg.Sampling.MaxTokens, cfg.Optimizer = 1, nn.DefaultAdamW(1e-3)
	rewards := map[bool]float64{}
	for _, cfg.ShuffleRewards = range []bool{false, true} {
		trainer := newTrainer(t, newModel(t, ops.Device{}), cfg)
		for range 100 {
			require.NoError(t, second(trainer.Step(t.Context(), tasks, sevens)))
		}
		e, err := trainer.Evaluate(t.Context(), tasks, 16, sevens)
		require.NoError(t, err)
		rewards[cfg.ShuffleRewards] = e.Mean.Value
	}
	require.Greater(t, rewards[false], 0.6)
	require.Less(t, rewards[true], 0.25)
}

// echo answers a turn of odd length with that length, twice.
func echo(_ context.Context, episodes []rl.Sample) ([][]int, error) {
	replies := make([][]int, len(episodes))
	for i, e := range episodes {
		if n := len(e.LastTurn()); n%2 == 1 {
			replies[i] = []int{n, n}
		}
	}
	return replies, nil
}

func TestEpisodes(t *testing.T) {
	cfg, endings := config(), map[string]int{}
	cfg.Environment, cfg.MaxTurns, cfg.Sampling.Stop = echo, 3, []int{0, 1, 2}
	cfg.Decode = func(tokens []int) string { return fmt.Sprint(tokens) }
	for _, s := range slices.Concat(sampleGroups(t, cfg, someTasks(100))...) {
		// Play the episode again from its tokens.
		var mask []bool
		ending, turn := "", []int(nil)
		for turns := 1; ending == ""; turns++ {
			rest := s.Tokens[len(mask):]
			n := slices.IndexFunc(rest, func(id int) bool { return id <= 2 }) + 1
			if turn = rest[:n]; n == 0 {
				turn = rest
			}
			switch mask = append(mask, slices.Repeat([]bool{true}, len(turn))...); {
			case n == 0:
				ending = "tokens"
			case n%2 == 0:
				ending = "done"
			case turns == 3:
				ending = "turns"
			case len(s.Task.Prompt)+len(mask)+2 >= contextLength:
				ending = "context"
			default:
				require.Equal(t, []int{n, n}, rest[n:n+2])
				mask = append(mask, false, false)
			}
		}
		endings[ending]++
		require.Len(t, s.Tokens, len(mask))
		require.True(t, slices.Equal(mask, s.Mask) || s.Mask == nil && !slices.Contains(mask, false))
		require.Equal(t, turn, s.LastTurn())
		require.Equal(t, ending != "done", s.Truncated)
		if ending != "tokens" {
			require.Equal(t, fmt.Sprint(s.Tokens[:len(s.Tokens)-1]), s.Text)
		}
	}
	require.Len(t, endings, 4, "%v", endings)
}

func TestAFailedEnvironmentIsNamed(t *testing.T) {
	cfg := config()
	cfg.Environment = func(_ context.Context, episodes []rl.Sample) ([][]int, error) {
		return slices.Repeat([][]int{{99}}, len(episodes)), nil
	}
	err := second(newTrainer(t, newModel(t, ops.Device{}), cfg).Step(t.Context(), someTasks(1), sevens))
	require.ErrorContains(t, err,
		"the environment, in turn 1: for the task with ID 100, its reply has the id 99, outside the vocabulary of 8")
}

func TestBadSettings(t *testing.T) {
	model := newModel(t, ops.Device{})
	other := architecture
	other.Vocab++
	larger, err := nn.Build(other, ops.Device{}, 1)
	require.NoError(t, err)
	for want, spoil := range map[string]func(*rl.Config){
		"start from rl.Default()": func(c *rl.Config) { *c = rl.Config{} },
		"Temperature is 0":        func(c *rl.Config) { c.Sampling.Temperature = 0 },
		"MaxTokens is -1":         func(c *rl.Config) { c.Sampling.MaxTokens = -1 },
		"GroupSize is 1, want 2":  func(c *rl.Config) { c.GroupSize = 1 },
		"needs a GroupSize above 1": func(c *rl.Config) {
			c.GroupSize, c.Refills = 1, 1
			c.Advantages = func([][]rl.Sample) error { return nil }
		},
		"Epochs is 0":                   func(c *rl.Config) { c.Epochs = 0 },
		"TokenBudget is -1":             func(c *rl.Config) { c.TokenBudget = -1 },
		"LengthPenalty is 7, want 0 to": func(c *rl.Config) { c.LengthPenalty = 7 },
		"Beta is -1":                    func(c *rl.Config) { c.Loss.Beta = -1 },
		"Rate is NaN":                   func(c *rl.Config) { c.Optimizer.Rate = math.NaN() },
		"Cap is -1":                     func(c *rl.Config) { c.Correction = &grpo.SamplerCorrection{Cap: -1} },
		"while Loss.Beta is 0":          func(c *rl.Config) { c.Reference = larger },
		"is the policy itself":          func(c *rl.Config) { c.Reference, c.Loss.Beta = model, 1 },
		"a vocabulary of 9":             func(c *rl.Config) { c.Reference, c.Loss.Beta = larger, 1 },
	} {
		cfg := config()
		spoil(&cfg)
		require.ErrorContains(t, second(rl.New(model, cfg)), want)
	}
	require.ErrorContains(t, second(rl.New(nil, config())), "nil")
	require.Error(t, second(rl.New(new(nn.Model), config())))

	trainer, tasks := newTrainer(t, model, config()), someTasks(2)
	for want, rewards := range map[string][]rl.Reward{
		"no reward has a Weight":        {{Name: "forgotten", Score: sevens.Score}},
		"reward 1 has no Name":          {sevens, {}},
		`"a" has no Score`:              {{Name: "a"}},
		`two rewards are named "sevens`: {sevens, sevens},
	} {
		require.ErrorContains(t, second(trainer.Step(t.Context(), tasks, rewards...)), want)
	}
	tasks[1].Prompt = make([]int, contextLength)
	require.ErrorContains(t, second(trainer.Step(t.Context(), tasks, sevens)),
		"task 1 (ID 101): the prompt has 16 tokens, want 1 to 15")
}
