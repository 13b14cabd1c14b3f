package dist_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestAlone(t *testing.T) { disttest.Run(t, dist.Alone(), testenv.Best(t)) }

func TestRanks(t *testing.T) {
	for _, c := range []struct {
		ranks int
		env   func() testenv.Env
	}{
		{2, func() testenv.Env { return testenv.Env{Dtype: gorgonia.Float64} }},
		{3, func() testenv.Env { return testenv.Env{Dtype: gorgonia.Float32} }},
		{3, testenv.Pretend},
	} {
		disttest.OnGoroutines(c.ranks, func(g dist.Group) {
			env := c.env()
			t.Run(fmt.Sprintf("%v-%v-rank%dof%d", env.Device, env.Dtype, g.Rank(), c.ranks),
				func(t *testing.T) { disttest.Run(t, g, env) })
		})
	}
}

// counting counts the bytes that a rank hands to the collectives.
type counting struct {
	dist.Group
	sent int
}

func (g *counting) AllGather(dst, src []byte) error {
	g.sent += len(src)
	return g.Group.AllGather(dst, src)
}

func (g *counting) AllToAll(dst, src []byte) error {
	g.sent += len(src)
	return g.Group.AllToAll(dst, src)
}

func (g *counting) Sum(t tensor.Tensor) error {
	g.sent += t.Size() * int(t.Dtype().Size())
	return g.Group.Sum(t)
}

// TestBytesExchanged measures the figures in docs/distributed.md.
func TestBytesExchanged(t *testing.T) {
	const ranks, n, h, vocab = 2, 256, 896, 8192
	random := rand.New(rand.NewPCG(1, 1))
	x, w := testenv.Normal(random, n*h, 1), testenv.Normal(random, vocab/ranks*h, 0.02)
	disttest.OnGoroutines(ranks, func(g dist.Group) {
		group := &counting{Group: g}
		t.Run(fmt.Sprint("rank", group.Rank()), func(t *testing.T) {
			shard, _, err := dist.EvenShard(group, vocab)
			require.NoError(t, err)
			measure := func(name string, perRow int, build func(g *testenv.Graph, head ops.Head, hidden, ids *ops.Node) error) {
				g := testenv.Env{Dtype: gorgonia.Float32}.Graph(t)
				require.NoError(t, build(g, ops.Head{Weight: g.Floats("w", w, vocab/ranks, h)}, g.Floats("x", x, n, h),
					g.Ints("ids", make([]int, n))))
				group.sent = 0
				g.Run()
				t.Logf("%s: %d bytes", name, group.sent)
				require.InDelta(t, n*perRow, group.sent, 128, name)
			}
			measure("no-grad", 32, func(_ *testenv.Graph, head ops.Head, hidden, ids *ops.Node) error {
				_, err := ops.LinearLogProbNoGrad(head, hidden, ids, dist.WithShard(shard))
				return err
			})
			measure("sampling", 48, func(_ *testenv.Graph, head ops.Head, hidden, ids *ops.Node) error {
				_, err := ops.Sample(head, hidden, ids, dist.WithShard(shard))
				return err
			})
			measure("GRPO step", 32+4*h, func(g *testenv.Graph, head ops.Head, hidden, ids *ops.Node) error {
				result, err := grpo.Loss(head, hidden, grpo.Batch{Targets: ids, Advantages: g.Floats("advantages", x[:n])},
					grpo.Default(), dist.WithShard(shard))
				if err == nil {
					g.Grad(result.Loss, hidden, head.Weight)
				}
				return err
			})
			measure("all-gather of logits", 4*vocab/ranks, func(_ *testenv.Graph, head ops.Head, hidden, _ *ops.Node) error {
				_, err := dist.GatherLogits(shard, head, hidden)
				return err
			})
		})
	})
}

func TestConstructionErrors(t *testing.T) {
	g := testenv.Env{Dtype: gorgonia.Float32}.Graph(t)
	head := ops.Head{Weight: g.Floats("w", make([]float64, 8), 4, 2)}
	hidden := g.Floats("x", make([]float64, 6), 3, 2)
	ids := g.Ints("ids", make([]int, 3))
	whole := dist.Shard{Group: dist.Alone(), Vocab: 4, Tokens: 4}
	sample := func(s dist.Shard, opts ...ops.Option) error {
		_, err := ops.Sample(head, hidden, ids, append(opts, dist.WithShard(s))...)
		return err
	}
	failed := func(_ *ops.Node, err error) error { return err }
	plan, err := dist.NewPlan(dist.Alone(), 2, 2)
	require.NoError(t, err)
	_, emptyPlan := dist.NewPlan(dist.Alone(), 0, 1)
	_, _, emptyVocab := dist.EvenShard(dist.Alone(), 0)
	for want, err := range map[string]error{
		"Group is nil":                     sample(dist.Shard{Vocab: 4}),
		"outside a vocabulary of 4":        sample(dist.Shard{Group: dist.Alone(), Vocab: 4, First: 2, Tokens: 3}),
		"Head.Weight has room for 4":       sample(dist.Shard{Group: dist.Alone(), Vocab: 5, Tokens: 5}),
		"WithTopP":                         sample(whole, ops.WithTopP(0.9)),
		"WithShard is not honoured":        failed(ops.LogProbFromLogits(hidden, ids, dist.WithShard(whole))),
		"hidden has 3 rows, but the plan":  failed(dist.SwapLogits(whole, plan, head, hidden)),
		"the plan is for rank 0 of 0":      failed(dist.SwapLogits(whole, dist.Plan{}, head, hidden)),
		"did not come from NewPlan":        failed(dist.Plan{}.Hidden(hidden)),
		"0 requests":                       emptyPlan,
		"the vocabulary 0":                 emptyVocab,
		"SumGradients: w has no gradient":  dist.SumGradients(dist.Alone(), head.Weight),
		"SumGradients: the group is nil":   dist.SumGradients(nil),
		"GatherLogits: option WithCandida": failed(dist.GatherLogits(whole, head, hidden, ops.WithCandidates(ids))),
	} {
		require.ErrorContains(t, err, want)
	}
}
