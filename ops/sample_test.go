package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func sequence(n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = i
	}
	return s
}

func logs(values ...float64) []float64 {
	out := make([]float64, len(values))
	for i, x := range values {
		out[i] = math.Log(x)
	}
	return out
}

// requireFit runs a chi-square test of counts against weights.
func requireFit(t *testing.T, weights, counts []float64) {
	var mass, draws, statistic, cells float64
	for i := range weights {
		mass, draws = mass+weights[i], draws+counts[i]
	}
	for i, w := range weights {
		if w == 0 {
			require.Zero(t, counts[i], "cell %d", i)
			continue
		}
		expected := draws * w / mass
		statistic, cells = statistic+(counts[i]-expected)*(counts[i]-expected)/expected, cells+1
	}
	require.Less(t, statistic, distuv.ChiSquared{K: cells - 1}.Quantile(0.999), "counts %v", counts)
}

func TestSampleDistribution(t *testing.T) {
	const draws = 20000
	probabilities := []float64{0.05, 0.3, 0, 0.12, 0.25, 0.08, 0.2}
	for name, c := range map[string]struct {
		opts    []ops.Option
		weights []float64
	}{
		"plain":       {nil, probabilities},
		"temperature": {[]ops.Option{ops.WithTemperature(0.5)}, []float64{0.0025, 0.09, 0, 0.0144, 0.0625, 0.0064, 0.04}},
		"top-k":       {[]ops.Option{ops.WithTopK(4)}, []float64{0, 0.3, 0, 0.12, 0.25, 0, 0.2}},
		"top-p":       {[]ops.Option{ops.WithTopP(0.6)}, []float64{0, 0.3, 0, 0, 0.25, 0, 0.2}},
		"both":        {[]ops.Option{ops.WithTopK(4), ops.WithTopP(0.6)}, []float64{0, 0.3, 0, 0, 0.25, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, g *testenv.Graph) {
				h, x := withBias(g, draws, logs(probabilities...)...)
				sampled, err := ops.Sample(h, x, g.Ints("seeds", sequence(draws)), g.Options(c.opts...)...)
				require.NoError(t, err)
				g.Run()

				v, ids := len(probabilities), g.Values(sampled.IDs)
				counts, pairs, pairWeights := make([]float64, v), make([]float64, v*v), make([]float64, v*v)
				want := make([]float64, draws)
				for i, id := range ids {
					counts[int(id)]++
					want[i] = math.Log(c.weights[int(id)]) - logSumExp(logs(c.weights...))
					if i%2 == 1 {
						pairs[int(ids[i-1])*v+int(id)]++
					}
				}
				for i := range pairWeights {
					pairWeights[i] = c.weights[i/v] * c.weights[i%v]
				}
				requireFit(t, c.weights, counts)
				requireFit(t, pairWeights, pairs) // neighbouring seeds are independent
				g.Near(want, sampled.LogProb)
			})
		})
	}
}

func TestDrawDoesNotDependOnTheBatch(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		p := newProblem(rand.New(rand.NewPCG(3, 4)), 70, 16, 700)
		draw := func(rows []int) []float64 {
			g := env.Graph(t)
			var x, temperature, topP []float64
			for _, row := range rows {
				x = append(x, p.x[row*p.h:][:p.h]...)
				temperature, topP = append(temperature, float64(row%3)/2), append(topP, 1-float64(row%2)/4)
			}
			sampled, err := ops.Sample(ops.Head{Weight: g.Resident("w", p.w, p.v, p.h)}, g.Resident("x", x, len(rows), p.h),
				g.Ints("seeds", rows),
				g.Options(ops.WithRowTemperature(g.Floats("temperature", temperature)),
					ops.WithRowTopP(g.Floats("top-p", topP)))...)
			require.NoError(t, err)
			g.Run()
			return g.Values(sampled.IDs)
		}
		all, backwards := draw(sequence(p.n)), sequence(p.n)
		slices.Reverse(backwards)
		reversed := draw(backwards)
		slices.Reverse(reversed)
		require.Equal(t, all, reversed)
		require.Equal(t, []float64{all[41], all[4]}, draw([]int{41, 4}))

		p.bias = nil
		for row := 0; row < p.n; row += 3 {
			z, _ := p.logits(row)
			require.EqualValues(t, slices.Index(z, slices.Max(z)), all[row], "greedy row %d", row)
		}
	})
}

func TestTopPIsExactOnANearlyFlatDistribution(t *testing.T) {
	onEach(t, func(_ *testing.T, g *testenv.Graph) {
		// Token 3·i mod V is the i-th most likely, in runs of 10 that tie.
		const v, kept = 20000, 18000
		z, order := make([]float64, v), make([]int, v)
		for i := range v {
			z[3*i%v], order[i] = -float64(i/10)/(1<<24), i
		}
		slices.SortStableFunc(order, func(a, b int) int { return int((z[b] - z[a]) * (1 << 24)) })
		var mass, before float64
		for i, token := range order {
			if mass += math.Exp(z[token]); i < kept-1 {
				before = mass
			}
		}
		h, x := withBias(g, 2, z...)
		edge := g.Ints("t", order[kept-1:kept+1])
		logProb := g.Must(ops.LinearLogProbNoGrad(h, x, edge, g.Options(ops.WithTopP((before+0.5)/mass))...))
		g.Run()
		g.Near([]float64{z[order[kept-1]] - math.Log(before+math.Exp(z[order[kept-1]])), negInf}, logProb)
	})
}

func TestArgmaxHasLogProbZeroAndTakesTheLowerID(t *testing.T) {
	onEach(t, func(t *testing.T, g *testenv.Graph) {
		h, x := withLogits(g, 1, 1, 3, 3, 2)
		sampled, err := ops.Sample(h, x, g.Ints("seeds", []int{5}), g.Options(ops.WithTemperature(0))...)
		require.NoError(t, err)
		among, err := ops.Sample(h, x, g.Ints("seeds", []int{5}),
			g.Options(ops.WithTemperature(0), ops.WithCandidates(g.Ints("ids", []int{3, 2, 1})))...)
		require.NoError(t, err)
		g.Run()
		require.Equal(t, []float64{1, 0, 1},
			slices.Concat(g.Values(sampled.IDs), g.Values(sampled.LogProb), g.Values(among.IDs)))
		g.Near([]float64{-math.Log(2 + math.Exp(-2) + math.Exp(-1))}, sampled.FullLogProb)
	})
}
