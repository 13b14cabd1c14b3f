package cispo_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
)

// Package grpo's tests run the reference cases and faults of CISPO on every device.

func TestEveryFieldReachesTheLoss(t *testing.T) {
	cfg := cispo.Config{
		MaxWeight: 2, Ratio: grpo.PerSequence, Aggregation: grpo.FixedLength, MaxLength: 7, Beta: 0.1, KL: grpo.K2,
		EntropyBonus: 0.3,
	}.GRPO()
	cfg.Objective = nil
	require.Equal(t, grpo.Config{Ratio: grpo.PerSequence, Aggregation: grpo.FixedLength, MaxLength: 7, Beta: 0.1,
		KL: grpo.K2, EntropyBonus: 0.3}, cfg)
}

func TestClippedTokensKeepTheirGradient(t *testing.T) {
	g := testenv.Env{Dtype: gorgonia.Float64}.Graph(t)
	logProbs := g.Floats("logProbs", []float64{-3, -3, -3, -3})
	batch := grpo.Batch{
		Advantages:  g.Floats("advantages", []float64{1, 1, -1, 1}),
		OldLogProbs: g.Floats("old", []float64{-3 + math.Log(4), -3, -3 - math.Log(4), -3 - math.Log(3)}),
	}
	result, err := cispo.LossFromLogProbs(logProbs, batch, cispo.Config{MinWeight: 0.5, MaxWeight: 2})
	require.NoError(t, err)
	g.Grad(result.Loss, logProbs)
	g.Run()
	g.GradNear([]float64{-0.125, -0.25, 0.5, -0.5}, logProbs)
	low, high := result.Metrics().ClipShares()
	require.Equal(t, []float64{0.25, 0.5}, []float64{low, high})

	_, err = cispo.LossFromLogProbs(logProbs, batch, cispo.Config{MinWeight: 0.2, MaxWeight: 0.28})
	require.ErrorContains(t, err, "the bounds are absolute")
}

func TestMaskBelowDropsOnlyTokensThatWerePushedDown(t *testing.T) {
	g := testenv.Env{Dtype: gorgonia.Float64}.Graph(t)
	logProbs := g.Floats("logProbs", []float64{-3, -3, -3, -3})
	batch := grpo.Batch{
		Advantages:  g.Floats("advantages", []float64{-1, 1, -1, -1}),
		OldLogProbs: g.Floats("old", []float64{-3 + math.Ln2, -3 + math.Ln2, -3, -3 - math.Ln2}),
	}
	cfg := cispo.Config{MaxWeight: 5, MaskBelow: 0.8}
	require.NoError(t, grpo.CheckObjective(cfg.GRPO().Objective))
	result, err := cispo.LossFromLogProbs(logProbs, batch, cfg)
	require.NoError(t, err)
	g.Grad(result.Loss, logProbs)
	g.Run()
	g.GradNear([]float64{0, -0.125, 0.25, 0.5}, logProbs)
	require.Equal(t, 1, result.Metrics().ClippedLow)

	_, err = cispo.LossFromLogProbs(logProbs, batch, cispo.Config{MaxWeight: 5, MaskBelow: 1.2})
	require.ErrorContains(t, err, "MaskBelow is 1.2")
}
