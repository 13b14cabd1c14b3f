package rl

import (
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
	needsAdvantage := t.cfg.Loss.NeedsAdvantage()
	for i := range t.cfg.MiniBatches {
		prompts := part(sequences, i, t.cfg.MiniBatches)
		all := slices.Concat(prompts...)
		var needed []grpo.Sequence
		for j, s := range all {
			if needsAdvantage && !hasAdvantage(s) || grpo.CountTokens(all[j:j+1]) == 0 {
				p.skipped = append(p.skipped, s)
			} else {
				needed = append(needed, s)
			}
		}
		tokens := grpo.CountTokens(all)
		p.tokens += tokens
		count := len(all)
		if t.cfg.Loss.Aggregation == grpo.PromptMean {
			count = len(prompts)
		}
		own := part(needed, t.cfg.Ranks.Rank(), t.cfg.Ranks.Size())
		p.batches = append(p.batches, miniBatch{own, t.cfg.Loss.Normalizer(count, tokens)})
	}
	return p, nil
}
