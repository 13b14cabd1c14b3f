package rl

import "github.com/logitless/logitless/grpo"

// describeSamples gives the metrics that are known before any update. A reward that has scored nothing has none.
func describeSamples(groups [][]Sample, rewards []Reward) Metrics {
	m := Metrics{
		"no_signal": shareWithoutSignal(groups),
		"tokens":    countTokens(groups),
		"unscored":  unscoredShare(groups, total),
		"truncated": meanOver(groups, func(s Sample) float64 { return oneIf(s.Truncated) }).mean,
		"length":    meanOver(groups, func(s Sample) float64 { return float64(s.length()) }).mean,
	}
	add := func(suffix string, score func(Sample) float64) {
		if scores := meanOver(groups, score); scores.count > 0 {
			m["reward"+suffix] = scores.mean
			m["reward_std"+suffix] = scores.deviation()
		}
	}
	add("", total)
	for _, c := range columnsOf(rewards, groups) {
		add("/"+c.name, c.of)
	}
	return m
}

func shareWithoutSignal(groups [][]Sample) float64 {
	var without statistic
	for _, group := range groups {
		without.add(oneIf(!teaches(group)))
	}
	return without.mean
}

// describeUpdates gives means over the updates of a step, but for the norm of the last.
func (t *Trainer) describeUpdates(p plan, seen grpo.Metrics, norm float64) Metrics {
	epochs := float64(t.cfg.Epochs)
	tokens := float64(max(p.tokens, 1)) * epochs
	m := Metrics{
		"loss": seen.Loss / (epochs * float64(t.cfg.MiniBatches)), "gradient_norm": norm, "drift": seen.Drift(),
		"clipped_low": float64(seen.ClippedLow) / tokens, "clipped_high": float64(seen.ClippedHigh) / tokens,
		"clipped": float64(seen.ClippedLow+seen.ClippedHigh) / tokens,
	}
	// Skipped sequences are those of which the model is surest, so leaving them out would
	// overstate the entropy. For them, −log p of the sampled token stands in, whose mean it is.
	entropy, count := seen.SumEntropy, float64(seen.Tokens)
	for _, s := range p.skipped {
		for at, logProb := range s.OldLogProbs {
			if s.Mask == nil || s.Mask[at] {
				entropy -= epochs * logProb
				count += epochs
			}
		}
	}
	m["entropy"] = entropy / max(count, 1)
	if t.cfg.Loss.Beta > 0 {
		m["kl"] = seen.KL()
	}
	if t.cfg.LengthPenalty > 0 {
		m["length_penalty"] = p.penalty
	}
	return m
}

func countTokens(groups [][]Sample) float64 {
	return meanOver(groups, func(s Sample) float64 { return float64(s.length()) }).sum
}
