package rl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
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
		case r.Score == nil && r.Parts == nil:
			return fmt.Errorf("reward %q has no Score", r.Name)
		case r.Score != nil && r.Parts != nil:
			return fmt.Errorf("reward %q has both Score and Parts", r.Name)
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

// applyRewards fills the samples' Rewards, Parts and Reward. A sum passes over what
// is unscored, and is NaN only if all is.
func (a *actor) applyRewards(ctx context.Context, samples []Sample, rewards []Reward) error {
	defer a.times.AddTime("reward", time.Now())
	// No reward sees another's scores, and none that has timed out sees a sample change.
	answers := make([][]map[string]float64, len(rewards))
	for i, r := range rewards {
		var err error
		if answers[i], err = a.ask(ctx, r, samples); err != nil {
			return fmt.Errorf("reward %q: %w", r.Name, err)
		}
	}
	for at := range samples {
		s := &samples[at]
		s.Reward = math.NaN()
		for i, r := range rewards {
			score := s.addParts(r.Name, answers[i][at])
			s.Rewards = append(s.Rewards, score)
			if r.Weight != 0 {
				s.Reward = addScored(s.Reward, r.Weight*score)
			}
		}
	}
	return nil
}

// ask returns the parts of each sample's score. A plain score is the part "".
func (a *actor) ask(ctx context.Context, r Reward, samples []Sample) (parts []map[string]float64, err error) {
	if r.Parts != nil {
		parts, err = call(ctx, a.cfg.Timeout, r.Parts, samples)
	} else {
		var scores []float64
		scores, err = call(ctx, a.cfg.Timeout, r.Score, samples)
		for _, score := range scores {
			parts = append(parts, map[string]float64{"": score})
		}
	}
	for at, own := range parts {
		for _, score := range own {
			if math.Abs(score) > maxReward {
				const format = "it gave %v for the task with ID %d, beyond the limit of ±%v"
				return nil, fmt.Errorf(format, score, samples[at].Task.ID, maxReward)
			}
		}
	}
	return parts, err
}

// addParts keeps the named parts of a reward's score, and returns the sum of all.
func (s *Sample) addParts(reward string, parts map[string]float64) float64 {
	sum := math.NaN()
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		sum = addScored(sum, parts[name])
		if name == "" {
			continue
		}
		if s.Parts == nil {
			s.Parts = map[string]float64{}
		}
		s.Parts[reward+"/"+name] = parts[name]
	}
	return sum
}

func addScored(a, b float64) float64 {
	switch {
	case math.IsNaN(a):
		return b
	case math.IsNaN(b):
		return a
	}
	return a + b
}

// column is a score that is reported by itself: a reward, or a part of one.
type column struct {
	name       string
	of         func(Sample) float64
	isSum      bool // of several parts
	isWeighted bool // a reward that counts in Sample.Reward
}

// columnsOf returns one for each reward, and for each part that any sample has.
func columnsOf(rewards []Reward, groups [][]Sample) (columns []column) {
	parts := map[string]float64{}
	for _, s := range slices.Concat(groups...) {
		maps.Copy(parts, s.Parts)
	}
	for i, r := range rewards {
		own := slices.DeleteFunc(slices.Sorted(maps.Keys(parts)), func(name string) bool {
			return !strings.HasPrefix(name, r.Name+"/")
		})
		score := func(s Sample) float64 { return s.Rewards[i] }
		columns = append(columns, column{name: r.Name, of: score, isSum: len(own) > 1, isWeighted: r.Weight != 0})
		for _, name := range own {
			columns = append(columns, column{name: name, of: func(s Sample) float64 { return s.part(name) }})
		}
	}
	return columns
}

func (s Sample) part(name string) float64 {
	if score, scored := s.Parts[name]; scored {
		return score
	}
	return math.NaN()
}

// maxReward keeps sums of squares finite.
const maxReward = 1e100
