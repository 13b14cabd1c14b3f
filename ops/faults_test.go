package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// These are small inputs on which other fused heads have gone wrong. The values
// are given to ten digits.

func near(t *testing.T, g *testenv.Graph, want []float64, n *ops.Node) {
	t.Helper()
	tolerance, _ := g.Tolerance()
	testenv.Near(t, n.Name(), want, g.Values(n), max(tolerance, 1e-8))
}

func gradNear(t *testing.T, g *testenv.Graph, want []float64, n *ops.Node) {
	t.Helper()
	_, tolerance := g.Tolerance()
	testenv.Near(t, "gradient of "+n.Name(), want, g.Values(n.Deriv()), max(tolerance, 1e-8)*testenv.Largest(want))
}

// withLogits returns a head and rows whose logits are z.
func withLogits(g *testenv.Graph, rows int, z ...float64) (ops.Head, *ops.Node) {
	return ops.Head{Weight: g.Resident("w", z, len(z), 1)}, g.Resident("x", slices.Repeat([]float64{1}, rows), rows, 1)
}

// withBias is withLogits for logits that bfloat16 cannot hold.
func withBias(g *testenv.Graph, rows int, z ...float64) (ops.Head, *ops.Node) {
	h, hidden := withLogits(g, rows, make([]float64, len(z))...)
	h.Bias = g.Resident("bias", z)
	return h, hidden
}

func onEach(t *testing.T, test func(*testing.T, *testenv.Graph)) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) { test(t, env.Graph(t)) })
}

func TestUpstreamGradientIsPerRow(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		x := g.Resident("x", []float64{1, 0, 0, 2}, 2, 2)
		h := ops.Head{Weight: g.Resident("w", []float64{1, 0, 0, 1, -1, 1}, 3, 2)}
		logProb := g.Must(ops.LinearLogProb(h, x, g.Ints("t", []int{0, 2}), g.Options()...))
		g.Grad(g.Dot(logProb, []float64{0, 3}), x)
		g.Run()
		near(t, g, []float64{-0.4076059644, -0.7586236757}, logProb)
		gradNear(t, g, []float64{0, 0, -1.785205222, 0.190136815}, x)
	})
}

func TestUnusedColumnsDoNotCount(t *testing.T) {
	for _, z := range [][]float64{{-20, -21, -22}, {-20, -21, -22, 0}} {
		onEach(t, func(t *testing.T, g *testenv.Graph) {
			h, x := withLogits(g, 1, z...)
			h.Vocab = 3
			stats, err := ops.LinearStats(h, x, g.Ints("t", []int{0}), g.Options()...)
			require.NoError(t, err)
			g.Grad(g.Dot(stats.LogProb, []float64{1}), h.Weight)
			g.Run()
			near(t, g, []float64{-0.4076059644}, stats.LogProb)
			near(t, g, []float64{0.8323955818}, stats.Entropy)
			require.Equal(t, make([]float64, len(z)-3), g.Values(h.Weight.Deriv())[3:])
		})
	}
}

func TestRowOffsetsPass32Bits(t *testing.T) {
	if testing.Short() {
		t.Skip("2³¹ logits")
	}
	const n, v = 14136, 151936
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		if env.Name == "bfloat16-portable" {
			t.Skip("portable has its routines, and bfloat16 its layout")
		}
		if (env.Name == "portable" || env.Name == "pretend") && !testenv.Long() {
			t.Skip("set LOGITLESS_LONG=1 to run 2³¹ logits without SIMD")
		}
		g, w, x := env.Graph(t), make([]float64, v), make([]float64, n)
		w[7], x[n-1] = 1, 1
		hidden, targets := g.Resident("x", x, n, 1), g.Ints("t", slices.Repeat([]int{7}, n))
		logProb := g.Must(ops.LinearLogProb(ops.Head{Weight: g.Resident("w", w, v, 1)}, hidden, targets, g.Options()...))
		g.Run()
		near(t, g, append(slices.Repeat([]float64{-11.93121466}, n-1), -10.93122597), logProb)
	})
}

func TestTemperatureIsInTheGradient(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withLogits(g, 1, 2, 1, 0)
		logProb := g.Must(ops.LinearLogProb(h, x, g.Ints("t", []int{1}), g.Options(ops.WithTemperature(0.5))...))
		g.Grad(g.Dot(logProb, []float64{1}), h.Weight)
		g.Run()
		near(t, g, []float64{-2.142931628}, logProb)
		gradNear(t, g, []float64{-1.733626664, 1.765379144, -0.03175247995}, h.Weight)
	})
}

func TestSoftcapDoesNotOverflow(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withLogits(g, 1, 6000, 0, -6000)
		h.Softcap = 30
		logProb := g.Must(ops.LinearLogProb(h, x, g.Ints("t", []int{1}), g.Options()...))
		g.Grad(g.Dot(logProb, []float64{1}), h.Weight)
		g.Run()
		near(t, g, []float64{-30}, logProb)
		gradNear(t, g, []float64{0, 1, 0}, h.Weight)
	})
}

func TestEntropyAtProbabilityZero(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withBias(g, 1, 0, math.Log(3), negInf)
		stats, err := ops.LinearStats(h, x, g.Ints("t", []int{0}), g.Options()...)
		require.NoError(t, err)
		g.Grad(g.Dot(stats.Entropy, []float64{1}), h.Bias)
		g.Run()
		near(t, g, []float64{0.5623351446}, stats.Entropy)
		gradNear(t, g, []float64{0.2059898041, -0.2059898041, 0}, h.Bias)
	})
}

func TestForbiddenTargetHasNoGradient(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withBias(g, 1, 0, 0, negInf)
		h.Softcap = 5
		logProb := g.Must(ops.LinearLogProb(h, x, g.Ints("t", []int{2}), g.Options()...))
		g.Grad(g.Dot(logProb, []float64{1}), h.Bias)
		g.Run()
		near(t, g, []float64{negInf}, logProb)
		gradNear(t, g, []float64{-0.5, -0.5, 0}, h.Bias)
	})
}

func TestTiesInTopKAndRank(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withLogits(g, 4, 1, 3, 3, 2)
		top, err := ops.TopLogProbs(h, x, g.Ints("t", []int{0, 1, 2, 3}), 3, g.Options(ops.WithRawLogits())...)
		require.NoError(t, err)
		g.Run()
		require.Equal(t, slices.Repeat([]float64{1, 2, 3}, 4), g.Values(top.IDs))
		require.Equal(t, slices.Repeat([]float64{3, 3, 2}, 4), g.Values(top.LogProbs))
		require.Equal(t, []float64{4, 2, 2, 3}, g.Values(top.Rank))
		require.Equal(t, []float64{1, 3, 3, 2}, g.Values(top.LogProb))
	})
}

func TestExtremeNoiseNeverPicksAForbiddenToken(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		var seeds []int
		for token := range 3 {
			seeds = append(seeds, testenv.SeedWithNoise(token, 0), testenv.SeedWithNoise(token, math.MaxUint32))
		}
		h, x := withBias(g, len(seeds), 0, negInf, 0)
		sampled, err := ops.Sample(h, x, g.Ints("seeds", seeds), g.Options()...)
		require.NoError(t, err)
		g.Run()
		ids := g.Values(sampled.IDs)
		require.NotContains(t, ids, 1.0)
		require.Equal(t, []float64{0, 2, 2, 0}, slices.Concat(ids[:2], ids[4:]), "the most noise wins, and the least loses")
	})
}

func TestTopPRenormalises(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withBias(g, 2, math.Log(0.5), math.Log(0.3), math.Log(0.15), math.Log(0.05))
		logProb := g.Must(ops.LinearLogProbNoGrad(h, x, g.Ints("t", []int{1, 2}), g.Options(ops.WithTopP(0.7))...))
		g.Run()
		near(t, g, []float64{-0.980829253, negInf}, logProb)
	})
}

func TestWeightGradientSumsInFloat32(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		// So wide a vocabulary leaves room for a single row in each block.
		const n, v = 1024, 2048
		z := slices.Repeat([]float64{negInf}, v)
		z[0], z[1] = 0, 0
		h, x := withBias(g, n, z...)
		targets, workspace := g.Ints("t", make([]int, n)), v
		loss, err := ops.CrossEntropy(h, x, targets, g.Options(ops.WithWorkspace(workspace))...)
		for ; err != nil; loss, err = ops.CrossEntropy(h, x, targets, g.Options(ops.WithWorkspace(workspace))...) {
			require.ErrorIs(t, err, ops.ErrWorkspace)
			workspace += v
		}
		g.Grad(loss, h.Weight)
		g.Run()
		gradNear(t, g, append([]float64{-0.5, 0.5}, make([]float64, v-2)...), h.Weight)
	})
}
