package rl_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// changed returns a copy of groups, in which change has seen every sample.
func changed(groups [][]rl.Sample, change func(*rl.Sample)) (copies [][]rl.Sample) {
	for _, group := range groups {
		group = slices.Clone(group)
		for i := range group {
			change(&group[i])
		}
		copies = append(copies, group)
	}
	return copies
}

func TestStepIsAnUpdateOnItsSamples(t *testing.T) {
	cfg, tasks, model := config(), someTasks(6), newModel(t, ops.Device{})
	cfg.Epochs = 2
	require.NoError(t, second(newTrainer(t, model, cfg).Step(t.Context(), tasks, sevens)))
	require.Equal(t, runtest.Weights(t, model), update(t, cfg, sampleGroups(t, cfg, tasks)).weights)
	require.NotEqual(t, runtest.Weights(t, model), runtest.Weights(t, newModel(t, ops.Device{})))
}

func TestMiniBatchesAreUpdatesOnDisjointGroups(t *testing.T) {
	cfg := config()
	g := sampleGroups(t, cfg, someTasks(7))
	want := update(t, cfg, g[:2], g[2:4], g[4:], g[:2], g[2:4], g[4:])
	cfg.Epochs, cfg.MiniBatches = 2, 3
	got := update(t, cfg, g)
	require.Equal(t, want.weights, got.weights)
	require.Positive(t, got.metrics[0]["clipped"])
	require.InDelta(t, got.metrics[0]["clipped"], got.metrics[0]["clipped_low"]+got.metrics[0]["clipped_high"], 1e-15)
}

// counted is an objective that counts its tokens. With a penalty, it needs those without an advantage too.
type counted struct {
	tokens  *int
	penalty float64
}

func (c counted) Term(t grpo.Token) grpo.Term {
	*c.tokens++
	term := grpo.Default().Objective.Term(t)
	term.Loss += c.penalty * t.Ratio
	term.DLogRatio += c.penalty * t.Ratio
	return term
}

func TestSequencesWithoutAnAdvantageAreSkippedButCount(t *testing.T) {
	cfg := config()
	groups := sampleGroups(t, cfg, someTasks(40))
	idle := 0
	for _, group := range groups {
		if !slices.ContainsFunc(group, func(s rl.Sample) bool { return s.Reward != group[0].Reward }) {
			for _, s := range group {
				idle += len(s.Tokens)
			}
		}
	}
	require.Greater(t, idle, 100)
	for _, cfg.Loss.Aggregation = range []grpo.Aggregation{grpo.TokenMean, grpo.SequenceMean} {
		var few, all int
		cfg.Loss.Objective = grpo.Proportional{Objective: counted{&few, 0}}
		skipping := update(t, cfg, groups)
		cfg.Loss.Objective = counted{&all, 1e-30}
		whole := update(t, cfg, groups)
		require.Equal(t, idle, all-few)
		testenv.Near(t, "weights", whole.weights, skipping.weights, weightTolerance)
		require.InDelta(t, whole.metrics[0]["entropy"], skipping.metrics[0]["entropy"], 0.01)
	}
}

func TestMissingLogProbsAreComputed(t *testing.T) {
	cfg := config()
	cfg.Epochs, cfg.Loss.Beta = 3, 0.1
	groups := sampleGroups(t, cfg, someTasks(6))
	update(t, cfg, groups).require(t, update(t, cfg, changed(groups, func(s *rl.Sample) { s.LogProbs = nil })))
}

func TestCorrectionWeighsSamplesOfAnotherEngine(t *testing.T) {
	cfg := config()
	groups := sampleGroups(t, cfg, someTasks(6))
	plain := update(t, cfg, groups).metrics[0]
	cfg.Correction = &grpo.SamplerCorrection{Cap: 2}
	for ratio, weight := range map[float64]float64{0.5: 0.5, 3: 2} {
		got := update(t, cfg, changed(groups, func(s *rl.Sample) {
			s.LogProbs = slices.Clone(s.LogProbs)
			for i := range s.LogProbs {
				s.LogProbs[i] -= math.Log(ratio)
			}
		})).metrics[0]
		require.InEpsilon(t, weight*plain["gradient_norm"], got["gradient_norm"], 1e-5)
		require.Zero(t, got["clipped"])
	}
	trainer := newTrainer(t, newModel(t, ops.Device{}), cfg)
	require.ErrorContains(t, second(trainer.Update(changed(groups, func(s *rl.Sample) { s.LogProbs = nil }))),
		"Correction needs the sampler's LogProbs")
}

func TestCutOffCompletions(t *testing.T) {
	cfg := config()
	groups := sampleGroups(t, cfg, someTasks(8))
	kept := update(t, cfg, groups)
	require.InDelta(t, 0.5, kept.metrics[0]["truncated"], 0.3)

	masking := cfg
	masking.MaskTruncated = true
	emptied := changed(groups, func(s *rl.Sample) {
		if s.Truncated {
			s.Tokens, s.LogProbs = nil, nil
		}
	})
	require.Equal(t, update(t, cfg, emptied).weights, update(t, masking, groups).weights)
	require.NotEqual(t, kept.weights, update(t, masking, groups).weights)

	penalising := cfg
	penalising.LengthPenalty = 4
	penalised := changed(groups, func(s *rl.Sample) {
		s.Reward -= []float64{3: 0.25, 4: 0.5, 5: 0.75, 6: 1}[len(s.Tokens)]
	})
	want, got := update(t, cfg, penalised), update(t, penalising, groups)
	require.Equal(t, want.weights, got.weights)
	require.InDelta(t, want.metrics[0]["reward"], got.metrics[0]["reward"]-got.metrics[0]["length_penalty"], 1e-12)
}

func TestGroupsMayDifferInSize(t *testing.T) {
	cfg := config()
	cfg.Scaling = grpo.LeaveOneOut
	groups := sampleGroups(t, cfg, someTasks(8))
	var ragged [][]rl.Sample
	for i, group := range groups {
		n := 1 + i%4
		ragged = append(ragged, slices.Clone(group[:n]))
		for j := n; j < len(group); j++ {
			group[j] = rl.Sample{Task: group[j].Task, Reward: math.NaN()}
		}
	}
	require.Equal(t, update(t, cfg, groups).weights, update(t, cfg, ragged).weights)
}

func TestTheReferenceOfAnAdapterIsItsBase(t *testing.T) {
	train := func(reference *nn.Model) (o outcome) {
		cfg, model := config(), newModel(t, ops.Device{})
		cfg.Loss.Beta, cfg.Reference, cfg.Optimizer.Eps = 0.1, reference, 1e-4
		base := runtest.Weights(t, model)
		require.NoError(t, model.AddLoRA(nn.LoRA{Rank: 2}))
		trainer := newTrainer(t, model, cfg)
		for range 3 {
			metrics, err := trainer.Step(t.Context(), someTasks(6), sevens)
			require.NoError(t, err)
			o.metrics = append(o.metrics, metrics)
		}
		o.weights = runtest.Weights(t, model)
		require.Equal(t, base, o.weights[:len(base)])
		return o
	}
	got := train(nil)
	train(newModel(t, ops.Device{})).require(t, got)
	require.InDelta(t, 0, got.metrics[0]["kl"], 1e-12)
	require.Greater(t, got.metrics[2]["kl"], 1e-4)
}

func TestBadSamplesChangeNoWeight(t *testing.T) {
	cfg, model := config(), newModel(t, ops.Device{})
	cfg.MiniBatches = 2
	groups, before, trainer := sampleGroups(t, cfg, someTasks(4)), runtest.Weights(t, model), newTrainer(t, model, cfg)
	for want, s := range map[string]rl.Sample{
		"the prompt has 0 tokens":                    {},
		"the prompt has the id 8, outside":           {Task: rl.Task{Prompt: []int{8}}},
		"the completion has the id -1":               {Task: rl.Task{Prompt: []int{1}}, Tokens: []int{-1}},
		"a prompt of 1 tokens and a completion of 1": {Task: rl.Task{Prompt: []int{1}}, Tokens: make([]int, 17)},
		"the Mask has 2 entries for 1 tokens": {Task: rl.Task{Prompt: []int{1}}, Tokens: []int{1},
			Mask: make([]bool, 2)},
		"LogProbs has 2 entries for 1 tokens": {Task: rl.Task{Prompt: []int{1}}, Tokens: []int{1},
			LogProbs: make([]float64, 2)},
		"token 0 has the log-probability NaN": {Task: rl.Task{Prompt: []int{1}}, Tokens: []int{1},
			LogProbs: []float64{math.NaN()}},
		"the reward is +Inf": {Task: rl.Task{Prompt: []int{1}}, Reward: math.Inf(1)},
	} {
		groups[3][2] = s
		require.ErrorContains(t, second(trainer.Update(groups)), "group 3, sample 2: "+want)
	}
	require.ErrorContains(t, second(trainer.Update([][]rl.Sample{groups[0], {}})), "group 1 is empty")
	require.ErrorContains(t, second(trainer.Update(groups[:1])), "1 prompts cannot fill 2 mini-batches")
	require.ErrorContains(t, second(trainer.Update(nil)), "0 prompts")
	require.Equal(t, before, runtest.Weights(t, model))
}
