package disttest

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// dataParallel gives the ranks unequal token counts, and the second a batch that is fully masked.
func (r rank) dataParallel(t *testing.T) {
	const vocab, positions = 20, 5
	random := rand.New(rand.NewPCG(3, 3))
	embedding := testenv.Normal(random, vocab*width, 0.5)
	shares := make([][]grpo.Sequence, r.Size())
	for rank := range shares {
		for i := range 2 + rank {
			s := grpo.Sequence{Prompt: []int{i}, Advantage: random.NormFloat64()}
			if rank != 1 {
				s.Completion = random.Perm(vocab)[:1+random.IntN(positions)]
				s.OldLogProbs = slices.Repeat([]float64{-3}, len(s.Completion))
			}
			shares[rank] = append(shares[rank], s)
		}
	}
	for _, cfg := range []grpo.Config{grpo.Default(), grpo.GSPO(), grpo.DrGRPO(positions)} {
		step := func(group dist.Group, sequences []grpo.Sequence) (values, gradient []float64) {
			g := r.env.Graph(t)
			feed, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{
				Sequences: len(sequences), Positions: positions, Dtype: g.Dtype, OldLogProbs: true, Normalizer: true,
			})
			require.NoError(t, err)
			require.NoError(t, feed.Set(sequences))
			z, err := dist.Normalizer(group, cfg, len(sequences), grpo.CountTokens(sequences))
			require.NoError(t, err)
			require.NoError(t, feed.SetNormalizer(z))

			var x []float64
			for _, id := range g.Values(feed.Inputs) {
				x = append(x, embedding[int(id)*width:][:width]...)
			}
			head := ops.Head{Weight: g.Resident("w", embedding, vocab, width)}
			result, err := grpo.Loss(head, g.Resident("x", x, len(sequences), positions, width), feed.Batch, cfg, g.Options()...)
			require.NoError(t, err)
			// These two share a gradient, which must be summed once.
			a, b := g.Scalar("a", 0.25), g.Scalar("b", 0.75)
			g.Grad(g.Must(gorgonia.Mul(g.Must(gorgonia.Add(a, b)), result.Loss)), head.Weight, a, b)
			g.Run()
			require.NoError(t, dist.SumGradients(group, head.Weight, a, b))
			m, err := dist.MergeMetrics(group, result.Metrics())
			require.NoError(t, err)
			low, high := m.ClipShares()
			return []float64{m.Loss, float64(m.Tokens), m.Entropy(), m.Drift(), low, high, g.Values(b.Deriv())[0]},
				g.Values(head.Weight.Deriv())
		}
		wantValues, wantGradient := step(dist.Alone(), slices.Concat(shares...))
		values, gradient := step(r.Group, shares[r.Rank()])
		value, relative := r.env.Tolerance()
		testenv.Near(t, "metrics", wantValues, values, value)
		testenv.Near(t, "gradient", wantGradient, gradient, relative*testenv.Largest(wantGradient))
	}
}
