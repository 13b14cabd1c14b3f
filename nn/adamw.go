package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// ErrNotFinite means that a gradient or a weight is NaN or infinite. Whatever
// returns it has changed no weight and no file.
var ErrNotFinite = errors.New("NaN or infinite")

// AdamWConfig holds the settings of [AdamW]. Start from [DefaultAdamW].
type AdamWConfig struct {
	Rate         float64
	Beta1, Beta2 float64
	Eps          float64
	Decay        float64 // decoupled weight decay, of all but the norm weights
	MaxNorm      float64 // a larger gradient is scaled down to this global norm; 0 means no bound

	// Reduce, if set, is called at the start of every Step to sum gradients over
	// all processes in place. gradients is one Float32 vector on the model's
	// device, and zero if this process has accumulated nothing.
	Reduce func(gradients tensor.Tensor) error
}

// DefaultAdamW returns PyTorch's betas and eps, with no decay and a MaxNorm of 1.
func DefaultAdamW(rate float64) AdamWConfig {
	return AdamWConfig{Rate: rate, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, MaxNorm: 1}
}

func (c AdamWConfig) check() error {
	for _, setting := range []struct {
		name         string
		value, below float64
	}{
		{"Rate", c.Rate, math.MaxFloat32}, {"Beta1", c.Beta1, 1}, {"Beta2", c.Beta2, 1},
		{"Decay", c.Decay, math.MaxFloat32}, {"MaxNorm", c.MaxNorm, math.MaxFloat32},
	} {
		if !(setting.value >= 0 && setting.value < setting.below) {
			return fmt.Errorf("%s is %v, want at least 0 and below %.2g", setting.name, setting.value, setting.below)
		}
	}
	if !positive(c.Eps) {
		return fmt.Errorf("a positive, finite Eps is wanted, but it is %v: start from DefaultAdamW", c.Eps)
	}
	return nil
}

// AdamW trains a [Model] by the rule of arXiv 1711.05101. It sums the gradients of
// micro-batches, clips the sum and updates the weights, all on the model's device.
type AdamW struct {
	model *Model
	cfg   AdamWConfig
	steps int

	sum         kernel.Buffer
	sumTensor   tensor.Tensor
	accumulated bool // otherwise sum holds anything

	mean, square kernel.Buffer // the moments
}

// NewAdamW returns an optimiser for m.
func NewAdamW(m *Model, cfg AdamWConfig) (*AdamW, error) {
	o, err := newAdamW(m, cfg)
	if err != nil {
		return nil, graph.Fail("nn.NewAdamW", err)
	}
	return o, nil
}

func newAdamW(m *Model, cfg AdamWConfig) (*AdamW, error) {
	if err := cmp.Or(m.check(), cfg.check()); err != nil {
		return nil, err
	}
	if m.frozen {
		return nil, errors.New("the model is frozen")
	}
	memory, size := allocator{backend: m.backend}, m.layout.size()
	o := &AdamW{
		model: m, cfg: cfg,
		sum: memory.take(kernel.Float32, size), mean: memory.take(kernel.Float32, size), square: memory.take(kernel.Float32, size),
	}
	if err := memory.done(); err != nil {
		return nil, err
	}
	o.sumTensor = graph.Wrap(m.backend, o.sum, tensor.Shape{size})
	return o, cmp.Or(m.backend.Zero(o.mean), m.backend.Zero(o.square))
}

// SetRate changes the rate of later steps, for a schedule.
func (o *AdamW) SetRate(rate float64) error {
	cfg := o.cfg
	cfg.Rate = rate
	if err := cfg.check(); err != nil {
		return graph.Fail("AdamW.SetRate", err)
	}
	o.cfg = cfg
	return nil
}

// Steps returns how many updates have been made.
func (o *AdamW) Steps() int { return o.steps }

// Accumulate adds the gradients from the last run of g to those of the next Step.
func (o *AdamW) Accumulate(g *gorgonia.ExprGraph) error {
	return graph.Fail("AdamW.Accumulate", o.accumulate(g))
}

func (o *AdamW) accumulate(g *gorgonia.ExprGraph) error {
	m := o.model
	if err := m.check(); err != nil {
		return err
	}
	// Find them all first, so that a mistake leaves the sum as it was.
	grads := make([]kernel.Buffer, 0, 4)
	for _, block := range m.layout.blocks {
		grad, err := m.gradient(g, block)
		if err != nil {
			return err
		}
		grads = append(grads, grad)
	}
	for i, block := range m.layout.blocks {
		var err error
		if sum := block.of(o.sum); o.accumulated {
			err = m.backend.Add(sum, sum, grads[i])
		} else {
			err = m.backend.Copy(sum, grads[i])
		}
		if err != nil {
			return err
		}
	}
	o.accumulated = true
	return nil
}

// Step updates the weights by the accumulated gradients, and returns their norm
// before clipping. It discards them even if it fails. A norm that is not finite
// is an [ErrNotFinite], and the weights and moments stay as they were.
func (o *AdamW) Step() (norm float64, err error) {
	norm, err = o.step()
	o.accumulated = false
	return norm, graph.Fail("AdamW.Step", err)
}

func (o *AdamW) step() (float64, error) {
	if err := o.reduce(); err != nil {
		return 0, err
	}
	m, cfg := o.model, &o.cfg
	squares, err := m.backend.SumSquares(o.sum)
	if err != nil {
		return 0, err
	}
	norm, scale := math.Sqrt(squares), 1.0
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		return norm, fmt.Errorf("the gradient is %w, so no weight was changed", ErrNotFinite)
	}
	if cfg.MaxNorm > 0 && norm > cfg.MaxNorm {
		scale = cfg.MaxNorm / norm
	}
	o.steps++
	update := func(lo, hi int, decay float64, rounded kernel.Buffer) error {
		return m.backend.AdamW(kernel.AdamWJob{
			Param: m.master.Slice(lo, hi), M: o.mean.Slice(lo, hi), V: o.square.Slice(lo, hi), Grad: o.sum.Slice(lo, hi), Narrow: rounded,
			Rate: cfg.Rate, Beta1: cfg.Beta1, Beta2: cfg.Beta2, Eps: cfg.Eps, Decay: decay, GradScale: scale, Step: o.steps,
		})
	}
	return norm, cmp.Or(
		update(0, m.layout.matrices(), cfg.Decay, m.rounded),
		update(m.layout.matrices(), m.layout.size(), 0, kernel.Buffer{}),
	)
}

// reduce completes the sum.
func (o *AdamW) reduce() error {
	switch err := o.model.check(); {
	case err != nil:
		return err
	case o.cfg.Reduce == nil && o.accumulated:
		return nil
	case o.cfg.Reduce == nil:
		return errors.New("there are no gradients: call Accumulate first")
	case !o.accumulated:
		if err := o.model.backend.Zero(o.sum); err != nil {
			return err
		}
	}
	return o.cfg.Reduce(o.sumTensor)
}
