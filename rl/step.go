package rl

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// Step samples a group for each task, scores the samples, and makes the updates of
// [Trainer.Update]. Dynamic sampling tries a task again, with new seeds.
//
// If a reward fails, or ctx is done before the updates begin, no weight has changed.
func (t *Trainer) Step(ctx context.Context, tasks []Task, rewards ...Reward) (Metrics, error) {
	const name = "Trainer.Step"
	if err := cmp.Or(t.checkPrompts(len(tasks)), checkTasks(t.policy.Config(), tasks...), checkRewards(rewards)); err != nil {
		return nil, fail(name, err)
	}
	step := t.optimizer.Steps() / (t.cfg.Epochs * t.cfg.MiniBatches)
	metrics, _, err := t.step(ctx, step, len(tasks), func(slot int, _ *rand.Rand) Task { return tasks[slot] }, rewards)
	return metrics, fail(name, err)
}

func (t *Trainer) checkPrompts(n int) error {
	switch {
	case n < 1 || n > maxSamples/t.cfg.GroupSize:
		return fmt.Errorf("a step has %d prompts, want 1 to %d", n, maxSamples/t.cfg.GroupSize)
	case n < t.cfg.MiniBatches:
		return fmt.Errorf("the groups of %d prompts cannot fill %d mini-batches, since a group stays whole", n, t.cfg.MiniBatches)
	}
	return nil
}

// picker chooses the task for one of a step's slots.
type picker func(slot int, r *rand.Rand) Task

// step returns its metrics and the groups that it trained on.
func (t *Trainer) step(ctx context.Context, step, prompts int, pick picker, rewards []Reward) (Metrics, [][]Sample, error) {
	start := time.Now()
	clear(t.times)
	groups, metrics, err := t.collect(ctx, step, prompts, pick, rewards)
	if err != nil {
		return nil, nil, err
	}
	updated, err := t.update(groups)
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(metrics, updated)
	maps.Copy(metrics, t.times)
	metrics.addSpeed(start)
	return metrics, groups, nil
}

// collect fills a step's slots with groups. The metrics describe the first round,
// which dynamic sampling has not biased.
func (t *Trainer) collect(ctx context.Context, step, prompts int, pick picker, rewards []Reward) ([][]Sample, Metrics, error) {
	draws, shuffles := random(t.cfg.Seed, step, "prompts"), random(t.cfg.Seed, step, "shuffle")
	groups, open := make([][]Sample, prompts), make([]int, prompts)
	for slot := range open {
		open[slot] = slot
	}
	var metrics Metrics
	for round := 0; round <= t.cfg.Refills && len(open) > 0; round++ {
		sampled, err := t.rollout(ctx, t.sampler, t.draw(open, pick, draws), rewards)
		if err != nil {
			return nil, nil, err
		}
		if t.cfg.ShuffleRewards {
			shuffleRewards(sampled, shuffles)
		}
		if round == 0 {
			metrics = describeSamples(sampled, rewards)
		} else {
			metrics["refills"] += float64(len(sampled))
			metrics["tokens"] += countTokens(sampled)
		}
		for i, slot := range open {
			groups[slot] = sampled[i]
		}
		open = slices.DeleteFunc(open, func(slot int) bool { return hasSignal(groups[slot]) })
	}
	return groups, metrics, nil
}

func (t *Trainer) draw(slots []int, pick picker, r *rand.Rand) []request {
	requests := make([]request, len(slots))
	for i, slot := range slots {
		requests[i] = request{pick(slot, r), make([]int64, t.cfg.GroupSize)}
		for j := range requests[i].seeds {
			requests[i].seeds[j] = r.Int64()
		}
	}
	return requests
}

func shuffleRewards(groups [][]Sample, r *rand.Rand) {
	size := len(groups[0])
	r.Shuffle(len(groups)*size, func(i, j int) {
		a, b := &groups[i/size][i%size], &groups[j/size][j%size]
		a.Reward, a.Rewards, b.Reward, b.Rewards = b.Reward, b.Rewards, a.Reward, a.Rewards
	})
}

// random returns the random numbers for one purpose in one step. They follow from the
// seed and the step, which are thus all the random state that a checkpoint needs.
func random(seed int64, step int, purpose string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %d %s", seed, step, purpose))))
}
