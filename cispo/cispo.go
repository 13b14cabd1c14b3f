// Package cispo has the CISPO loss of MiniMax-M1 (arXiv 2506.13585), fused with
// the language-model head. Where GRPO drops the gradient of a token whose ratio r
// has moved too far, CISPO keeps every token and clips its weight:
//
//	−stopgrad(clip(r, MinWeight, MaxWeight))·A·ℓ
//
// Batches, advantages and metrics are those of package [grpo].
package cispo

import (
	"fmt"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// Config defines a loss. Start from [Default].
type Config struct {
	// MinWeight and MaxWeight are absolute bounds on the ratio, not offsets from 1.
	// TRL's and Liger's epsilon_high is MaxWeight itself, whereas the paper and
	// verl clip at 1 + ε.
	MinWeight, MaxWeight float64

	// These are as in [grpo.Config].
	Ratio        grpo.Ratio
	Aggregation  grpo.Aggregation
	MaxLength    int
	Beta         float64
	KL           grpo.KL
	EntropyBonus float64

	// MaskBelow drops the tokens that have a negative advantage and a ratio below
	// it, as the mask in the paper's general form does; 0 drops none. Without it
	// nothing stops several updates on the same samples from pushing a token down.
	MaskBelow float64
}

// Default has weights in [0, 5], a mean over tokens and no KL term.
func Default() Config { return Config{MaxWeight: 5} }

// GRPO returns the same loss as a [grpo.Config], for [grpo.Result.SetConfig],
// [grpo.Config.Normalizer] and code that switches between objectives.
func (c Config) GRPO() grpo.Config {
	return grpo.Config{
		Objective: grpo.Proportional{Objective: objective{c.MinWeight, c.MaxWeight, c.MaskBelow}},
		Ratio:     c.Ratio, Aggregation: c.Aggregation, MaxLength: c.MaxLength,
		Beta: c.Beta, KL: c.KL, EntropyBonus: c.EntropyBonus,
	}
}

// Loss is [grpo.Loss] with CISPO's objective. Its metrics count a token as
// clipped when its weight was changed, or it was dropped.
func Loss(head ops.Head, hidden *ops.Node, batch grpo.Batch, cfg Config, opts ...ops.Option) (*grpo.Result, error) {
	return grpo.Loss(head, hidden, batch, cfg.GRPO(), opts...)
}

// LossFromLogProbs is [grpo.LossFromLogProbs] with CISPO's objective.
func LossFromLogProbs(logProbs *ops.Node, batch grpo.Batch, cfg Config) (*grpo.Result, error) {
	return grpo.LossFromLogProbs(logProbs, batch, cfg.GRPO())
}

type objective struct{ low, high, maskBelow float64 }

func (o objective) drops(t grpo.Token) bool { return t.Advantage < 0 && t.Ratio < o.maskBelow }

func (o objective) slope(t grpo.Token) float64 {
	if o.drops(t) {
		return 0
	}
	return -max(o.low, min(t.Ratio, o.high)) * t.Advantage
}

func (o objective) Term(t grpo.Token) grpo.Term {
	slope := o.slope(t)
	return grpo.Term{
		Loss: slope * t.LogProb, DLogProb: slope,
		ClippedLow: t.Ratio < o.low || o.drops(t), ClippedHigh: t.Ratio > o.high,
	}
}

// LossAt tells grpo.CheckObjective where the stop-gradient is.
func (o objective) LossAt(t, frozen grpo.Token) float64 { return o.slope(frozen) * t.LogProb }

// Validate also catches bounds that were meant as offsets, such as 0.2 and 0.28.
func (o objective) Validate() error {
	if !(o.maskBelow >= 0 && o.maskBelow <= 1) {
		return fmt.Errorf("a ratio from 0 to 1 is wanted, but MaskBelow is %v", o.maskBelow)
	}
	if o.low >= 0 && o.low <= 1 && o.high >= 1 {
		return nil
	}
	return fmt.Errorf("the bounds are absolute, so 0 <= MinWeight <= 1 <= MaxWeight is wanted, "+
		"but MinWeight is %v and MaxWeight is %v", o.low, o.high)
}
