package grpo_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
)

// gradientOf returns the loss's derivative by each of the log-probabilities [sequences, ·].
func gradientOf(t *testing.T, cfg grpo.Config, logProbs []float64, sequences int,
	batch func(*testenv.Graph) grpo.Batch) []float64 {
	g := testenv.Env{Dtype: gorgonia.Float64}.Graph(t)
	node := g.Floats("logProbs", logProbs, sequences, len(logProbs)/sequences)
	result, err := grpo.LossFromLogProbs(node, batch(g), cfg)
	require.NoError(t, err)
	g.Grad(result.Loss, node)
	g.Run()
	return g.Values(node.Deriv())
}

func TestEveryPromptCountsAlikeInThePromptMean(t *testing.T) {
	cfg := grpo.Default()
	cfg.Aggregation = grpo.PromptMean
	// The first prompt has completions of 2 and 1 tokens, and the second has one of 1.
	got := gradientOf(t, cfg, make([]float64, 6), 3, func(g *testenv.Graph) grpo.Batch {
		return grpo.Batch{
			Mask:         g.Floats("mask", []float64{1, 1, 1, 0, 1, 0}, 3, 2),
			Advantages:   g.Floats("advantages", []float64{1, -2, 3}),
			PromptTokens: g.Floats("tokens", []float64{3, 3, 1}),
		}
	})
	testenv.Near(t, "gradient", []float64{-1.0 / 6, -1.0 / 6, 2.0 / 6, 0, -3.0 / 2, 0}, got, 1e-15)
}

// The expected gradient by the logits of a policy over three tokens is that of the true KL.
func TestK1PullsTowardsTheReference(t *testing.T) {
	policy, reference := []float64{0.7, 0.2, 0.1}, []float64{0.2, 0.3, 0.5}
	var logPolicy, logReference []float64
	var kl float64
	for i, p := range policy {
		logPolicy = append(logPolicy, math.Log(p))
		logReference = append(logReference, math.Log(reference[i]))
		kl += p * math.Log(p/reference[i])
	}
	for _, cfg := range []grpo.Config{grpo.Default(), cispo.Default().GRPO()} {
		cfg.Beta, cfg.KL = 3, grpo.K1 // which cancels the mean over three tokens
		slopes := gradientOf(t, cfg, logPolicy, 3, func(g *testenv.Graph) grpo.Batch {
			return grpo.Batch{
				Advantages: g.Floats("advantages", make([]float64, 3)), RefLogProbs: g.Floats("ref", logReference, 3, 1),
			}
		})
		for logit, p := range policy {
			expected := p * slopes[logit]
			for drawn, chance := range policy {
				expected -= chance * slopes[drawn] * p
			}
			assert.InDelta(t, p*(logPolicy[logit]-logReference[logit]-kl), expected, 1e-12)
		}
	}
}

type embedsClipped struct{ grpo.Clipped }

func TestOnlyADeclaredObjectiveNeedsAnAdvantage(t *testing.T) {
	for _, cfg := range []grpo.Config{grpo.Default(), grpo.SAPO(), cispo.Default().GRPO()} {
		assert.True(t, cfg.NeedsAdvantage())
		cfg.Beta = 0.1
		assert.False(t, cfg.NeedsAdvantage())
	}
	assert.False(t, grpo.Config{Objective: embedsClipped{}}.NeedsAdvantage())
	assert.True(t, grpo.Config{Objective: grpo.Proportional{Objective: embedsClipped{}}}.NeedsAdvantage())
}
