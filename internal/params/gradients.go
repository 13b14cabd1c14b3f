package params

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Gradients is a sum of gradients, in float32. It remembers which tensors have
// any, so that the first is written in place of zeroing the sum and adding to it.
type Gradients struct {
	View
	store   *Store
	written map[*Tensor]bool
}

// NewGradients returns an empty sum in the memory of v.
func (s *Store) NewGradients(v View) *Gradients { return &Gradients{v, s, map[*Tensor]bool{}} }

// Reset empties the sum.
func (g *Gradients) Reset() { clear(g.written) }

// Claim returns the sum of tensors that follow each other. The caller adds to it
// if add is true, and otherwise sets it.
func (g *Gradients) Claim(tensors ...*Tensor) (sum kernel.Buffer, add bool, err error) {
	add = slices.ContainsFunc(tensors, g.has)
	if add {
		err = g.zeroMissing(tensors)
	}
	for _, t := range tensors {
		g.written[t] = true
	}
	return g.Of(tensors...), add, err
}

// Sum is Claim for a caller that always adds.
func (g *Gradients) Sum(tensors ...*Tensor) (kernel.Buffer, error) {
	if t := tensors[0]; t.Float32 && !g.has(t) {
		// Vectors are small and many, so one call zeroes them all.
		return g.Of(tensors...), g.zeroMissing(g.store.runs[g.places[t].run].Tensors)
	}
	return g.Of(tensors...), g.zeroMissing(tensors)
}

// AddRun adds a gradient to the sum of a whole run.
func (g *Gradients) AddRun(run int, gradient kernel.Buffer) error {
	sum, add, err := g.Claim(g.store.runs[run].Tensors...)
	switch {
	case err != nil:
		return err
	case add:
		return g.store.Backend.Add(sum, sum, gradient)
	}
	return g.store.Backend.Copy(sum, gradient)
}

// Add adds the runs that v has.
func (g *Gradients) Add(v View) error {
	for run, gradient := range v.Runs {
		if !gradient.Present() {
			continue
		}
		if err := g.AddRun(run, gradient); err != nil {
			return err
		}
	}
	return nil
}

// Complete zeroes the sum of each tensor that has had no gradient.
func (g *Gradients) Complete() error {
	for i, run := range g.store.runs {
		if !g.Runs[i].Present() {
			continue
		}
		if err := g.zeroMissing(run.Tensors); err != nil {
			return err
		}
	}
	return nil
}

func (g *Gradients) has(t *Tensor) bool { return g.written[t] }

func (g *Gradients) zeroMissing(tensors []*Tensor) error {
	for first := 0; first < len(tensors); first++ {
		end := first
		for ; end < len(tensors) && !g.has(tensors[end]); end++ {
			g.written[tensors[end]] = true
		}
		if end == first {
			continue
		}
		if err := g.store.Backend.Zero(g.Of(tensors[first:end]...)); err != nil {
			return err
		}
		first = end
	}
	return nil
}
