package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// call is a valid LinearLogProb with N = 6, H = 8 and V = 11, for a test to spoil.
type call struct {
	*testenv.Graph
	nodes
}

func (c *call) with(opt ...ops.Option) { c.opts = append(c.opts, opt...) }

func (c *call) input(dtype tensor.Dtype, shape ...int) *ops.Node {
	return gorgonia.NewTensor(c.ExprGraph, dtype, len(shape), gorgonia.WithShape(shape...), gorgonia.WithName("spoiled"))
}

func newCall(t *testing.T, env testenv.Env) *call {
	g := env.Graph(t)
	return &call{g, fixedProblem().build(g)}
}

func TestConstructionErrors(t *testing.T) {
	for want, spoil := range map[string]func(*call){
		"hidden is nil":                 func(c *call) { c.hidden = nil },
		"targets is nil":                func(c *call) { c.targets = nil },
		"Head.Weight is nil":            func(c *call) { c.head.Weight = nil },
		"hidden has dtype int":          func(c *call) { c.hidden = c.input(tensor.Int, 6, 8) },
		"hidden has dtype float64, but": func(c *call) { c.hidden = c.input(tensor.Float64, 6, 8) },
		"hidden is a scalar":            func(c *call) { c.hidden = c.input(tensor.Float32) },
		"hidden has shape (6, 9)":       func(c *call) { c.hidden = c.input(tensor.Float32, 6, 9) },
		"(0, 8), which is empty":        func(c *call) { c.hidden = c.input(tensor.Float32, 0, 8) },
		"beyond the limits": func(c *call) {
			c.hidden = c.input(tensor.Float32, 1<<30, 1<<30, 1<<30, 8)
		},
		"rows, beyond the limit": func(c *call) { c.hidden = c.input(tensor.Float32, 1<<16, 1<<16, 8) },
		"hidden has no shape": func(c *call) {
			c.hidden = gorgonia.NewMatrix(c.ExprGraph, tensor.Float32)
		},
		"hidden is a statement": func(c *call) {
			c.hidden = gorgonia.Read(c.hidden, new(gorgonia.Value))
		},
		"Head.Weight has shape (88)":        func(c *call) { c.head.Weight = c.input(tensor.Float32, 88) },
		"[H,V] with Transposed true":        func(c *call) { c.head.Transposed = true },
		"Head.Bias has shape (10)":          func(c *call) { c.head.Bias = c.input(tensor.Float32, 10) },
		"Head.Bias has dtype float64":       func(c *call) { c.head.Bias = c.input(tensor.Float64, 11) },
		"Head.Vocab is 12":                  func(c *call) { c.head.Vocab = 12 },
		"Head.Vocab is -1":                  func(c *call) { c.head.Vocab = -1 },
		"Head.Scale is NaN":                 func(c *call) { c.head.Scale = math.NaN() },
		"Head.Softcap is -1":                func(c *call) { c.head.Softcap = -1 },
		"targets has dtype float32":         func(c *call) { c.targets = c.input(tensor.Float32, 6) },
		"targets has shape (6, 1), want (6": func(c *call) { c.targets = c.input(tensor.Int, 6, 1) },
		"targets belongs to another graph": func(c *call) {
			c.targets = c.Env.Graph(t).Ints("t", make([]int, 6))
		},
		"option 1 is nil":                              func(c *call) { c.with(nil) },
		"the mask is nil":                              func(c *call) { c.with(ops.WithMask(nil)) },
		"the mask has shape (5)":                       func(c *call) { c.with(ops.WithMask(c.input(tensor.Bool, 5))) },
		"the mask are the same node":                   func(c *call) { c.with(ops.WithMask(c.targets)) },
		"temperature is 0":                             func(c *call) { c.with(ops.WithTemperature(0)) },
		"temperature is 1e-38":                         func(c *call) { c.with(ops.WithTemperature(1e-38)) },
		"Head.Scale is 1e+38":                          func(c *call) { c.head.Scale = 1e38 },
		"Head.Softcap is 1e-50":                        func(c *call) { c.head.Softcap = 1e-50 },
		"targets and the candidates are the same node": func(c *call) { c.with(ops.WithCandidates(c.targets)) },
		"temperature is -1":                            func(c *call) { c.with(ops.WithTemperature(-1)) },
		"temperature is +Inf":                          func(c *call) { c.with(ops.WithTemperature(math.Inf(1))) },
		"both WithTemperature and": func(c *call) {
			c.with(ops.WithTemperature(1), ops.WithRowTemperature(c.input(tensor.Float32, 6)))
		},
		"workspace is 0 bytes":          func(c *call) { c.with(ops.WithWorkspace(0)) },
		"workspace too small":           func(c *call) { c.with(ops.WithWorkspace(8)) },
		"WithTopK is for Sample":        func(c *call) { c.with(ops.WithTopK(2)) },
		"WithRawLogits is not honoured": func(c *call) { c.with(ops.WithRawLogits()) },
		"the candidates is nil":         func(c *call) { c.with(ops.WithCandidates(nil)) },
		"the candidates has shape (5, 2)": func(c *call) {
			c.with(ops.WithCandidates(c.input(tensor.Int, 5, 2)))
		},
		"the candidates has shape (0)": func(c *call) { c.with(ops.WithCandidates(c.input(tensor.Int, 0))) },
	} {
		t.Run(want, func(t *testing.T) {
			c := newCall(t, testenv.Best(t))
			spoil(c)
			_, err := ops.LinearLogProb(c.head, c.hidden, c.targets, c.opts...)
			require.ErrorContains(t, err, want)
			require.ErrorContains(t, err, "LinearLogProb: ")
		})
	}
}

func TestConstructionErrorsOfOtherOps(t *testing.T) {
	c := newCall(t, testenv.Best(t))
	top := func(targets *ops.Node, k int, opts ...ops.Option) error {
		_, err := ops.TopLogProbs(c.head, c.hidden, targets, k, opts...)
		return err
	}
	sample := func(seeds *ops.Node, opts ...ops.Option) error {
		_, err := ops.Sample(c.head, c.hidden, seeds, opts...)
		return err
	}
	failed := func(_ *ops.Node, err error) error { return err }
	for want, err := range map[string]error{
		"k is 12":                            top(c.targets, 12),
		"k is -1":                            top(c.targets, -1),
		"nothing to compute":                 top(nil, 0),
		"WithIgnoreIndex is given without":   top(nil, 1, ops.WithIgnoreIndex(0)),
		"WithCandidates is not honoured":     top(nil, 1, ops.WithCandidates(c.targets)),
		"seeds is nil":                       sample(nil),
		"top-p is 0,":                        sample(c.targets, ops.WithTopP(0)),
		"top-p is 1.5":                       sample(c.targets, ops.WithTopP(1.5)),
		"top-k is 12":                        sample(c.targets, ops.WithTopK(12)),
		"both WithTopP and":                  sample(c.targets, ops.WithTopP(1), ops.WithRowTopP(c.hidden)),
		"Sample: option WithIgnoreIndex":     sample(c.targets, ops.WithIgnoreIndex(0)),
		"ids has shape (0), which is empty":  failed(ops.CandidateLogits(c.head, c.hidden, c.input(tensor.Int, 0))),
		"CandidateLogProbs: ids is nil":      failed(ops.CandidateLogProbs(c.head, c.hidden, nil)),
		"LogProbFromLogits: logits is nil":   failed(ops.LogProbFromLogits(nil, c.targets)),
		"SelectRows: option WithTemperature": failed(ops.SelectRows(c.hidden, c.targets, ops.WithTemperature(1))),
		"SelectRows: indices is nil":         failed(ops.SelectRows(c.hidden, nil)),
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestRunErrors(t *testing.T) {
	spoiledAt := func(row int, good, bad float64) []float64 {
		values := slices.Repeat([]float64{good}, 6)
		values[row] = bad
		return values
	}
	logProb := func(c *call) { c.Must(ops.LinearLogProb(c.head, c.hidden, c.targets, c.opts...)) }
	among := func(ids *ops.Node, c *call) {
		c.targets = c.Ints("ones", slices.Repeat([]int{1}, 6))
		c.with(ops.WithCandidates(ids))
		logProb(c)
	}
	sample := func(c *call) {
		_, err := ops.Sample(c.head, c.hidden, c.targets, c.opts...)
		require.NoError(t, err)
	}
	for want, build := range map[string]func(*call){
		"at position [2]: target id 11 is outside the vocabulary of 11": func(c *call) {
			c.targets = c.Ints("bad", []int{0, 0, 11, 0, 0, 0})
			logProb(c)
		},
		"at position [0]: target id 4294967297 is outside": func(c *call) {
			c.targets = c.Ints("bad", []int{1<<32 + 1, 0, 0, 0, 0, 0})
			logProb(c)
		},
		"at position [4]: temperature is 0": func(c *call) {
			c.with(ops.WithRowTemperature(c.Floats("bad", spoiledAt(4, 1, 0))))
			logProb(c)
		},
		"at position [1]: the mask is NaN": func(c *call) {
			c.with(ops.WithMask(c.Floats("bad", spoiledAt(1, 1, math.NaN()))))
			logProb(c)
		},
		"every token is forbidden": func(c *call) {
			c.head.Bias = c.Resident("bad", slices.Repeat([]float64{negInf}, 11))
			logProb(c)
		},
		"hidden: its value is float64": func(c *call) {
			logProb(c)
			require.NoError(t, gorgonia.Let(c.hidden, 1.5))
		},
		"Head.Weight: its value is float32 of shape (8, 11)": func(c *call) {
			w := c.Dense(make([]float64, 88), 11, 8)
			require.NoError(t, gorgonia.Let(c.head.Weight, w))
			require.NoError(t, w.T())
			logProb(c)
		},
		"target id 1 is not among the candidates": func(c *call) { among(c.Ints("ids", []int{0, 2}), c) },
		"id 1 is repeated":                        func(c *call) { among(c.Ints("ids", []int{1, 2, 1}), c) },
		"id -1, entry 1 of the candidates":        func(c *call) { among(c.Ints("ids", []int{1, -1}), c) },
		"at position [5]: the list in ids is empty": func(c *call) {
			c.Must(ops.CandidateLogits(c.head, c.hidden, c.Ints("ids", []int{1, 1, 1, 1, 1, -1}, 6, 1), c.opts...))
		},
		"id 11, entry 0 of ids, is outside": func(c *call) {
			c.Must(ops.CandidateLogProbs(c.head, c.hidden, c.Ints("ids", []int{11}), c.opts...))
		},
		"at position [3]: top-p is 2": func(c *call) {
			c.with(ops.WithRowTopP(c.Floats("bad", spoiledAt(3, 1, 2))))
			sample(c)
		},
		"at position [3]: a logit is NaN": func(c *call) {
			x := make([]float64, 48)
			x[3*8+2] = math.NaN()
			c.hidden = c.Resident("bad", x, 6, 8)
			sample(c)
		},
		"index 6 is outside the 6 rows": func(c *call) {
			c.Must(ops.SelectRows(c.hidden, c.Ints("indices", []int{0, 6}), c.opts...))
		},
	} {
		t.Run(want, func(t *testing.T) {
			testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
				c := newCall(t, env)
				build(c)
				require.ErrorContains(t, c.Try(), want)
			})
		})
	}
}

func TestAGraphRunsAgainAfterAnError(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		p := fixedProblem()
		in := p.build(g)
		logProb := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...))
		good := p.targets[0]
		p.targets[0] = 99
		require.Error(t, g.Try())
		p.targets[0] = good
		g.Run()
		g.Near(p.solve().logProb, logProb)
	})
}

func TestValuesErrors(t *testing.T) {
	c := newCall(t, testenv.Best(t))
	_, err := ops.Values[float32](nil)
	require.ErrorContains(t, err, "nil")
	_, err = ops.Values[float32](c.Must(ops.LinearLogProb(c.head, c.hidden, c.targets, c.opts...)))
	require.ErrorContains(t, err, "no value yet")
	_, err = ops.Values[int](c.hidden)
	require.ErrorContains(t, err, "x is float32, which int cannot hold")
	_, err = ops.Values[int32](c.Ints("large", []int{1<<40 + 5}))
	require.ErrorContains(t, err, "int32 cannot hold 1099511627781")
	require.ErrorContains(t, ops.Run(nil), "nil")
	require.ErrorContains(t, ops.Check(nil), "nil")
}
