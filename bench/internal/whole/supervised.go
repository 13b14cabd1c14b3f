package whole

import (
	"math/rand/v2"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// learningRate is low, so that a model does not learn its one batch by heart within a run. The peers repeat it.
const learningRate = 1e-4

// Supervised trains a model on one random batch.
type Supervised struct {
	Losses []float64 // of each step so far

	device    ops.Device
	optimizer *nn.Optimizer
	loss      *ops.Node
	vm        gorgonia.VM
}

// NewSupervised builds the graph for a batch of so many sequences and tokens.
func NewSupervised(model *nn.Model, sequences, tokens int) (*Supervised, error) {
	optimizer, err := nn.NewAdamW(model, nn.DefaultAdamW(learningRate))
	if err != nil {
		return nil, err
	}
	g := gorgonia.NewGraph()
	if err := optimizer.Attach(g); err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(0, 0))
	ids := func(name string) *ops.Node {
		values := tensor.WithBacking(IDs(random, sequences*tokens, model.Config().Vocab))
		return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(sequences, tokens), values), gorgonia.WithName(name))
	}
	hidden, err := model.Hidden(ids("inputs"))
	if err != nil {
		return nil, err
	}
	loss, err := ops.CrossEntropy(model.Head(g), hidden, ids("targets"), ops.WithDevice(model.Device()))
	if err != nil {
		return nil, err
	}
	if _, err := gorgonia.Grad(loss, model.Parameters(g)...); err != nil {
		return nil, err
	}
	return &Supervised{device: model.Device(), optimizer: optimizer, loss: loss, vm: gorgonia.NewTapeMachine(g)}, nil
}

// Step runs the forward pass, cross-entropy, the backward pass, clipping and AdamW, and waits for them.
func (s *Supervised) Step() error {
	if err := ops.Run(s.vm); err != nil {
		return err
	}
	if _, err := s.optimizer.Step(); err != nil {
		return err
	}
	loss, err := ops.Values[float64](s.loss)
	if err != nil {
		return err
	}
	s.Losses = append(s.Losses, loss...)
	return s.device.Sync()
}
