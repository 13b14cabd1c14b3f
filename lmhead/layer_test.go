package lmhead_test

import (
	"cmp"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/reference"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/lmhead"
	"github.com/logitless/logitless/ops"
)

func transposed(t reference.Tensor) reference.Tensor {
	rows, cols := t.Shape[0], t.Shape[1]
	out := reference.Tensor{Shape: []int{cols, rows}, Data: make([]float64, len(t.Data))}
	for i, x := range t.Data {
		out.Data[i%cols*rows+i/cols] = x
	}
	return out
}

// The log-probabilities of Dense's logits, and their gradients, are PyTorch's.
func TestDenseReference(t *testing.T) {
	file, err := reference.Load("logprob")
	require.NoError(t, err)
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		for i, c := range file.Cases {
			p := c.Params
			if p.RowTemperature || c.Name == "large_logits" {
				continue
			}
			t.Run(c.Name, func(t *testing.T) {
				g := env.Graph(t)
				input := func(name string, x reference.Tensor) *ops.Node { return g.Resident(name, x.Data, x.Shape...) }
				head := ops.Head{Transposed: i%2 == 1, Vocab: p.Vocab, Scale: p.Scale, Softcap: p.Softcap}
				weight, dWeight := file.Inputs["weight"], c.Want["d_weight"]
				if head.Transposed {
					weight, dWeight = transposed(weight), transposed(dWeight)
				}
				head.Weight = input("weight", weight)
				if p.Bias {
					head.Bias = input("bias", file.Inputs["bias"])
				}
				hidden := input("hidden", file.Inputs["hidden"])

				logits := g.Must(lmhead.Dense{Head: head, Device: env.Device}.Forward(hidden))
				assert.EqualValues(t, []int{5, 7, cmp.Or(p.Vocab, 29)}, logits.Shape())
				targets := g.Ints("targets", reference.As[int](file.Inputs["targets"]), 5, 7)
				logProb := g.Must(ops.LogProbFromLogits(logits, targets, ops.WithTemperature(cmp.Or(p.Temperature, 1))))
				g.Grad(g.Dot(logProb, file.Inputs["g_logprob"].Data), hidden, head.Weight, head.Bias)
				g.Run()

				g.Near(c.Want["logprob"].Data, logProb)
				g.GradNear(c.Want["d_hidden"].Data, hidden)
				g.GradNear(dWeight.Data, head.Weight)
				if p.Bias {
					g.GradNear(c.Want["d_bias"].Data, head.Bias)
				}
			})
		}
	})
}

func TestDenseOnOneRowAndTwice(t *testing.T) {
	g := hostGraph(t)
	head := ops.Head{
		Weight: g.Floats("w", []float64{1, 0, 0, 1, 1, 1}, 3, 2), Bias: g.Floats("b", []float64{0, math.Inf(-1), 1}),
	}
	first := g.Must(lmhead.Dense{Head: head}.Forward(g.Floats("x", []float64{2, 3})))
	second := g.Must(lmhead.Dense{Head: head}.Forward(g.Floats("y", []float64{5, 7})))
	g.Run()
	g.Near([]float64{2, math.Inf(-1), 6}, first)
	g.Near([]float64{5, math.Inf(-1), 13}, second)
}

func TestLayerErrors(t *testing.T) {
	g := hostGraph(t)
	dense := lmhead.Dense{Head: ops.Head{Weight: g.random("w", 5, 3)}}
	for want, c := range map[string]struct {
		layer  lmhead.Layer
		hidden *ops.Node
	}{
		"Identity: hidden is nil":   {lmhead.Identity{}, nil},
		"Dense: hidden is nil":      {dense, nil},
		"hidden is a scalar":        {dense, gorgonia.NewScalar(g.ExprGraph, g.Dtype)},
		"hidden has shape (2, 4)":   {dense, g.random("wide", 2, 4)},
		"Dense: Head.Weight is nil": {lmhead.Dense{}, g.random("x", 2, 3)},
		"another graph":             {dense, hostGraph(t).random("x", 2, 3)},
	} {
		_, err := c.layer.Forward(c.hidden)
		assert.ErrorContains(t, err, want)
	}
}
