package rl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Reward scores samples. Only differences within a group matter for learning.
type Reward struct {
	Name   string  // in errors, and in the metric "reward/NAME"
	Weight float64 // in Sample.Reward; with 0 the reward is only logged

	// Score returns one number for each sample, or NaN to leave it unscored. It must
	// not change the samples, and should return when ctx is done. After an error, or
	// Config.Timeout, the step fails and changes no weight.
	Score func(ctx context.Context, samples []Sample) ([]float64, error)

	// Parts may stand in place of Score. It returns named parts for each sample, which are
	// added up and logged apart, as "reward/NAME/PART". The part "" is not logged apart.
	// A sample without parts, or with only NaN, is unscored.
	Parts func(ctx context.Context, samples []Sample) ([]map[string]float64, error)
}

// NewReward returns a Reward of weight 1 that scores one sample at a time and cannot fail.
func NewReward(name string, score func(Sample) float64) Reward {
	return Reward{Name: name, Weight: 1, Score: func(ctx context.Context, samples []Sample) ([]float64, error) {
		scores := make([]float64, len(samples))
		for i, s := range samples {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			scores[i] = score(s)
		}
		return scores, nil
	}}
}

func checkRewards(rewards []Reward) error {
	for i, r := range rewards {
		switch {
		case r.Name == "":
			return fmt.Errorf("reward %d has no Name", i)
		case r.Score == nil:
			return fmt.Errorf("reward %q has no Score", r.Name)
		case !finite(r.Weight):
			return fmt.Errorf("reward %q has the Weight %v", r.Name, r.Weight)
		case slices.ContainsFunc(rewards[:i], func(earlier Reward) bool { return earlier.Name == r.Name }):
			return fmt.Errorf("two rewards are named %q", r.Name)
		}
	}
	if !slices.ContainsFunc(rewards, func(r Reward) bool { return r.Weight != 0 }) {
		return errors.New("no reward has a Weight other than 0, so nothing would be scored")
	}
	return nil
}

// applyRewards fills the samples' Rewards and Reward. The sum passes over a reward that
// left a sample unscored, and is NaN only if all did.
func (a *actor) applyRewards(ctx context.Context, samples []Sample, rewards []Reward) error {
	defer a.times.add("reward", time.Now())
	scores := make([][]float64, len(rewards))
	for i, r := range rewards {
		var err error
		if scores[i], err = call(ctx, a.cfg.Timeout, r.Score, samples); err != nil {
			return fmt.Errorf("reward %q: %w", r.Name, err)
		}
		if at := slices.IndexFunc(scores[i], func(x float64) bool { return math.Abs(x) > maxReward }); at >= 0 {
			return fmt.Errorf("reward %q: it gave %v for the task with ID %d, beyond the limit of ±%v", r.Name, scores[i][at], samples[at].Task.ID, maxReward)
		}
	}
	for at := range samples {
		s, sum, scored := &samples[at], 0.0, false
		for i, r := range rewards {
			score := scores[i][at]
			if s.Rewards = append(s.Rewards, score); r.Weight != 0 && !math.IsNaN(score) {
				sum, scored = sum+r.Weight*score, true
			}
		}
		if s.Reward = sum; !scored {
			s.Reward = math.NaN()
		}
	}
	return nil
}

// maxReward keeps sums of squares finite.
const maxReward = 1e100

// call asks the user's function for one answer to each sample. The function runs on a
// goroutine of its own, so that even one that ignores its context cannot hang a run.
func call[T any](ctx context.Context, timeout time.Duration, f func(context.Context, []Sample) ([]T, error), samples []Sample) ([]T, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v: %w", timeout, context.DeadlineExceeded))
		defer cancel()
	}
	var answers []T
	done := make(chan error, 1)
	go func() {
		err := errors.New("it ended its goroutine")
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
			done <- err
		}()
		answers, err = f(ctx, samples)
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-done:
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			return nil, err
		case len(answers) != len(samples):
			return nil, fmt.Errorf("it gave %d answers for %d samples", len(answers), len(samples))
		}
		return answers, nil
	}
}
