package optim

import (
	"errors"
	"sync"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// ErrNotRun means that gradients were asked for before there were any.
var ErrNotRun = errors.New("the gradients have no value yet: run the graph first")

// Sum is the gradients of the next step, which graphs may add to at once.
type Sum struct {
	Flat kernel.Buffer // all of them, in the order of the store

	mu        sync.Mutex
	gradients *params.Gradients
	received  bool
	awaited   int // backward passes whose forward pass has run
}

// Expect announces a call of Receive.
func (s *Sum) Expect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.awaited++
}

// Receive lets a backward pass add its gradients.
func (s *Sum) Receive(add func(*params.Gradients) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := add(s.gradients); err != nil {
		return err
	}
	s.received = true
	s.awaited--
	return nil
}

// Pending reports whether there are gradients that wait for a step.
func (s *Sum) Pending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received
}

// Of returns the sum so far for one tensor.
func (s *Sum) Of(t *params.Tensor) (kernel.Buffer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.received {
		return kernel.Buffer{}, ErrNotRun
	}
	return s.gradients.Sum(t)
}

// Complete makes Flat valid, with zeros for the tensors that have had no gradient.
func (s *Sum) Complete() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awaited != 0 {
		return errors.New("a run of an attached graph has failed, so the gradients are incomplete " +
			"and no weight was changed")
	}
	return s.gradients.Complete()
}

// Discard empties the sum.
func (s *Sum) Discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gradients.Reset()
	s.received = false
	s.awaited = 0
}
