package rl_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// recipes use every setting whose result could depend on how a step is divided.
var recipes = map[string]func(*rl.Config){
	"default": func(*rl.Config) {},
	"dapo": func(c *rl.Config) {
		c.Loss, c.Refills, c.LengthPenalty, c.MaskTruncated, c.MiniBatches = grpo.DAPO(), 2, 3, true, 3
	},
	"gspo": func(c *rl.Config) {
		c.Loss, c.Epochs, c.Scaling, c.ShuffleRewards = grpo.GSPO(), 2, grpo.BatchDeviation, true
	},
	"a lag with refills and a tool": func(c *rl.Config) { c.Lag, c.Refills, c.Environment = 2, 1, echo },
	"cispo with a tool": func(c *rl.Config) {
		c.Loss = cispo.Config{MaxWeight: 5, Aggregation: grpo.FixedLength, MaxLength: 6, Beta: 0.1, EntropyBonus: 0.01}.GRPO()
		c.Environment, c.MiniBatches, c.Epochs = echo, 2, 2
	},
}

func experiment() rl.Experiment {
	tasks := someTasks(40)
	return rl.Experiment{
		Tasks: tasks[:30], HeldOut: tasks[30:], Rewards: []rl.Reward{sevens}, Prompts: 5, EvalEvery: 2, EvalSamples: 3,
	}
}

// runOf trains a new model. It is safe on any goroutine.
func runOf(ctx context.Context, t *testing.T, cfg rl.Config, e rl.Experiment, s rl.Schedule) (o outcome, err error) {
	model, onStep := newModel(t, ops.Device{}), s.OnStep
	s.OnStep = func(m rl.Metrics) error {
		if o.metrics = append(o.metrics, m); onStep == nil {
			return nil
		}
		return onStep(m)
	}
	_, _, err = newTrainer(t, model, cfg).Run(ctx, e, s)
	o.weights = runtest.Weights(t, model)
	return o, err
}

func TestAStepIsTheSameForAnyTokenBudgetAndNumberOfRanks(t *testing.T) {
	for name, recipe := range recipes {
		t.Run(name, func(t *testing.T) {
			cfg, s := config(), rl.Schedule{Steps: 2}
			recipe(&cfg)
			want, err := runOf(t.Context(), t, cfg, experiment(), s)
			require.NoError(t, err)
			require.NotEqual(t, runtest.Weights(t, newModel(t, ops.Device{})), want.weights)
			for _, cfg.TokenBudget = range []int{1, 9, 40} {
				got, err := runOf(t.Context(), t, cfg, experiment(), s)
				require.NoError(t, err)
				want.require(t, got)
			}
			for _, size := range []int{2, 3, 7} { // the last are more than the prompts
				got := make([]outcome, size)
				disttest.OnGoroutines(size, func(g dist.Group) {
					cfg, err := cfg, error(nil)
					cfg.Ranks = g
					got[g.Rank()], err = runOf(t.Context(), t, cfg, experiment(), s)
					assert.NoError(t, err)
				})
				want.require(t, got[0])
				require.Equal(t, got[0].weights, got[size-1].weights)
			}
		})
	}
}

func TestUpdateLearnsFromTheGroupsOfAllRanks(t *testing.T) {
	groups := sampleGroups(t, config(), someTasks(7))
	got := make([]outcome, 3)
	disttest.OnGoroutines(3, func(g dist.Group) {
		cfg := config()
		cfg.Ranks = g
		got[g.Rank()] = update(t, cfg, [][][]rl.Sample{groups[:5], nil, groups[5:]}[g.Rank()])
	})
	update(t, config(), groups).require(t, got[1])
}

func TestRanksFailStopAndResumeTogether(t *testing.T) {
	dir := t.TempDir()
	disttest.OnGoroutines(2, func(g dist.Group) {
		cfg, e := config(), experiment()
		cfg.Ranks = g
		unbroken, err := runOf(t.Context(), t, cfg, e, rl.Schedule{Steps: 3})
		assert.NoError(t, err)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err = runOf(ctx, t, cfg, e, rl.Schedule{Steps: 3, Dir: dir, OnStep: func(rl.Metrics) error {
			if g.Rank() == 1 {
				cancel()
			}
			return nil
		}})
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorContains(t, err, "after step 2, which is saved")

		elsewhere := []string{dir, filepath.Join(dir, "nowhere")}[g.Rank()]
		assert.ErrorContains(t, second(runOf(t.Context(), t, cfg, e, rl.Schedule{Steps: 3, Dir: elsewhere, Resume: true})),
			"at the steps [2 0]")
		resumed, err := runOf(t.Context(), t, cfg, e, rl.Schedule{Steps: 3, Dir: dir, Resume: true})
		assert.NoError(t, err)
		assert.Equal(t, unbroken.weights, resumed.weights)

		if g.Rank() == 1 {
			e.Rewards[0].Score = func(context.Context, []rl.Sample) ([]float64, error) { return nil, errors.New("no verifier") }
		}
		assert.ErrorContains(t, second(runOf(t.Context(), t, cfg, e, rl.Schedule{Steps: 3})), `reward "sevens": no verifier`,
			fmt.Sprint("rank ", g.Rank()))
	})
}
