package rl

import (
	"cmp"
	"math"
	"slices"

	"github.com/logitless/logitless/grpo"
)

// plan is the work of an epoch.
type plan struct {
	batches []miniBatch
	tokens  int             // in the divisors of all mini-batches
	skipped []grpo.Sequence // which count in a divisor, but need no pass through the model
	penalty float64         // the mean length penalty
}

// miniBatch is the work of one update.
type miniBatch struct {
	sequences  []grpo.Sequence // this rank's share of those that need a pass through the model
	normalizer float64
}

func (t *Trainer) plan(groups [][]Sample) (p plan, err error) {
	sequences, err := t.sequencesOf(groups)
	if err != nil {
		return p, err
	}
	p.penalty = meanOver(groups, t.lengthPenalty).mean
	needsAdvantage := needsAdvantage(t.cfg.Loss)
	for i := range t.cfg.MiniBatches {
		all := slices.Concat(part(sequences, i, t.cfg.MiniBatches)...)
		var needed []grpo.Sequence
		for j, s := range all {
			if s.Advantage == 0 && needsAdvantage || grpo.CountTokens(all[j:j+1]) == 0 {
				p.skipped = append(p.skipped, s)
			} else {
				needed = append(needed, s)
			}
		}
		tokens := grpo.CountTokens(all)
		p.tokens += tokens
		p.batches = append(p.batches, miniBatch{part(needed, t.cfg.Ranks.Rank(), t.cfg.Ranks.Size()), t.cfg.Loss.Normalizer(len(all), tokens)})
	}
	return p, nil
}

// sequencesOf returns the groups with their advantages.
func (t *Trainer) sequencesOf(groups [][]Sample) ([][]grpo.Sequence, error) {
	// Unscored samples make the groups equal in size, and change no statistic.
	size := len(slices.MaxFunc(groups, func(a, b []Sample) int { return len(a) - len(b) }))
	rewards := slices.Repeat([]float64{math.NaN()}, len(groups)*size)
	for i, group := range groups {
		for j, s := range group {
			rewards[i*size+j] = s.Reward - t.lengthPenalty(s)
		}
	}
	advantages, err := grpo.Advantages(rewards, size, t.cfg.Scaling)
	if err != nil {
		return nil, err
	}
	sequences := make([][]grpo.Sequence, len(groups))
	for i, group := range groups {
		for j, s := range group {
			sequence := grpo.Sequence{Prompt: s.Task.Prompt, Completion: s.Tokens, Mask: s.Mask, OldLogProbs: s.LogProbs, Advantage: advantages[i*size+j]}
			if s.Truncated && t.cfg.MaskTruncated {
				sequence.Mask = make([]bool, len(s.Tokens))
			}
			sequences[i] = append(sequences[i], sequence)
		}
	}
	return sequences, nil
}

func (t *Trainer) lengthPenalty(s Sample) float64 {
	if t.cfg.LengthPenalty == 0 {
		return 0
	}
	free := cmp.Or(s.Task.MaxTokens, t.cfg.Sampling.MaxTokens) - t.cfg.LengthPenalty
	return min(float64(max(len(s.LastTurn())-free, 0))/float64(t.cfg.LengthPenalty), 1)
}

// needsAdvantage reports whether a token without an advantage adds nothing to a loss.
// That holds for every built-in objective, but one of the user's may have a penalty.
func needsAdvantage(loss grpo.Config) bool {
	return loss.Beta == 0 && loss.EntropyBonus == 0 && !slices.ContainsFunc(termsOf(loss.Objective, 0), func(t grpo.Term) bool {
		return t.Loss != 0 || t.DLogRatio != 0 || t.DLogProb != 0
	})
}

// termsOf shows what an objective does with an advantage, over all ratios.
func termsOf(o grpo.Objective, advantage float64) (terms []grpo.Term) {
	for _, logProb := range []float64{-0.1, -10} {
		for i := -400.0; i <= 400; i++ {
			logRatio := 20 * (i * i * i) / (400 * 400 * 400) // densest near a ratio of 1, where the bounds are
			terms = append(terms, o.Term(grpo.Token{LogProb: logProb, Ratio: math.Exp(logRatio), Advantage: advantage}))
		}
	}
	return terms
}
