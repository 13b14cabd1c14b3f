package rl

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/graph"
)

// penalized returns a copy of groups, with the length penalty taken off each Reward.
func (t *Trainer) penalized(groups [][]Sample) [][]Sample {
	copies := make([][]Sample, len(groups))
	for i, group := range groups {
		copies[i] = slices.Clone(group)
		for j, s := range group {
			copies[i][j].Reward -= t.lengthPenalty(s)
		}
	}
	return copies
}

// addOwnAdvantages lets Config.Advantages, if there is one, change groups.
func (t *Trainer) addOwnAdvantages(groups [][]Sample) (err error) {
	if t.cfg.Advantages == nil {
		return nil
	}
	defer func() { err = fail("Config.Advantages", err) }()
	defer graph.Recover(&err)
	if err := t.cfg.Advantages(groups); err != nil {
		return err
	}
	return t.checkGroups(groups)
}

func (s Sample) checkAdvantages() error {
	if n := len(s.Advantages); n > 1 && n != len(s.Tokens) {
		return fmt.Errorf("its Advantages has %d entries, want 1, or one for each of its %d tokens", n, len(s.Tokens))
	}
	for t, advantage := range s.Advantages {
		if !finite(advantage) {
			return fmt.Errorf("entry %d of its Advantages is %v", t, advantage)
		}
	}
	return nil
}

// checkComparable refuses samples that could only be compared with themselves.
func checkComparable(groups [][]Sample) error {
	several := slices.ContainsFunc(groups, func(group []Sample) bool { return len(group) > 1 })
	lacking := slices.ContainsFunc(groups, func(group []Sample) bool { return len(group[0].Advantages) == 0 })
	if !several && lacking {
		return errors.New("every group has one sample, which has no other to be compared with: " +
			"put the samples of a task into one group, or give each its Advantages")
	}
	return nil
}

// sequencesOf returns the groups with their advantages.
func (t *Trainer) sequencesOf(groups [][]Sample) ([][]grpo.Sequence, error) {
	if err := checkComparable(groups); err != nil {
		return nil, err
	}
	// Unscored samples make the groups equal in size, and change no statistic.
	size := len(slices.MaxFunc(groups, func(a, b []Sample) int { return len(a) - len(b) }))
	rewards := slices.Repeat([]float64{math.NaN()}, len(groups)*size)
	for i, group := range groups {
		for j, s := range group {
			rewards[i*size+j] = s.Reward
		}
	}
	advantages, err := grpo.Advantages(rewards, size, t.cfg.Scaling)
	if err != nil {
		return nil, err
	}
	sequences := make([][]grpo.Sequence, len(groups))
	for i, group := range groups {
		for j, s := range group {
			sequences[i] = append(sequences[i], t.sequenceOf(s, advantages[i*size+j]))
		}
		tokens := grpo.CountTokens(sequences[i])
		for j := range sequences[i] {
			sequences[i][j].PromptTokens = tokens
		}
	}
	return sequences, nil
}

// sequenceOf gives a sample the advantage within its group, unless it has its own.
func (t *Trainer) sequenceOf(s Sample, advantage float64) grpo.Sequence {
	sequence := grpo.Sequence{
		Prompt: s.Task.Prompt, Completion: s.Tokens, Mask: s.Mask, Candidates: s.Task.Candidates,
		OldLogProbs: s.LogProbs,
	}
	switch len(s.Advantages) {
	case 0:
		sequence.Advantage = advantage
	case 1:
		sequence.Advantage = s.Advantages[0]
	default:
		sequence.Advantages = s.Advantages
	}
	if s.Truncated && t.cfg.MaskTruncated {
		sequence.Mask = make([]bool, len(s.Tokens))
	}
	return sequence
}

func (t *Trainer) lengthPenalty(s Sample) float64 {
	if t.cfg.LengthPenalty == 0 {
		return 0
	}
	free := t.maxTokens(s.Task) - t.cfg.LengthPenalty
	return min(float64(max(len(s.LastTurn())-free, 0))/float64(t.cfg.LengthPenalty), 1)
}

func isNonZero(x float64) bool { return x != 0 }

func hasAdvantage(s grpo.Sequence) bool {
	return s.Advantage != 0 || slices.ContainsFunc(s.Advantages, isNonZero)
}
