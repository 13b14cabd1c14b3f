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
func Evaluate(ctx context.Context, model *nn.Model, cfg Config, tasks []Task, k int, rewards ...Reward) (Evaluation, error) {
	const name = "rl.Evaluate"
	a, err := newActor(model, cfg)
	if err != nil {
		return Evaluation{}, fail(name, err)
	}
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
	err = cmp.Or(checkBounds(bounded{"k", k, 0, maxCount}), checkTasks(a.policy.Config(), tasks...), checkRewards(rewards))
	if err != nil {
		return attempts, err
	}
	if a.greedy == nil {
		cfg := a.cfg.Sampling
		cfg.Temperature, cfg.TopK, cfg.TopP = 0, 0, 0
		if a.greedy, err = nn.NewGenerator(a.policy, cfg); err != nil {
			return attempts, err
		}
	}
	// The two generators never hold a cache at once, and training keeps none of this size.
	a.sampler.Release()
	defer a.sampler.Release()
	greedy, err := a.sampleEach(ctx, a.greedy, tasks, 1, rewards)
	a.greedy.Release()
	if err != nil {
		return attempts, err
	}
	attempts = Attempts{Greedy: slices.Concat(greedy...), rewards: rewards}
	if k > 0 {
		attempts.Samples, err = a.sampleEach(ctx, a.sampler, tasks, k, rewards)
	}
	return attempts, err
}

// evaluatedTogether bounds the samples that a rank has under way in an evaluation.
const evaluatedTogether = 256

// sampleEach returns k scored samples of each task, from seeds that never change.
func (a *actor) sampleEach(ctx context.Context, g *nn.Generator, tasks []Task, k int, rewards []Reward) (all [][]Sample, err error) {
	for chunk := range slices.Chunk(tasks, max(evaluatedTogether/k, 1)*a.cfg.Ranks.Size()) {
		requests := make([]request, len(chunk))
		for i, task := range chunk {
			requests[i].task = task
			for j := range k {
				requests[i].seeds = append(requests[i].seeds, int64(j*len(tasks)+len(all)+i))
			}
		}
		groups, err := a.rollout(ctx, g, requests, rewards)
		if err != nil {
			return nil, err
		}
		all = append(all, groups...)
	}
	return all, nil
}
