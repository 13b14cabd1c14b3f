package main

import (
	"math/rand/v2"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// learningRate is low, so that the model does not learn its one batch by heart
// within a run. The peers repeat it.
const learningRate = 1e-4

func (m modelShape) job() job { return job{Kind: wholeModel, Model: m} }

// ours returns the contender whose call is one step of pretraining: forward,
// cross-entropy, backward, clipping and AdamW.
func (m modelShape) ours(on ops.Device) (*contender, error) {
	model, err := nn.New(nn.Config{
		Vocab: m.V, Hidden: m.H, FeedForward: m.FeedForward, Layers: m.Layers, Heads: m.Heads, Context: m.T, TiedHead: true,
	}, on, 1)
	if err != nil {
		return nil, err
	}
	optimiser, err := nn.NewAdamW(model, nn.DefaultAdamW(learningRate))
	if err != nil {
		return nil, err
	}
	g := gorgonia.NewGraph()
	loss, err := m.addLoss(g, model)
	if err != nil {
		return nil, err
	}
	vm := gorgonia.NewTapeMachine(g)
	var losses []float64
	step := func() error {
		if err := ops.Run(vm); err != nil {
			return err
		}
		if err := optimiser.Accumulate(g); err != nil {
			return err
		}
		if _, err := optimiser.Step(); err != nil {
			return err
		}
		value, err := ops.Values[float64](loss)
		if err != nil {
			return err
		}
		losses = append(losses, value...)
		return on.Sync()
	}
	return timed(step, func() (findings, error) {
		return findings{Losses: []float64{losses[0], losses[len(losses)-1]}}, nil
	})
}

// addLoss adds the cross-entropy of a random batch to g, with its gradients.
func (m modelShape) addLoss(g *gorgonia.ExprGraph, model *nn.Model) (*ops.Node, error) {
	random := rand.New(rand.NewPCG(0, 0))
	ids := func(name string) *ops.Node {
		return gorgonia.NodeFromAny(g, dense(randomIDs(random, m.B*m.T, m.V), m.B, m.T), gorgonia.WithName(name))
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
	return loss, ops.Check(g)
}
