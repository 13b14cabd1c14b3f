package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestCrossEntropyReference(t *testing.T) {
	testenv.EachCase(t, "cross_entropy", testenv.CheckCrossEntropy)
}

func TestSmoothingAndZLossProperty(t *testing.T) {
	eachProblem(t, func(_ *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		if v := slices.Index(p.bias, negInf); v >= 0 {
			p.bias[v] = 0
		}
		if r.IntN(3) == 0 {
			p.restrict(r, 5)
		}
		epsilon, weight := r.Float64(), 0.01+0.02*r.Float64()
		in := p.build(g)
		loss := g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets,
			append(in.opts, ops.WithLabelSmoothing(epsilon), ops.WithZLoss(weight))...))
		in.differentiate(g, loss)
		g.Run()

		live := p.n
		if p.mask != nil {
			live = len(slices.DeleteFunc(slices.Clone(p.mask), func(m float64) bool { return m == 0 }))
		}
		var want solution
		var mean float64
		p.backward(&want, func(i int, z, dz []float64) {
			lse, tokens := logSumExp(z), len(slices.DeleteFunc(slices.Clone(z), func(x float64) bool { return x == negInf }))
			mean += weight * lse * lse / float64(live)
			for v, x := range z {
				label := epsilon / float64(tokens)
				if v == p.targets[i] {
					label += 1 - epsilon
				}
				if x != negInf {
					mean -= label * (x - lse) / float64(live)
					dz[v] = (math.Exp(x-lse)*(1+2*weight*lse) - label) / float64(live)
				}
			}
		})
		g.Near([]float64{mean}, loss)
		in.wantGradients(g, want)
	})
}

func TestSmoothingRefusesAForbiddenToken(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		for _, epsilon := range []float64{0.1, 1} {
			p, g := fixedProblem(), env.Graph(t)
			p.bias[p.targets[0]] = negInf
			in := p.build(g)
			in.differentiate(g,
				g.Must(ops.CrossEntropy(in.head, in.hidden, in.targets, append(in.opts, ops.WithLabelSmoothing(epsilon))...)))
			require.ErrorContains(t, g.Try(), "a token is forbidden")
		}
	})
}

func TestCrossEntropyOptionErrors(t *testing.T) {
	c := newCall(t, testenv.Best(t))
	for want, opt := range map[string]ops.Option{
		"label smoothing is -0.1": ops.WithLabelSmoothing(-0.1),
		"label smoothing is 1.1":  ops.WithLabelSmoothing(1.1),
		"label smoothing is NaN":  ops.WithLabelSmoothing(math.NaN()),
		"weight is -1":            ops.WithZLoss(-1),
		"weight is +Inf":          ops.WithZLoss(math.Inf(1)),
	} {
		_, err := ops.CrossEntropy(c.head, c.hidden, c.targets, opt)
		require.ErrorContains(t, err, want)
	}
	_, err := ops.LinearLogProb(c.head, c.hidden, c.targets, ops.WithLabelSmoothing(0.1))
	require.ErrorContains(t, err, "WithLabelSmoothing is not honoured")
}
