package optim

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Group is tensors that share a rule and a rate.
type Group struct {
	Members    []Member // in the order of the store
	RateFactor float64
	State      []string // names what the rule keeps for each tensor
	Update     func(*Job) error
}

// Member is a tensor of a Group.
type Member struct {
	*params.Tensor
	Decay float64

	// Parts are the sizes of the matrices that it holds, if those are several, such as q, k and v.
	// They are rows, or under Transposed columns.
	Parts      []int
	Transposed bool
}

// Tensor is a Member with its memory, which is all in float32 but for operand.
type Tensor struct {
	Member
	Weight, Gradient kernel.Buffer
	State            []kernel.Buffer

	operand kernel.Buffer // the rounded copy of Weight that products read, if there is one
}

// Matrix shapes one of t's buffers. A vector is one row.
func (t *Tensor) Matrix(b kernel.Buffer) kernel.Matrix {
	if len(t.Shape) == 1 {
		return kernel.Dense(b, b.Len)
	}
	return kernel.Dense(b, b.Len/t.Shape[0])
}

type group struct {
	Group
	state   []kernel.Buffer // by Group.State, for all members end to end
	tensors []Tensor

	// stretches are the tensors again, with neighbours of one decay joined. A rule
	// that takes each element alone then needs few kernels.
	stretches []Tensor
}

func newGroup(spec Group, memory *kernel.Allocator) *group {
	size := 0
	for _, m := range spec.Members {
		size += m.Size()
	}
	g := &group{Group: spec}
	for range spec.State {
		g.state = append(g.state, memory.Take(kernel.Float32, size))
	}
	return g
}

// place finds the memory of the tensors and of the stretches.
func (g *group) place(store *params.Store, weights, gradients params.View) {
	operands := store.Operands()
	offsets := []int{0}
	span := func(first, last int) Tensor {
		ends := []*params.Tensor{g.Members[first].Tensor, g.Members[last].Tensor}
		t := Tensor{Member: g.Members[first], Weight: weights.Of(ends...), Gradient: gradients.Of(ends...)}
		if operand := operands.Of(ends...); operand.Type != kernel.Float32 {
			t.operand = operand
		}
		for _, state := range g.state {
			t.State = append(t.State, state.Slice(offsets[first], offsets[last+1]))
		}
		return t
	}
	first := 0
	for i, m := range g.Members {
		offsets = append(offsets, offsets[i]+m.Size())
		g.tensors = append(g.tensors, span(i, i))
		rest := g.Members[i+1:]
		if len(rest) > 0 && rest[0].Decay == m.Decay && store.Follows(m.Tensor, rest[0].Tensor) {
			continue
		}
		g.stretches = append(g.stretches, span(first, i))
		first = i + 1
	}
}

// Job is one step for one group.
type Job struct {
	Step int // from 1
	Rate float64

	gradScale float64 // clips the gradients
	group     *group
	w         *Workspace
}

// AdamW is the rule of arXiv 1711.05101. Its state is the mean and the mean square of the gradient.
func (j *Job) AdamW(beta1, beta2, eps float64) error {
	for _, t := range j.group.stretches {
		err := j.w.backend.AdamW(kernel.AdamWJob{
			Param: t.Weight, Operand: t.operand, Grad: t.Gradient, M: t.State[0], V: t.State[1],
			Rate: j.Rate, Decay: t.Decay, Beta1: beta1, Beta2: beta2, Eps: eps, GradScale: j.gradScale, Step: j.Step,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Each has a user's rule update one tensor after another, by its clipped gradient.
func (j *Job) Each(update func(*Tensor, *Workspace)) error {
	w := j.w
	for i := range j.group.tensors {
		t := &j.group.tensors[i]
		w.reset()
		if j.gradScale != 1 {
			w.Fail(w.backend.Scale(t.Gradient, j.gradScale))
		}
		update(t, w)
		w.round(t)
		if w.err != nil {
			return fmt.Errorf("%s: %w", t.Name, w.err)
		}
	}
	j.gradScale = 1 // a second pass must not clip again
	return nil
}
