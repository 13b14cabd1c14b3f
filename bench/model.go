package main

import (
	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func (m modelShape) job() job { return job{Kind: wholeModel, Model: m} }

// ours returns the contender whose call is one step of pretraining.
func (m modelShape) ours(on ops.Device) (*contender, error) {
	model, err := nn.New(nn.Config{
		Vocab: m.V, Hidden: m.H, FeedForward: m.FeedForward, Layers: m.Layers, Heads: m.Heads, Context: m.T,
		TiedHead: true,
	}, on, 1)
	if err != nil {
		return nil, err
	}
	s, err := whole.NewSupervised(model, m.B, m.T)
	if err != nil {
		return nil, err
	}
	return timed(s.Step, func() (findings, error) {
		return findings{Losses: []float64{s.Losses[0], s.Losses[len(s.Losses)-1]}}, nil
	})
}
