// Package optim changes a store's weights by their gradients, on the store's device.
//
// Graphs add to a [Sum]. An [Updater] clips it, and gives each [Group] of tensors to its
// rule as a [Job]. The rules are [Job.AdamW], [Job.Muon], and a user's, which computes on
// each tensor with the arithmetic of a [Workspace].
package optim

import (
	"errors"
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Updater holds the state of every group.
type Updater struct {
	Sum *Sum

	backend   kernel.Backend
	groups    []*group
	workspace Workspace
	steps     int
	failure   error // of a step that had begun to change weights
}

// New returns an Updater for groups that have each tensor that trains once.
func New(store *params.Store, groups []Group) (*Updater, error) {
	size := store.TrainingSize()
	weights := store.NewView()
	for i, run := range store.Runs() {
		var err error
		if weights.Runs[i], err = store.Master(run); err != nil {
			return nil, fmt.Errorf("the float32 copy of %d parameters: %w", size, err)
		}
	}
	memory := kernel.Allocator{Memory: store.Backend}
	sum := &Sum{Flat: memory.Take(kernel.Float32, size)}
	u := &Updater{
		Sum: sum, backend: store.Backend,
		workspace: Workspace{backend: store.Backend, operandType: store.OperandType},
	}
	for _, g := range groups {
		u.groups = append(u.groups, newGroup(g, &memory))
	}
	if err := memory.Done(); err != nil {
		return nil, fmt.Errorf("the gradients and the optimiser's state of %d parameters: %w", size, err)
	}
	sum.gradients = store.NewGradients(store.Split(sum.Flat))
	var err error
	for _, g := range u.groups {
		g.place(store, weights, sum.gradients.View)
		for _, state := range g.state {
			err = errors.Join(err, store.Backend.Zero(state))
		}
	}
	return u, err
}

// Steps returns how many updates have been made.
func (u *Updater) Steps() int { return u.steps }

// Resume is for a caller that sets the weights and the States to those after so many steps.
func (u *Updater) Resume(steps int) {
	u.steps = steps
	u.failure = nil
}

// Err says why the weights and the state belong to no step, if they do not.
func (u *Updater) Err() error { return u.failure }

// Step updates the weights by the complete Sum, and returns its norm before clipping.
func (u *Updater) Step(rate, maxNorm float64) (float64, error) {
	if u.failure != nil {
		return 0, u.failure
	}
	squares, err := u.backend.SumSquares(u.Sum.Flat)
	if err != nil {
		return 0, err
	}
	norm := math.Sqrt(squares)
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		return norm, fmt.Errorf("the gradient is %w, so no weight was changed", checkpoint.ErrNotFinite)
	}
	scale := 1.0
	if maxNorm > 0 && norm > maxNorm {
		scale = maxNorm / norm
	}
	if err := u.update(rate, scale); err != nil {
		u.failure = fmt.Errorf("step %d stopped halfway, and only Restore can undo that: %w", u.steps+1, err)
		return norm, u.failure
	}
	u.steps++
	return norm, nil
}

func (u *Updater) update(rate, gradScale float64) (err error) {
	defer graph.Recover(&err) // of a user's rule
	for _, g := range u.groups {
		job := &Job{Step: u.steps + 1, Rate: rate * g.RateFactor, gradScale: gradScale, group: g, w: &u.workspace}
		if err := g.Update(job); err != nil {
			return err
		}
	}
	return nil
}

// State is one of the things that a rule keeps for each of some tensors.
type State struct {
	Name    string
	Tensors []*params.Tensor
	Of      func(*params.Tensor) kernel.Buffer
}

// States lists all that the rules keep.
func (u *Updater) States() (states []State) {
	for _, g := range u.groups {
		for i, name := range g.State {
			var tensors []*params.Tensor
			memory := map[*params.Tensor]kernel.Buffer{}
			for _, t := range g.tensors {
				tensors = append(tensors, t.Tensor)
				memory[t.Tensor] = t.State[i]
			}
			states = append(states, State{name, tensors, func(t *params.Tensor) kernel.Buffer { return memory[t] }})
		}
	}
	return states
}
