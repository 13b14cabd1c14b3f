package ops_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// eachProblem runs test on seeded random problems, on every device.
func eachProblem(t *testing.T, test func(t *testing.T, g *testenv.Graph, r *rand.Rand, p *problem)) {
	count := uint64(24)
	if testing.Short() {
		count = 6
	}
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		for seed := range count {
			r := rand.New(rand.NewPCG(seed, 0))
			p := randomProblem(r)
			t.Run(fmt.Sprintf("seed%d-N%d-H%d-V%d", seed, p.n, p.h, p.v), func(t *testing.T) { test(t, env.Graph(t), r, p) })
		}
	})
}

func checkStats(t *testing.T, g *testenv.Graph, p *problem) {
	in := p.build(g)
	stats, err := ops.LinearStats(in.head, in.hidden, in.targets, in.opts...)
	require.NoError(t, err)
	noGrad := g.Must(ops.LinearLogProbNoGrad(in.head, in.hidden, in.targets, in.opts...))
	in.differentiate(g, g.Must(gorgonia.ReduceAdd(gorgonia.Nodes{
		g.Dot(stats.LogProb, p.gLogProb), g.Dot(stats.Entropy, p.gEntropy), g.Dot(stats.LogSumExp, p.gLogSumExp),
	})))
	want := p.solve()
	for range 2 { // the second run meets whatever the first has left behind
		g.Run()
		g.Near(want.logProb, stats.LogProb)
		g.Near(want.logProb, noGrad)
		g.Near(want.entropy, stats.Entropy)
		g.Near(want.logSumExp, stats.LogSumExp)
		in.wantGradients(g, want)
	}
}

func TestStatsProperty(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, _ *rand.Rand, p *problem) { checkStats(t, g, p) })
}

func TestWithCandidatesProperty(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		p.restrict(r, 1+r.IntN(9))
		checkStats(t, g, p)
	})
}

func TestCrossEntropyProperty(t *testing.T) {
	eachProblem(t, func(_ *testing.T, g *testenv.Graph, _ *rand.Rand, p *problem) {
		if p.tokens() == 1 {
			p.v = 2
			p.vocab = 0
			p.w = slices.Concat(p.w[:p.h], make([]float64, p.h))
			p.bias = nil // or no gradient is left to compare
		}
		in := p.build(g)
		loss := g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, in.opts...))
		in.differentiate(g, g.Must(gorgonia.Mul(loss, g.Scalar("factor", -2.5))))
		g.Run()

		var live, mean float64
		for i := range p.n {
			if p.live(i) {
				live++
			}
		}
		p.gLogProb, p.gEntropy, p.gLogSumExp = slices.Repeat([]float64{2.5 / live}, p.n), nil, nil
		want := p.solve()
		for _, l := range want.logProb {
			mean -= l / max(live, 1)
		}
		g.Near([]float64{mean}, loss)
		in.wantGradients(g, want)
	})
}

func TestCandidatesProperty(t *testing.T) {
	for _, name := range []string{"logits", "logprobs"} {
		t.Run(name, func(t *testing.T) {
			eachProblem(t, func(_ *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
				op, normalised := ops.CandidateLogits, name == "logprobs" && p.tokens() > 1
				if normalised {
					op = ops.CandidateLogProbs
				}
				k := 1 + r.IntN(20)
				ids, upstream := make([]int, p.n*k), testenv.Normal(r, p.n*k, 1)
				for i := range ids {
					if ids[i] = r.IntN(p.tokens()); i%k > 0 && r.IntN(4) == 0 {
						ids[i] = -1
					}
				}
				in := p.build(g)
				out := g.Must(op(in.head, in.hidden, g.Ints("ids", ids, p.n, k), in.opts...))
				in.differentiate(g, g.Dot(out, upstream))
				g.Run()

				var s solution
				want := make([]float64, p.n*k)
				p.backward(&s, func(i int, z, dz []float64) {
					for at := i * k; at < (i+1)*k; at++ {
						if want[at] = negInf; ids[at] < 0 || z[ids[at]] == negInf {
							continue
						}
						want[at] = z[ids[at]]
						dz[ids[at]] += upstream[at]
						if lse := logSumExp(z); normalised {
							want[at] -= lse
							for v := range dz {
								dz[v] -= upstream[at] * math.Exp(z[v]-lse)
							}
						}
					}
				})
				g.Near(want, out)
				in.wantGradients(g, s)
			})
		})
	}
}

func TestLogProbFromLogitsProperty(t *testing.T) {
	eachProblem(t, func(_ *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		// The same problem with the identity for a weight.
		v := max(p.v, 2)
		twin := newProblem(r, p.n, v, v)
		twin.bias, twin.gEntropy, twin.gLogSumExp, twin.mask, twin.temperature = nil, nil, nil, p.mask, p.temperature
		clear(twin.w)
		for i := range v {
			twin.w[i*v+i] = 1
		}
		in := twin.build(g)
		logProb := g.Must(ops.LogProbFromLogits(in.hidden, in.targets, in.opts...))
		g.Grad(g.Dot(logProb, twin.gLogProb), in.hidden)
		g.Run()
		want := twin.solve()
		g.Near(want.logProb, logProb)
		g.GradNear(want.dx, in.hidden)
	})
}

func TestSampleAgreesWithLinearLogProb(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		if r.IntN(3) == 0 {
			p.restrict(r, 5)
		}
		in := p.build(g)
		sampled, err := ops.Sample(in.head, in.hidden, g.Ints("seeds", r.Perm(p.n)), in.opts...)
		require.NoError(t, err)
		scored := g.Must(ops.LinearLogProb(in.head, in.hidden, sampled.IDs, in.opts...))
		g.Run()
		testenv.Near(t, "LogProb", g.Values(scored), g.Values(sampled.LogProb), 2e-5)
		p.targets, err = ops.Values[int](sampled.IDs)
		require.NoError(t, err)
		g.Near(p.solve().logProb, sampled.LogProb)
	})
}

func TestSelectRowsProperty(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		all := testenv.Normal(r, 2*5*p.h, 1)
		indices := make([]int, p.n)
		p.mask, p.gEntropy, p.gLogSumExp = make([]float64, p.n), nil, nil
		for i := range indices {
			indices[i], p.targets[i] = r.IntN(11)-1, max(p.targets[i], 0)
			if clear(p.x[i*p.h:][:p.h]); indices[i] >= 0 {
				p.mask[i] = 1
				copy(p.x[i*p.h:][:p.h], all[indices[i]*p.h:])
			}
		}
		if p.bias = nil; p.tokens() == 1 {
			p.v, p.vocab, p.w = 2, 0, slices.Concat(p.w[:p.h], make([]float64, p.h))
		}
		in, packed := p.build(g), g.Resident("packed", all, 2, 5, p.h)
		chosen := g.Must(ops.SelectRows(packed, g.Ints("indices", indices), g.Options()...))
		logProb := g.Must(ops.LinearLogProb(in.head, chosen, in.targets, in.opts...))
		g.Grad(g.Dot(logProb, p.gLogProb), packed)
		g.Run()

		want, dAll := p.solve(), make([]float64, len(all))
		for at, d := range want.dx {
			if row := indices[at/p.h]; row >= 0 {
				dAll[row*p.h+at%p.h] += d
			}
		}
		require.Equal(t, p.x, g.Values(chosen))
		g.Near(want.logProb, logProb)
		g.GradNear(dAll, packed)
	})
}

func TestSelectRowsKeepsTheShapeOfItsIndices(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		g := env.Graph(t)
		table := g.Resident("table", []float64{1, 2, 3, 4, 5, 6}, 3, 2)
		chosen := g.Must(ops.SelectRows(table, g.Ints("indices", []int{2, 0, -1, 2}, 2, 1, 2), g.Options()...))
		one := g.Must(ops.SelectRows(table, gorgonia.NodeFromAny(g.ExprGraph, 1, gorgonia.WithName("index")), g.Options()...))
		g.Run()
		require.Equal(t, []int{2, 1, 2, 2}, []int(chosen.Shape()))
		require.Equal(t, []float64{5, 6, 1, 2, 0, 0, 5, 6}, g.Values(chosen))
		require.Equal(t, []float64{3, 4}, g.Values(one))
	})
}

func TestStatsWithoutTargets(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, _ *rand.Rand, p *problem) {
		in := p.build(g)
		stats, err := ops.LinearStats(in.head, in.hidden, nil, in.opts...)
		require.NoError(t, err)
		require.Nil(t, stats.LogProb)
		in.differentiate(g, g.Must(gorgonia.Add(g.Dot(stats.Entropy, p.gEntropy), g.Dot(stats.LogSumExp, p.gLogSumExp))))
		g.Run()
		p.gLogProb = nil
		want := p.solve()
		g.Near(want.entropy, stats.Entropy)
		g.Near(want.logSumExp, stats.LogSumExp)
		in.wantGradients(g, want)
	})
}

// Of two ops on one device, only one can find its logits still in the workspace.
func TestTwoLinearLogProbsShareTheWorkspace(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		if p.tokens() < 3 {
			t.Skip("the gradient may be all rounding error")
		}
		p.gEntropy, p.gLogSumExp, p.gLogProb[0] = nil, nil, 0
		in, other := p.build(g), *p
		other.x = testenv.Normal(r, len(p.x), 1)
		otherHidden := g.Resident("other", other.x, p.n, p.h)
		first := g.Must(ops.LinearLogProb(in.head, in.hidden, in.targets, in.opts...))
		second := g.Must(ops.LinearLogProb(in.head, otherHidden, in.targets, in.opts...))
		g.Grad(g.Must(gorgonia.Add(g.Dot(first, p.gLogProb), g.Dot(second, p.gLogProb))), in.hidden, otherHidden)
		for range 2 {
			g.Run()
			g.GradNear(p.solve().dx, in.hidden)
			g.GradNear(other.solve().dx, otherHidden)
		}
	})
}

// The logits stay on the device, and a second op there takes their softmax.
func TestCandidateLogitsOnTheDevice(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		p, g := fixedProblem(), env.Graph(t)
		p.mask, p.gEntropy, p.gLogSumExp = []float64{1, 1, 0, 1, 1, 1}, nil, nil
		in := p.build(g)
		logits := g.Must(ops.CandidateLogits(in.head, in.hidden, g.Ints("ids", sequence(p.v)),
			append(in.opts, ops.WithDeviceResult())...))
		logProb := g.Must(ops.LogProbFromLogits(logits, in.targets, in.opts...))
		in.differentiate(g, g.Dot(logProb, p.gLogProb))
		g.Run()
		_, onHost := logits.Value().(*tensor.Dense)
		require.Equal(t, !env.Backend().Remote(), onHost)
		want := p.solve()
		g.Near(want.logProb, logProb)
		in.wantGradients(g, want)
	})
}
