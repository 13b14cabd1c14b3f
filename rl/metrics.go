package rl

import (
	"math"
	"time"

	"github.com/logitless/logitless/grpo"
)

// Metrics describes a step. docs/rl.md explains every key; the main ones are "reward",
// "length", "truncated", "no_signal", "loss", "entropy", "kl", "clipped" and
// "gradient_norm". Keys that start with "time/" differ from run to run, and no others do.
type Metrics map[string]float64

const timePrefix = "time/"

// stopwatch adds up the seconds of each phase, under the key of its metric.
type stopwatch map[string]float64

func (s stopwatch) add(phase string, start time.Time) {
	s[timePrefix+phase] += time.Since(start).Seconds()
}

func (m Metrics) addSpeed(start time.Time) {
	seconds := max(time.Since(start), time.Nanosecond).Seconds()
	m[timePrefix+"step"] = seconds
	if tokens, ok := m["tokens"]; ok {
		m[timePrefix+"tokens_per_second"] = tokens / seconds
	}
}

// describeSamples gives the metrics that are known before any update.
func describeSamples(groups [][]Sample, rewards []Reward) Metrics {
	var withoutSignal statistic
	for _, group := range groups {
		withoutSignal.add(oneIf(!hasSignal(group)))
	}
	total := meanOver(groups, func(s Sample) float64 { return s.Reward })
	m := Metrics{
		"reward": total.mean, "reward_std": total.deviation(), "no_signal": withoutSignal.mean, "tokens": countTokens(groups),
		"unscored":  meanOver(groups, func(s Sample) float64 { return oneIf(math.IsNaN(s.Reward)) }).mean,
		"truncated": meanOver(groups, func(s Sample) float64 { return oneIf(s.Truncated) }).mean,
		"length":    meanOver(groups, func(s Sample) float64 { return float64(s.length()) }).mean,
	}
	for i, r := range rewards {
		if own := meanOver(groups, func(s Sample) float64 { return s.Rewards[i] }); own.count > 0 {
			m["reward/"+r.Name], m["reward_std/"+r.Name] = own.mean, own.deviation()
		}
	}
	return m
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
				entropy, count = entropy-epochs*logProb, count+epochs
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

// statistic summarises the numbers that it is given, but for NaN.
type statistic struct {
	count, sum, mean float64
	squares          float64 // of the distances from the mean, by Welford's rule
}

func (s *statistic) add(x float64) {
	if math.IsNaN(x) {
		return
	}
	before := s.mean
	s.count, s.sum = s.count+1, s.sum+x
	s.mean = s.sum / s.count
	s.squares += (x - before) * (x - s.mean)
}

func (s statistic) deviation() float64 { return math.Sqrt(max(s.squares, 0) / max(s.count-1, 1)) }

func meanOver(groups [][]Sample, value func(Sample) float64) (s statistic) {
	for _, group := range groups {
		for _, sample := range group {
			s.add(value(sample))
		}
	}
	return s
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
