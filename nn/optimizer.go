package nn

import (
	"cmp"
	"errors"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/optim"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/room"
)

// ErrNotFinite means that a gradient or a weight is NaN or infinite. Whatever
// returns it has changed no weight and no file.
var ErrNotFinite = checkpoint.ErrNotFinite

// Optimizer trains a [Model]. It sums the gradients of micro-batches, clips the sum, and
// updates each tensor by its [Rule], all on the model's device.
type Optimizer struct {
	model   *Model
	version int // of the model's store
	cfg     OptimizerConfig

	updater   *optim.Updater
	sum       *optim.Sum
	sumTensor tensor.Tensor
}

// AdamW is an [Optimizer] by the name of its default rule.
type AdamW = Optimizer

// NewOptimizer returns an optimiser for the tensors of m that are not frozen.
func NewOptimizer(m *Model, cfg OptimizerConfig) (*Optimizer, error) {
	o, err := newOptimizer(m, cfg)
	return o, graph.Fail("nn.NewOptimizer", err)
}

// NewAdamW is [NewOptimizer].
func NewAdamW(m *Model, cfg AdamWConfig) (*AdamW, error) { return NewOptimizer(m, cfg) }

func newOptimizer(m *Model, cfg OptimizerConfig) (*Optimizer, error) {
	if err := cmp.Or(m.checkMutable(), cfg.check()); err != nil {
		return nil, err
	}
	store := m.store
	if store.TrainingSize() == 0 {
		return nil, errors.New("every tensor of the model is frozen")
	}
	groups, err := cfg.groupsOf(m)
	if err != nil {
		return nil, err
	}
	const copies = 4 // in float32, about: the weights, their gradient and two moments
	if _, err := room.Make(store.Backend, copies*store.TrainingSize()*kernel.Float32.Size()); err != nil {
		return nil, err
	}
	updater, err := optim.New(store, groups)
	if err != nil {
		return nil, err
	}
	store.MarkChanged(m.trainable()...)
	return &Optimizer{
		model: m, version: store.Version(), cfg: cfg, updater: updater, sum: updater.Sum,
		sumTensor: graph.Wrap(store.Backend, updater.Sum.Flat, tensor.Shape{store.TrainingSize()}),
	}, nil
}

func (o *Optimizer) check() error {
	if o == nil || o.model == nil {
		return errors.New("the optimiser is nil or empty: get one from NewOptimizer")
	}
	return o.model.checkVersion("optimiser", o.version)
}

func (o *Optimizer) checkGraph(g *gorgonia.ExprGraph) error {
	if err := o.check(); err != nil {
		return err
	}
	return o.model.checkGraph(g)
}

// SetRate changes the rate of later steps, for a schedule. Every group's rate is a multiple of it.
func (o *Optimizer) SetRate(rate float64) error {
	if err := checkAmount("Rate", rate); err != nil {
		return graph.Fail("Optimizer.SetRate", err)
	}
	o.cfg.Rate = rate
	return nil
}

// Steps returns how many updates have been made.
func (o *Optimizer) Steps() int {
	if o == nil || o.updater == nil {
		return 0
	}
	return o.updater.Steps()
}

// Accumulate adds the gradients from the last run of g to those of the next Step.
// For a graph that is attached to o, each run has done so already.
func (o *Optimizer) Accumulate(g *gorgonia.ExprGraph) error {
	return graph.Fail("Optimizer.Accumulate", o.accumulate(g))
}

func (o *Optimizer) accumulate(g *gorgonia.ExprGraph) error {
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
	o.sum.Expect()
	return o.sum.Receive(func(sum *params.Gradients) error { return sum.Add(gradients) })
}

// Discard drops the gradients that have been accumulated since the last Step.
func (o *Optimizer) Discard() {
	if o != nil && o.sum != nil {
		o.sum.Discard()
	}
}

// Step updates the weights by the accumulated gradients, and returns their norm
// before clipping. It discards them even if it fails. A norm that is not finite
// is an [ErrNotFinite], and the weights and the state stay as they were. If a rule
// fails, o neither steps nor is saved again until [Optimizer.Restore].
func (o *Optimizer) Step() (norm float64, err error) {
	defer o.Discard()
	if err := o.reduce(); err != nil {
		return 0, graph.Fail("Optimizer.Step", err)
	}
	defer o.model.store.Change()()
	norm, err = o.updater.Step(o.cfg.Rate, o.cfg.MaxNorm)
	return norm, graph.Fail("Optimizer.Step", err)
}

// reduce completes the sum.
func (o *Optimizer) reduce() error {
	if err := o.check(); err != nil {
		return err
	}
	if err := o.sum.Complete(); err != nil {
		return err
	}
	if o.cfg.Reduce != nil {
		return o.cfg.Reduce(o.sumTensor)
	}
	if !o.sum.Pending() {
		return errors.New("there are no gradients: call Accumulate first, " +
			"or run an attached graph that has been through gorgonia.Grad")
	}
	return nil
}
