package ops_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// ratios is an objective that notes the ratios it sees.
type ratios struct{ seen *[]float64 }

func (r ratios) Term(t grpo.Token) grpo.Term {
	*r.seen = append(*r.seen, t.Ratio)
	return grpo.Term{Loss: -t.Ratio, DLogRatio: -t.Ratio}
}

// Rows are sampled a few at a time, with and without filters, and then scored and trained together.
func TestSamplerAndTrainerAgreeToTheBit(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		p := newProblem(rand.New(rand.NewPCG(3, 4)), 40, 24, 1301)
		temperature := ops.WithTemperature(0.7)
		var sampled []float64
		p.targets = nil
		for _, part := range []struct {
			rows    int
			filters []ops.Option
		}{
			{1, nil}, {3, []ops.Option{ops.WithTopK(5)}}, {9, []ops.Option{ops.WithTopP(0.8)}},
			{27, []ops.Option{ops.WithTopK(0)}},
		} {
			few, g := *p, env.Graph(t)
			few.n, few.x, few.targets = part.rows, p.x[len(sampled)*p.h:][:part.rows*p.h], sequence(part.rows)
			in := few.build(g)
			drawn, err := ops.Sample(in.head, in.hidden, in.targets,
				slices.Concat(in.opts, part.filters, []ops.Option{temperature})...)
			require.NoError(t, err)
			g.Run()
			if part.rows == 27 {
				require.Equal(t, g.Values(drawn.FullLogProb), g.Values(drawn.LogProb), "nothing is narrowed")
			}
			ids, err := ops.Values[int](drawn.IDs)
			require.NoError(t, err)
			p.targets, sampled = append(p.targets, ids...), append(sampled, g.Values(drawn.FullLogProb)...)
		}

		for _, p.workspace = range []int{0, 100_000} {
			g := env.Graph(t)
			in := p.build(g)
			opts := append(in.opts, temperature)
			noGrad := g.Must(ops.LinearLogProbNoGrad(in.head, in.hidden, in.targets, opts...))
			top, err := ops.TopLogProbs(in.head, in.hidden, in.targets, 2, opts...)
			require.NoError(t, err)
			batch := grpo.Batch{
				Targets: in.targets, OldLogProbs: g.Floats("old", sampled), Advantages: g.Floats("advantages", p.gLogProb),
			}
			var seen []float64
			loss, err := grpo.Loss(in.head, in.hidden, batch, grpo.Config{Objective: ratios{&seen}}, opts...)
			require.NoError(t, err)
			in.differentiate(g, loss.Loss)
			g.Run()
			for _, n := range []*ops.Node{noGrad, top.LogProb, loss.LogProbs} {
				require.Equal(t, sampled, g.Values(n), n.Name())
			}
			require.Equal(t, slices.Repeat([]float64{1}, p.n), seen)
		}
	})
}
