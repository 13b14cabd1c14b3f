package rl

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/logitless/logitless/nn"
)

// Evaluate measures the policy with a greedy completion and k samples of each task.
// Every call uses the same seeds, and none changes what training does.
func (t *Trainer) Evaluate(ctx context.Context, tasks []Task, k int, rewards ...Reward) (Evaluation, error) {
	e, err := t.evaluate(ctx, tasks, k, rewards)
	return e, fail("Trainer.Evaluate", err)
}

// Evaluate is [Trainer.Evaluate] for a model without a trainer, and takes no memory for one.
func Evaluate(
	ctx context.Context, model *nn.Model, cfg Config, tasks []Task, k int, rewards ...Reward,
) (Evaluation, error) {
	const name = "rl.Evaluate"
	a, err := newActor(model, cfg)
	if err != nil {
		return Evaluation{}, fail(name, err)
	}
	defer a.generator.Release()
	e, err := a.evaluate(ctx, tasks, k, rewards)
	return e, fail(name, err)
}

// Attempts is what a model has written for some tasks, with its rewards.
type Attempts struct {
	Greedy  []Sample   // for each task, the completion that always takes the most likely token
	Samples [][]Sample // for each task, those that were drawn

	rewards []Reward
}

// Try is [Evaluate] for a caller who wants every completion. k may be 0.
func Try(ctx context.Context, model *nn.Model, cfg Config, tasks []Task, k int, rewards ...Reward) (Attempts, error) {
	const name = "rl.Try"
	a, err := newActor(model, cfg)
	if err != nil {
		return Attempts{}, fail(name, err)
	}
	defer a.generator.Release()
	attempts, err := a.try(ctx, tasks, k, rewards)
	return attempts, fail(name, err)
}

func (a *actor) evaluate(ctx context.Context, tasks []Task, k int, rewards []Reward) (Evaluation, error) {
	if err := checkBounds(bounded{"k", k, 1, maxCount}); err != nil {
		return Evaluation{}, err
	}
	attempts, err := a.try(ctx, tasks, k, rewards)
	if err != nil {
		return Evaluation{}, err
	}
	return attempts.Evaluation(), nil
}

func (a *actor) try(ctx context.Context, tasks []Task, k int, rewards []Reward) (attempts Attempts, err error) {
	if len(tasks) == 0 {
		return attempts, errors.New("there are no tasks")
	}
	rewards = a.cfg.allRewards(rewards)
	err = cmp.Or(checkBounds(bounded{"k", k, 0, maxCount}), a.checkTasks(tasks), checkRewards(rewards))
	if err != nil {
		return attempts, err
	}
	greedy, err := a.sampleEach(ctx, &nn.Sampling{}, tasks, 1, rewards)
	if err != nil {
		return attempts, err
	}
	attempts = Attempts{Greedy: slices.Concat(greedy...), rewards: rewards}
	if k > 0 {
		attempts.Samples, err = a.sampleEach(ctx, nil, tasks, k, rewards)
	}
	return attempts, err
}

// evaluatedTogether bounds the samples that a rank has under way in an evaluation.
const evaluatedTogether = 256

// sampleEach returns k scored samples of each task, from seeds that never change.
func (a *actor) sampleEach(
	ctx context.Context, sampling *nn.Sampling, tasks []Task, k int, rewards []Reward,
) (all [][]Sample, err error) {
	for chunk := range slices.Chunk(tasks, max(evaluatedTogether/k, 1)*a.cfg.Ranks.Size()) {
		groups := make([]*group, len(chunk))
		for i, task := range chunk {
			seeds := make([]int64, k)
			for j := range seeds {
				seeds[j] = int64(j*len(tasks) + len(all) + i)
			}
			groups[i] = a.newGroup(task, seeds)
			groups[i].sampling = sampling
		}
		scored, err := a.rollout(ctx, groups, rewards)
		if err != nil {
			return nil, err
		}
		all = append(all, scored...)
	}
	return all, nil
}
