package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// These check one reference case each, for a whole head and for a shard alike.

// CheckStats checks a case of logprob.json through LinearStats.
func CheckStats(t *testing.T, c *Case) {
	stats, err := ops.LinearStats(c.Head, c.Hidden, c.IDs("targets"), c.Options...)
	require.NoError(t, err)
	cost := c.Weighted(stats.LogProb, "g_logprob")
	if c.Params.AllOutputs {
		cost = c.Must(gorgonia.ReduceAdd(gorgonia.Nodes{
			cost, c.Weighted(stats.Entropy, "g_entropy"), c.Weighted(stats.LogSumExp, "g_logsumexp"),
		}))
	}
	c.Differentiate(cost)
	c.Run()
	c.Want("logprob", stats.LogProb)
	c.Want("entropy", stats.Entropy)
	c.Want("logsumexp", stats.LogSumExp)
	c.WantGradients()
}

// CheckCandidates checks a case of candidates.json.
func CheckCandidates(_ *testing.T, c *Case) {
	op := ops.CandidateLogits
	if c.Params.LogProbs {
		op = ops.CandidateLogProbs
	}
	out := c.Must(op(c.Head, c.Hidden, c.IDs("ids"), c.Options...))
	c.Differentiate(c.Weighted(out, "g_out"))
	c.Run()
	c.Want("out", out)
	c.WantGradients()
}

// CheckTop checks a case of top.json.
func CheckTop(t *testing.T, c *Case) {
	top, err := ops.TopLogProbs(c.Head, c.Hidden, c.IDs("targets"), c.Params.K, c.Options...)
	require.NoError(t, err)
	c.Run()
	c.Want("logprob", top.LogProb)
	c.Want("rank", top.Rank)
	c.Want("top_ids", top.IDs)
	c.Want("top_logprobs", top.LogProbs)
}

// CheckPolicy checks a case of policy.json through the fused loss.
func CheckPolicy(t *testing.T, c *Case) {
	batch, cfg := c.Policy()
	result, err := grpo.Loss(c.Head, c.Hidden, batch, cfg, c.Options...)
	require.NoError(t, err)
	c.WantPolicy(result)
	tolerance, _ := c.Tolerance()
	Near(t, "entropy", c.Wanted["entropy"].Data, []float64{result.Metrics().Entropy()}, tolerance)
}

// Policy returns the batch and the loss of a case of policy.json.
func (c *Case) Policy() (grpo.Batch, grpo.Config) {
	p := c.Params
	cfg := map[string]grpo.Config{
		"clipped": {Objective: grpo.Clipped{Low: p.ClipLow, High: p.ClipHigh, Dual: p.DualClip}},
		"sapo":    grpo.SAPO(),
		"cispo":   cispo.Config{MaxWeight: p.MaxWeight}.GRPO(),
	}[p.Objective]
	cfg.Aggregation = map[string]grpo.Aggregation{
		"token_mean": grpo.TokenMean, "sequence_mean": grpo.SequenceMean, "constant": grpo.FixedLength,
	}[p.Aggregation]
	cfg.Ratio = map[string]grpo.Ratio{"sequence": grpo.PerSequence}[p.Ratio]
	cfg.KL = map[string]grpo.KL{"k3": grpo.K3, "k3_corrected": grpo.CorrectedK3}[p.KL]
	cfg.MaxLength, cfg.Beta, cfg.EntropyBonus = p.MaxLength, p.Beta, p.EntropyBonus

	batch := grpo.Batch{
		Targets: c.IDs("targets"), Mask: c.Input("mask"),
		Advantages: c.Input("advantages"), RefLogProbs: c.Input("ref_logprobs"),
	}
	if p.TokenAdvantages {
		batch.Advantages = c.Input("token_advantages")
	}
	if !p.OnPolicy {
		batch.OldLogProbs = c.Input("old_logprobs")
	}
	if p.Weights {
		batch.Weights = c.Input("weights")
	}
	if p.Normalizer != 0 {
		batch.Normalizer = gorgonia.NodeFromAny(c.ExprGraph, p.Normalizer, gorgonia.WithName("normalizer"))
	}
	return batch, cfg
}

// WantPolicy runs a loss, and compares its value, its gradients and its metrics but for entropy.
func (c *Case) WantPolicy(result *grpo.Result) {
	c.Differentiate(result.Loss)
	c.Run()
	c.Want("loss", result.Loss)
	c.WantGradients()
	tolerance, _ := c.Tolerance()
	low, high := result.Metrics().ClipShares()
	for name, got := range map[string]float64{"kl": result.Metrics().KL(), "clip_fraction": low + high} {
		if want, ok := c.Wanted[name]; ok {
			Near(c.t, name, want.Data, []float64{got}, tolerance)
		}
	}
}

// CheckCrossEntropy tests a case of cross_entropy.json.
func CheckCrossEntropy(_ *testing.T, c *Case) {
	opts := append(c.Options, ops.WithMask(c.Input("mask")),
		ops.WithLabelSmoothing(c.Params.LabelSmoothing), ops.WithZLoss(c.Params.ZLoss))
	loss := c.Must(ops.CrossEntropy(c.Head, c.Hidden, c.IDs("targets"), opts...))
	c.Differentiate(loss)
	c.Run()
	c.Want("loss", loss)
	c.WantGradients()
}
