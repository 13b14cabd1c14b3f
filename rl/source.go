package rl

import (
	"errors"
	"math/rand/v2"

	"github.com/logitless/logitless/train"
)

// Source chooses the tasks of a run, and may do so by their results, as a curriculum does.
// With several processes, each has its own, and all see the same calls.
type Source struct {
	// Next returns the next task. Its random numbers must come from r.
	Next func(r *rand.Rand) Task

	// Observe, if set, is given each group once it is scored. It must not change the samples.
	Observe func(group []Sample)

	// State is all that the two change, so that a run resumes exactly: see [train.Keep].
	// It may be nil if Observe is, and Next changes nothing.
	State train.State
}

func (s *Source) check() error {
	switch {
	case s.Next == nil:
		return errors.New("the Source has no Next")
	case s.Observe != nil && s.State == nil:
		return errors.New("the Source has Observe but no State, so a resumed run would forget what it has seen")
	}
	return nil
}

// inEpochs gives each task once in an epoch, in a seeded order.
func inEpochs(tasks []Task, seed int64) *Source {
	order := train.Order{Len: len(tasks), Seed: seed}
	drawn := 0
	next := func(*rand.Rand) Task {
		drawn++
		return tasks[order.At(drawn-1)]
	}
	return &Source{Next: next, State: train.Keep(&drawn)}
}
