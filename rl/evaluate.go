package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/nn"
)

// Evaluation is the reward of a model on some tasks. Unscored samples are left out.
type Evaluation struct {
	Greedy Estimate // of the completion that always takes the most likely token
	Mean   Estimate // of k samples of each task: mean@k

	// Pass[j-1] is pass@j, for j up to k: the chance that one of j samples has a reward
	// of at least 1, by the unbiased estimator of arXiv 2107.03374.
	Pass []Estimate
}

// Estimate is a mean over tasks, with its standard error.
type Estimate struct {
	Value, StdErr float64
}

func (s statistic) estimate() Estimate {
	return Estimate{s.mean, s.deviation() / math.Sqrt(max(s.count, 1))}
}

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

func (a *actor) evaluate(ctx context.Context, tasks []Task, k int, rewards []Reward) (e Evaluation, err error) {
	if len(tasks) == 0 {
		return e, errors.New("there are no tasks")
	}
	if err := cmp.Or(checkBounds(bounded{"k", k, 1, maxCount}), checkTasks(a.policy.Config(), tasks...), checkRewards(rewards)); err != nil {
		return e, err
	}
	if a.greedy == nil {
		cfg := a.cfg.Sampling
		cfg.Temperature, cfg.TopK, cfg.TopP = 0, 0, 0
		if a.greedy, err = nn.NewGenerator(a.policy, cfg); err != nil {
			return e, err
		}
	}
	// The two generators never hold a cache at once, and training keeps none of this size.
	a.sampler.Release()
	e.Greedy, _, err = a.measure(ctx, a.greedy, tasks, 1, rewards)
	if a.greedy.Release(); err != nil {
		return Evaluation{}, err
	}
	e.Mean, e.Pass, err = a.measure(ctx, a.sampler, tasks, k, rewards)
	if a.sampler.Release(); err != nil {
		return Evaluation{}, err
	}
	return e, nil
}

// evaluatedTogether bounds the samples that a rank has under way in an evaluation.
const evaluatedTogether = 256

func (a *actor) measure(ctx context.Context, g *nn.Generator, tasks []Task, k int, rewards []Reward) (Estimate, []Estimate, error) {
	var mean statistic
	pass, done := make([]statistic, k), 0
	for chunk := range slices.Chunk(tasks, max(evaluatedTogether/k, 1)*a.cfg.Ranks.Size()) {
		requests := make([]request, len(chunk))
		for i, task := range chunk {
			requests[i].task = task
			for j := range k {
				requests[i].seeds = append(requests[i].seeds, int64(j*len(tasks)+done+i))
			}
		}
		groups, err := a.rollout(ctx, g, requests, rewards)
		if err != nil {
			return Estimate{}, nil, err
		}
		for _, group := range groups {
			addGroup(&mean, pass, group)
		}
		done += len(chunk)
	}
	estimates := make([]Estimate, k)
	for j := range pass {
		estimates[j] = pass[j].estimate()
	}
	return mean.estimate(), estimates, nil
}

// addGroup adds one task's mean reward, and its pass@j = 1 − C(failed, j)/C(scored, j).
func addGroup(mean *statistic, pass []statistic, group []Sample) {
	var reward statistic
	var failed float64
	for _, s := range group {
		reward.add(s.Reward)
		failed += oneIf(s.Reward < 1)
	}
	if reward.count == 0 {
		return
	}
	mean.add(reward.mean)
	allFail := 1.0
	for j := range pass {
		if drawn := float64(j); drawn < reward.count {
			allFail *= max(failed-drawn, 0) / (reward.count - drawn)
		}
		pass[j].add(1 - allFail)
	}
}

// Keys of the metrics that an evaluation adds to its step.
const (
	evalRewardKey = "eval_reward"
	evalGreedyKey = "eval_greedy"
	stdErrSuffix  = "_stderr"
	beforeSuffix  = "_before"
)

// Metrics returns e as a run logs it, with pass@j for k and for the powers of two below it.
func (e Evaluation) Metrics() Metrics {
	m := Metrics{}
	add := func(key string, e Estimate) { m[key], m[key+stdErrSuffix] = e.Value, e.StdErr }
	add(evalRewardKey, e.Mean)
	add(evalGreedyKey, e.Greedy)
	for j := 1; j <= len(e.Pass); j++ {
		if j == len(e.Pass) || j&(j-1) == 0 {
			add(fmt.Sprintf("eval_pass@%d", j), e.Pass[j-1])
		}
	}
	return m
}
