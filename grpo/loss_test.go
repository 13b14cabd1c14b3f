package grpo_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestLossReference(t *testing.T) { testenv.EachCase(t, "policy", testenv.CheckPolicy) }

func TestLossFromLogProbsReference(t *testing.T) {
	testenv.EachCase(t, "policy", func(t *testing.T, c *testenv.Case) {
		batch, cfg := c.Policy()
		result, err := grpo.LossFromLogProbs(c.Must(ops.LinearLogProb(c.Head, c.Hidden, batch.Targets,
			c.Options...)), batch, cfg)
		if cfg.EntropyBonus != 0 {
			require.ErrorContains(t, err, "EntropyBonus needs the head")
			return
		}
		require.NoError(t, err)
		c.WantPolicy(result)
	})
}

// fault is a small batch on which another library's loss has gone wrong.
type fault struct {
	name                     string
	cfg                      grpo.Config
	sequences                int
	logProbs, old, ref, mask []float64
	advantages               []float64
	normalizer               float64
	loss                     float64
	gradient                 []float64
}

func with(cfg grpo.Config, change func(*grpo.Config)) grpo.Config {
	change(&cfg)
	return cfg
}

func faults() []fault {
	nan, ones := math.NaN(), []float64{-1, -1, -1, -1}
	bySequence := with(grpo.Default(), func(c *grpo.Config) { c.Aggregation = grpo.SequenceMean })
	return []fault{
		{
			name: "NaN under the mask", cfg: grpo.Default(), sequences: 1,
			logProbs: []float64{-0.9, nan, -2}, old: []float64{-1, math.Inf(-1), -2}, mask: []float64{1, 0, 1},
			advantages: []float64{1},
			loss:       -1.052585459, gradient: []float64{-0.552585459, 0, -0.5},
		},
		{
			name: "first micro-batch", cfg: grpo.Default(), sequences: 1,
			logProbs: ones[:1], advantages: []float64{1}, normalizer: 4,
			loss: -0.25, gradient: []float64{-0.25},
		},
		{
			name: "second micro-batch", cfg: grpo.Default(), sequences: 1,
			logProbs: ones[:3], advantages: []float64{-1}, normalizer: 4,
			loss: 0.75, gradient: []float64{0.25, 0.25, 0.25},
		},
		{
			name: "empty mask", cfg: grpo.Default(), sequences: 2,
			logProbs: ones, mask: make([]float64, 4), advantages: []float64{1, 5},
			gradient: make([]float64, 4),
		},
		{
			name: "empty mask by sequence", cfg: grpo.GSPO(), sequences: 2,
			logProbs: ones, mask: make([]float64, 4), advantages: []float64{1, 5},
			gradient: make([]float64, 4),
		},
		{
			name: "empty row", cfg: grpo.Default(), sequences: 2,
			logProbs: ones, mask: []float64{1, 1, 0, 0}, advantages: []float64{1, 5},
			loss: -1, gradient: []float64{-0.5, -0.5, 0, 0},
		},
		{
			name: "empty row by sequence", cfg: bySequence, sequences: 2,
			logProbs: ones, mask: []float64{1, 1, 0, 0}, advantages: []float64{1, 5},
			loss: -0.5, gradient: []float64{-0.25, -0.25, 0, 0},
		},
		{
			name: "k3 overflows", cfg: with(grpo.Default(), func(c *grpo.Config) { c.Beta, c.KL = 1, grpo.K3 }), sequences: 1,
			logProbs: []float64{-100.5}, ref: []float64{-0.5}, advantages: []float64{0},
			loss: 485165174.4, gradient: []float64{-485165194.4},
		},
		{
			name: "CISPO bounds are absolute", cfg: cispo.Default().GRPO(), sequences: 1,
			logProbs: ones[:3], old: []float64{-1 + math.Ln2, -1, -1 - 3*math.Ln2}, advantages: []float64{1},
			loss: 2.166666667, gradient: []float64{-1.0 / 6, -1.0 / 3, -5.0 / 3},
		},
		{
			name: "KL keeps the token's ratio",
			cfg:  with(grpo.Default(), func(c *grpo.Config) { c.Beta, c.Ratio = 1, grpo.PerSequence }), sequences: 1,
			logProbs: []float64{-1, -2}, old: []float64{-1.2, -1.8}, ref: []float64{-1.5, -1}, advantages: []float64{0},
			loss: 0.359098132, gradient: []float64{0.3053506895, -0.4093653765},
		},
		{
			name: "K1", cfg: with(grpo.Default(), func(c *grpo.Config) { c.Beta, c.KL = 2, grpo.K1 }), sequences: 1,
			logProbs: []float64{-1}, ref: []float64{-4}, advantages: []float64{0},
			loss: 6, gradient: []float64{6},
		},
		{
			name: "K2", cfg: with(grpo.Default(), func(c *grpo.Config) { c.Beta, c.KL = 2, grpo.K2 }), sequences: 1,
			logProbs: []float64{-1}, ref: []float64{-4}, advantages: []float64{0},
			loss: 9, gradient: []float64{6},
		},
		{
			name: "the reference is not read at Beta 0", cfg: grpo.Default(), sequences: 1,
			logProbs: []float64{-1}, ref: []float64{nan}, advantages: []float64{2},
			loss: -2, gradient: []float64{-2},
		},
	}
}

func (f fault) batch(g *testenv.Graph) grpo.Batch {
	optional := func(name string, data []float64) *ops.Node {
		if data == nil {
			return nil
		}
		return g.Floats(name, data, f.sequences, len(data)/f.sequences)
	}
	batch := grpo.Batch{
		Mask: optional("mask", f.mask), Advantages: g.Floats("advantages", f.advantages), OldLogProbs: optional("old", f.old),
		RefLogProbs: optional("ref", f.ref),
	}
	if f.normalizer != 0 {
		batch.Normalizer = g.Scalar("normalizer", f.normalizer)
	}
	return batch
}

func (f fault) want(t *testing.T, g *testenv.Graph, result *grpo.Result, gradient []float64) {
	value, relative := g.Tolerance()
	testenv.Near(t, "loss", []float64{f.loss}, g.Values(result.Loss), max(value, 1e-9)*max(math.Abs(f.loss), 1))
	testenv.Near(t, "gradient", f.gradient, gradient, max(relative, 1e-9)*testenv.Largest(f.gradient))
}

func TestFaultsFromLogProbs(t *testing.T) {
	for _, f := range faults() {
		t.Run(f.name, func(t *testing.T) {
			g := testenv.Env{Dtype: gorgonia.Float64}.Graph(t)
			logProbs := g.Floats("logProbs", f.logProbs, f.sequences, len(f.logProbs)/f.sequences)
			result, err := grpo.LossFromLogProbs(logProbs, f.batch(g), f.cfg)
			require.NoError(t, err)
			g.Grad(result.Loss, logProbs)
			g.Run()
			f.want(t, g, result, g.Values(logProbs.Deriv()))
		})
	}
}

// Row i's target is token i, whose bias is its log-probability. Token n+i takes
// the rest of the row's mass, and a hidden state of −1000 all but forbids the others.
func TestFaultsThroughTheHead(t *testing.T) {
	for _, f := range faults() {
		t.Run(f.name, func(t *testing.T) {
			testenv.Each(t, func(t *testing.T, env testenv.Env) {
				g, n := env.Graph(t), len(f.logProbs)
				x := slices.Repeat([]float64{-1000}, n*n)
				w := make([]float64, 2*n*n)
				bias := make([]float64, 2*n)
				targets := make([]int, n)
				for i, l := range f.logProbs {
					x[i*n+i], w[i*n+i], w[(n+i)*n+i], targets[i] = 0, 1, 1, i
					if math.IsNaN(l) {
						x[i*n+i], l = l, -1
					}
					bias[i], bias[n+i] = l, math.Log1p(-math.Exp(l))
				}
				head := ops.Head{Weight: g.Resident("w", w, 2*n, n), Bias: g.Resident("bias", bias)}
				batch := f.batch(g)
				batch.Targets = g.Ints("targets", targets, f.sequences, n/f.sequences)
				result, err := grpo.Loss(head, g.Resident("x", x, f.sequences, n/f.sequences, n), batch, f.cfg, g.Options()...)
				require.NoError(t, err)
				g.Grad(result.Loss, head.Bias)
				g.Run()
				gradient := g.Values(head.Bias.Deriv())[:n]
				for i := range gradient {
					gradient[i] /= 1 - math.Exp(bias[i])
				}
				f.want(t, g, result, gradient)
			})
		})
	}
}
