package rl_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

func TestTheReferenceOfATrainedAdapterIsThePolicyAsGiven(t *testing.T) {
	cfg, model := config(), newModel(t, ops.Device{})
	cfg.Optimizer.Eps = 1e-8
	require.NoError(t, model.AddLoRA(nn.LoRA{Rank: 2}))
	require.NoError(t, second(newTrainer(t, model, cfg).Step(t.Context(), someTasks(6), sevens)))

	cfg.Loss.Beta = 0.1
	metrics, err := newTrainer(t, model, cfg).Step(t.Context(), someTasks(6), sevens)
	require.NoError(t, err)
	require.InDelta(t, 0, metrics["kl"], 1e-12)
}

func TestAReferenceThatFollowsThePolicyResumesExactly(t *testing.T) {
	for weights, rank := range map[string]int{"model.safetensors": 0, "adapter_model.safetensors": 2} {
		policy := func() *nn.Model {
			model := newModel(t, ops.Device{})
			if rank > 0 {
				require.NoError(t, model.AddLoRA(nn.LoRA{Rank: rank}))
			}
			return model
		}
		cfg := config()
		cfg.Loss.Beta, cfg.Loss.EntropyBonus, cfg.ReferenceEvery, cfg.Optimizer.Eps = 0.1, 0.1, 3, 1e-8
		unbroken := rl.Schedule{Steps: 8, Dir: t.TempDir()}
		_, _, err := newTrainer(t, policy(), cfg).Run(t.Context(), experiment(), unbroken)
		require.NoError(t, err)
		history, err := rl.ReadMetrics(unbroken.Dir + "/metrics.jsonl")
		require.NoError(t, err)
		for i, m := range history {
			require.Equal(t, i%3 == 0, m["kl"] < 1e-12, "step %d has a KL of %v", i+1, m["kl"])
		}

		broken := rl.Schedule{Steps: 8, Dir: t.TempDir(), Resume: true}
		stopAfter(t, 2, policy(), cfg, broken)
		stopAfter(t, 5, policy(), cfg, broken)
		_, _, err = newTrainer(t, policy(), cfg).Run(t.Context(), experiment(), broken)
		require.NoError(t, err)
		requireSameFolders(t, unbroken.Dir, broken.Dir, weights)
	}
}

func TestResumingFromTheRunsOwnAdapterDoesNotMoveItsReference(t *testing.T) {
	cfg, model := config(), newModel(t, ops.Device{})
	cfg.Loss.Beta = 0.1
	cfg.Loss.EntropyBonus = 0.1
	cfg.ReferenceEvery = 3
	require.NoError(t, model.AddLoRA(nn.LoRA{Rank: 2}))
	trainer, s := newTrainer(t, model, cfg), rl.Schedule{Dir: t.TempDir(), Resume: true}
	for _, s.Steps = range []int{4, 5} { // the trainer that has the reference may go on
		_, _, err := trainer.Run(t.Context(), experiment(), s)
		require.NoError(t, err)
	}
	s.Steps++
	_, _, err := newTrainer(t, model, cfg).Run(t.Context(), experiment(), s)
	require.ErrorContains(t, err, "the digest of the reference was")
}
