package rl

import (
	"fmt"
	"maps"
	"time"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
)

// Update compares the Reward of each sample with the others of its group, and makes Epochs × MiniBatches
// updates of the weights. Groups may differ in size, and a sample may bring its own
// Advantages. With Ranks, each passes its own groups, and all learn from all of them.
//
// Samples are checked before the first update. If a later one fails, the earlier ones stay.
func (t *Trainer) Update(groups [][]Sample) (Metrics, error) {
	const name = "Trainer.Update"
	start := time.Now()
	clear(t.times)
	groups, err := gather(t.cfg.Ranks, groups, t.checkGroups(groups))
	if err == nil {
		err = t.checkPrompts(len(groups))
	}
	if err != nil {
		return nil, fail(name, err)
	}
	metrics := describeSamples(groups, nil)
	if err := t.update(groups, metrics); err != nil {
		return nil, fail(name, err)
	}
	maps.Copy(metrics, t.times)
	metrics.AddSpeed(start)
	return metrics, nil
}

func (t *Trainer) checkGroups(groups [][]Sample) error {
	model := t.policy.Config()
	for i, group := range groups {
		if len(group) == 0 {
			return fmt.Errorf("group %d is empty", i)
		}
		for j, s := range group {
			err := s.check(model)
			if err == nil && t.cfg.Correction != nil && len(s.LogProbs) != len(s.Tokens) {
				err = fmt.Errorf("Config.Correction needs the sampler's LogProbs for its %d tokens", len(s.Tokens))
			}
			if err != nil {
				return fmt.Errorf("group %d, sample %d: %w", i, j, err)
			}
		}
	}
	return nil
}

// update takes the groups of all ranks, and adds to metrics.
func (t *Trainer) update(groups [][]Sample, metrics Metrics) error {
	p, err := t.prepare(groups, metrics)
	if err := dist.Agree(t.cfg.Ranks, err); err != nil {
		return err
	}
	var seen grpo.Metrics
	var norm float64
	for range t.cfg.Epochs {
		for _, batch := range p.batches {
			own, err := t.accumulate(batch)
			if err != nil {
				return err
			}
			if norm, err = t.optimize(); err != nil {
				return err
			}
			seen = seen.Merge(own)
		}
	}
	if seen, err = dist.MergeMetrics(t.cfg.Ranks, seen); err != nil {
		return err
	}
	maps.Copy(metrics, t.describeUpdates(p, seen, norm))
	if every := t.cfg.ReferenceEvery; every > 0 && t.steps()%every == 0 {
		return dist.Agree(t.cfg.Ranks, fail("moving the reference", t.reference.follow()))
	}
	return nil
}

// prepare does all that must come before the policy moves.
func (t *Trainer) prepare(groups [][]Sample, metrics Metrics) (plan, error) {
	groups = t.penalized(groups)
	if err := t.addOwnAdvantages(groups); err != nil {
		return plan{}, err
	}
	if t.cfg.Advantages != nil {
		metrics["no_signal"] = shareWithoutSignal(groups)
	}
	p, err := t.plan(groups)
	if err != nil {
		return p, err
	}
	return p, t.addLogProbs(p.batches)
}

func (t *Trainer) accumulate(batch miniBatch) (grpo.Metrics, error) {
	defer t.times.AddTime("train", time.Now())
	own, err := t.learner.Accumulate(batch.sequences, batch.normalizer)
	if err = dist.Agree(t.cfg.Ranks, err); err != nil {
		t.optimizer.Discard()
	}
	return own, err
}

func (t *Trainer) optimize() (norm float64, err error) {
	defer t.times.AddTime("optimize", time.Now())
	return t.optimizer.Step()
}

// addLogProbs gives the sequences what the sampler has not, before the policy moves.
func (t *Trainer) addLogProbs(batches []miniBatch) error {
	defer t.times.AddTime("score", time.Now())
	for _, batch := range batches {
		if err := t.addOldLogProbs(batch.sequences); err != nil {
			return err
		}
		if t.reference.Model == nil {
			continue
		}
		logProbs, err := t.reference.Score(batch.sequences)
		if err != nil {
			return fmt.Errorf("the reference: %w", err)
		}
		for i := range logProbs {
			batch.sequences[i].RefLogProbs = logProbs[i]
		}
	}
	return nil
}

func (t *Trainer) addOldLogProbs(sequences []grpo.Sequence) error {
	var lacking []grpo.Sequence
	var places []*grpo.Sequence
	for i, s := range sequences {
		if len(s.OldLogProbs) == 0 || t.cfg.Correction != nil {
			lacking = append(lacking, s)
			places = append(places, &sequences[i])
		}
	}
	logProbs, err := t.scorer.Score(lacking)
	if err != nil {
		return err
	}
	for i, s := range places {
		if t.cfg.Correction != nil {
			samplers := zeroMasked(s.OldLogProbs, s.Mask)
			if s.Weights, err = grpo.SamplerWeights(logProbs[i], samplers, *t.cfg.Correction); err != nil {
				return err
			}
		}
		s.OldLogProbs = logProbs[i]
	}
	return nil
}

// zeroMasked returns a copy of values with 0, as the scorer has, for each masked token.
func zeroMasked(values []float64, mask []bool) []float64 {
	zeroed := make([]float64, len(values))
	for t, x := range values {
		if mask == nil || mask[t] {
			zeroed[t] = x
		}
	}
	return zeroed
}
