package main

import (
	"math/rand/v2"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

const largeModelRow, largeModelTokens = "llama8b", 8192

// largeModelStep times supervised steps with LoRA, on one batch.
func largeModelStep(on device, steps int, r *report) error {
	w := workload{Model: shape(128256, 4096, 14336, 32, 32, 8), Rank: 16}
	w.Model.TiedHead = false
	model, err := w.build(on)
	if err != nil {
		return err
	}
	model.SetRecompute(true)
	optimizer, err := nn.NewAdamW(model, nn.DefaultAdamW(1e-4))
	if err != nil {
		return err
	}
	g := gorgonia.NewGraph()
	if err := optimizer.Attach(g); err != nil {
		return err
	}
	loss, err := addLoss(g, model)
	if err != nil {
		return err
	}
	vm := gorgonia.NewTapeMachine(g)
	var times, losses []float64
	for range 1 + steps {
		seconds, err := timed(func() error { return train(vm, optimizer, on) })
		if err != nil {
			return err
		}
		value, err := ops.Values[float64](loss)
		if err != nil {
			return err
		}
		times, losses = append(times, seconds), append(losses, value[0])
	}
	seconds := median(times[1:])
	r.note("%s: a LoRA step on %d tokens takes %.0f ms (%.0f tokens a second) in %.1f GiB; the loss goes from %.2f to %.2f.",
		largeModelRow, largeModelTokens, 1e3*seconds, largeModelTokens/seconds, float64(on.Stats().InUse)/(1<<30), losses[0], losses[steps])
	return nil
}

func train(vm gorgonia.VM, optimizer *nn.AdamW, on device) error {
	if err := ops.Run(vm); err != nil {
		return err
	}
	if _, err := optimizer.Step(); err != nil {
		return err
	}
	return on.Sync()
}

func addLoss(g *gorgonia.ExprGraph, model *nn.Model) (*ops.Node, error) {
	random := rand.New(rand.NewPCG(0, 0))
	ids := func(name string) *ops.Node {
		values := randomIDs(random, largeModelTokens, model.Config().Vocab)
		return gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(1, len(values)), tensor.WithBacking(values)), gorgonia.WithName(name))
	}
	hidden, err := model.Hidden(ids("inputs"))
	if err != nil {
		return nil, err
	}
	loss, err := ops.CrossEntropy(model.Head(g), hidden, ids("targets"), ops.WithDevice(model.Device()))
	if err != nil {
		return nil, err
	}
	_, err = gorgonia.Grad(loss, model.Parameters(g)...)
	return loss, err
}
