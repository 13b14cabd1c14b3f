package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// ErrNotFinite means that a gradient or a weight is NaN or infinite. Whatever
// returns it has changed no weight and no file.
var ErrNotFinite = checkpoint.ErrNotFinite

// AdamWConfig holds the settings of [AdamW]. Start from [DefaultAdamW].
type AdamWConfig struct {
	Rate         float64
	Beta1, Beta2 float64
	Eps          float64
	Decay        float64 // decoupled weight decay, of all but vectors, such as biases and norm weights
	MaxNorm      float64 // a larger gradient is scaled down to this global norm; 0 means no bound

	// Reduce, if set, is called at the start of every Step to sum gradients over
	// all processes in place. gradients is one Float32 vector on the model's
	// device, in the order of [Model.Trainable], and zero if this process has accumulated nothing.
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
	model   *Model
	version int // of the model's store
	cfg     AdamWConfig
	steps   int

	sum          *gradientSum
	flatSum      kernel.Buffer
	sumTensor    tensor.Tensor
	mean, square params.View // the moments
}

// NewAdamW returns an optimiser for the tensors of m that are not frozen.
func NewAdamW(m *Model, cfg AdamWConfig) (*AdamW, error) {
	o, err := newAdamW(m, cfg)
	if err != nil {
		return nil, graph.Fail("nn.NewAdamW", err)
	}
	return o, nil
}

func newAdamW(m *Model, cfg AdamWConfig) (*AdamW, error) {
	if err := cmp.Or(m.checkMutable(), cfg.check()); err != nil {
		return nil, err
	}
	store, size := m.store, m.store.TrainingSize()
	if size == 0 {
		return nil, errors.New("every tensor of the model is frozen")
	}
	for _, run := range store.Runs() {
		if _, err := store.Master(run); err != nil {
			return nil, fmt.Errorf("the float32 copy of %d parameters: %w", size, err)
		}
	}
	store.MarkChanged(m.trainable()...)
	memory := kernel.Allocator{Memory: store.Backend}
	sum, mean, square := memory.Take(kernel.Float32, size), memory.Take(kernel.Float32, size), memory.Take(kernel.Float32, size)
	if err := memory.Done(); err != nil {
		return nil, fmt.Errorf("the gradients and moments of %d parameters: %w", size, err)
	}
	return &AdamW{
		model: m, version: store.Version(), cfg: cfg, mean: store.Split(mean), square: store.Split(square),
		sum: &gradientSum{gradients: store.NewGradients(store.Split(sum))}, flatSum: sum, sumTensor: graph.Wrap(store.Backend, sum, tensor.Shape{size}),
	}, errors.Join(store.Backend.Zero(mean), store.Backend.Zero(square))
}

func (o *AdamW) check() error {
	if o == nil || o.model == nil {
		return errors.New("the optimiser is nil or empty: get one from NewAdamW")
	}
	return o.model.checkVersion("optimiser", o.version)
}

func (o *AdamW) checkGraph(g *gorgonia.ExprGraph) error {
	if err := o.check(); err != nil {
		return err
	}
	return o.model.checkGraph(g)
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
// For a graph that is attached to o, each run has done so already.
func (o *AdamW) Accumulate(g *gorgonia.ExprGraph) error {
	return graph.Fail("AdamW.Accumulate", o.accumulate(g))
}

func (o *AdamW) accumulate(g *gorgonia.ExprGraph) error {
	if err := o.checkGraph(g); err != nil {
		return err
	}
	m := o.model
	if a := m.attachmentOf(g); a != nil {
		if a.optimizer != o {
			return errors.New("the graph is attached to another optimiser")
		}
		return nil
	}
	// Find them all first, so that a mistake leaves the sum as it was.
	gradients, err := m.gradientsIn(g)
	if err != nil {
		return err
	}
	o.sum.expect()
	return o.sum.receive(func(sum *params.Gradients) error { return sum.Add(gradients) })
}

// Discard drops the gradients that have been accumulated since the last Step.
func (o *AdamW) Discard() {
	if o != nil && o.sum != nil {
		o.sum.discard()
	}
}

// Step updates the weights by the accumulated gradients, and returns their norm
// before clipping. It discards them even if it fails. A norm that is not finite
// is an [ErrNotFinite], and the weights and moments stay as they were.
func (o *AdamW) Step() (norm float64, err error) {
	defer o.Discard()
	norm, err = o.step()
	return norm, graph.Fail("AdamW.Step", err)
}

func (o *AdamW) step() (float64, error) {
	if err := o.reduce(); err != nil {
		return 0, err
	}
	squares, err := o.model.store.Backend.SumSquares(o.flatSum)
	if err != nil {
		return 0, err
	}
	norm, scale := math.Sqrt(squares), 1.0
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		return norm, fmt.Errorf("the gradient is %w, so no weight was changed", ErrNotFinite)
	}
	if o.cfg.MaxNorm > 0 && norm > o.cfg.MaxNorm {
		scale = o.cfg.MaxNorm / norm
	}
	defer o.model.store.Change()()
	o.steps++
	for i, run := range o.model.store.Runs() {
		if err := o.update(i, run, scale); err != nil {
			return norm, err
		}
	}
	return norm, nil
}

func (o *AdamW) update(i int, run *params.Run, gradScale float64) error {
	store, cfg := o.model.store, &o.cfg
	master, err := store.Master(run)
	if err != nil || !run.Trains {
		return err
	}
	job := kernel.AdamWJob{
		Param: master, M: o.mean.Runs[i], V: o.square.Runs[i], Grad: o.sum.gradients.Runs[i],
		Rate: cfg.Rate, Beta1: cfg.Beta1, Beta2: cfg.Beta2, Eps: cfg.Eps, GradScale: gradScale, Step: o.steps,
	}
	if len(run.Tensors[0].Shape) > 1 {
		job.Decay = cfg.Decay
	}
	if run.Operand.Type != kernel.Float32 {
		job.Operand = run.Operand
	}
	return store.Backend.AdamW(job)
}

// reduce completes the sum.
func (o *AdamW) reduce() error {
	switch err := o.check(); {
	case err != nil:
		return err
	case o.sum.awaited != 0:
		return errIncomplete
	case o.cfg.Reduce == nil && !o.sum.received:
		return errors.New("there are no gradients: call Accumulate first, or run an attached graph that has been through gorgonia.Grad")
	}
	if err := o.sum.gradients.Complete(); err != nil || o.cfg.Reduce == nil {
		return err
	}
	return o.cfg.Reduce(o.sumTensor)
}
