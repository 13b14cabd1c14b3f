package disttest

import (
	"math"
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

func (r rank) evenSplit(t *testing.T) func(int) (dist.Shard, int) {
	return func(vocab int) (dist.Shard, int) {
		s, rows, err := dist.EvenShard(r.Group, vocab)
		require.NoError(t, err)
		return s, rows
	}
}

// eachSplit runs test with an even split, and with a lopsided one whose second shard is all padding.
func (r rank) eachSplit(t *testing.T, test func(t *testing.T, split func(vocab int) (s dist.Shard, rows int))) {
	t.Run("even", func(t *testing.T) { test(t, r.evenSplit(t)) })
	t.Run("lopsided", func(t *testing.T) {
		test(t, func(vocab int) (dist.Shard, int) {
			edges := append([]int{0, 2, 2}, slices.Repeat([]int{vocab}, r.Size())...)
			if r.Size() <= 2 {
				edges = []int{0, vocab, vocab}
			}
			first, end := edges[r.Rank()], edges[r.Rank()+1]
			return dist.Shard{Group: r.Group, Vocab: vocab, First: first, Tokens: end - first}, end - first + 3
		})
	})
}

func (r rank) reference(t *testing.T) {
	r.eachSplit(t, func(t *testing.T, split func(int) (dist.Shard, int)) {
		var vocab int
		part := func(v int) testenv.Split {
			s, rows := split(v)
			vocab = v
			return testenv.Split{First: s.First, Tokens: s.Tokens, Rows: rows, Option: dist.WithShard(s)}
		}
		r.env.EachCase(t, "logprob", part, testenv.CheckStats)
		r.env.EachCase(t, "candidates", part, testenv.CheckCandidates)
		r.env.EachCase(t, "cross_entropy", part, testenv.CheckCrossEntropy)
		r.env.EachCase(t, "distill", part, func(t *testing.T, c *testenv.Case) {
			_, err := ops.Distill(c.Head, c.Hidden, c.Head, c.Hidden, 0, c.Options...)
			require.ErrorContains(t, err, "Distill: option WithShard is not honoured")
		})
		r.env.EachCase(t, "policy", part, func(t *testing.T, c *testenv.Case) {
			// Each rank allows another block size, some less than a sequence.
			c.Options = append(c.Options, ops.WithWorkspace((3+5*r.Rank())<<10))
			testenv.CheckPolicy(t, c)
		})
		r.env.EachCase(t, "top", part, func(t *testing.T, c *testenv.Case) {
			if c.Params.RowTopP {
				_, err := ops.TopLogProbs(c.Head, c.Hidden, nil, 1, c.Options...)
				require.ErrorContains(t, err, "WithRowTopP")
				c.Options = append(c.Options, ops.WithTopK(vocab))
			}
			testenv.CheckTop(t, c)
		})
	})
}

// twins is one head in a graph twice, whole and as this rank's shard.
type twins struct {
	*testenv.Graph
	shard       dist.Shard
	whole, part ops.Head
	hidden      *ops.Node
}

const rows, width = 6, 8

func (r rank) twins(t *testing.T, split func(int) (dist.Shard, int), w, bias []float64) twins {
	g := r.env.Graph(t)
	vocab := len(bias)
	s, room := split(vocab)
	part := func(data []float64, width int) []float64 {
		padding := slices.Repeat([]float64{math.NaN()}, (room-s.Tokens)*width)
		return slices.Concat(data[s.First*width:(s.First+s.Tokens)*width], padding)
	}
	return twins{
		Graph: g, shard: s, hidden: g.Resident("x", testenv.Normal(rand.New(rand.NewPCG(1, 1)), rows*width, 1), rows, width),
		whole: ops.Head{Weight: g.Resident("w", w, vocab, width), Bias: g.Resident("bias", bias)},
		part: ops.Head{
			Weight: g.Resident("w shard", part(w, width), room, width),
			Bias:   g.Resident("bias shard", part(bias, 1)),
		},
	}
}

// randomTwins forbids the first tokens, and so some shard's whole.
func (r rank) randomTwins(t *testing.T, split func(int) (dist.Shard, int)) twins {
	const vocab = 101
	random := rand.New(rand.NewPCG(2, 2))
	bias := append(slices.Repeat([]float64{math.Inf(-1)}, 40), testenv.Normal(random, vocab-40, 1)...)
	return r.twins(t, split, testenv.Normal(random, vocab*width, 0.4), bias)
}

// same builds an op on both heads, runs the graph, and requires the same results.
func (w twins) same(build func(h ops.Head, opts ...ops.Option) gorgonia.Nodes) {
	want, got := build(w.whole, w.Options()...), build(w.part, w.Options(dist.WithShard(w.shard))...)
	w.Run()
	for i := range want {
		w.Near(w.Values(want[i]), got[i])
	}
}

func (r rank) selection(t *testing.T) {
	r.eachSplit(t, func(t *testing.T, split func(int) (dist.Shard, int)) {
		for _, filters := range [][]ops.Option{nil, {ops.WithTopK(7)}, {ops.WithTopK(70), ops.WithTopP(0.8)}} {
			w := r.randomTwins(t, split)
			seeds := w.Ints("seeds", []int{1, 2, 3, 4, 5, 6})
			targets := w.Ints("targets", []int{0, 45, 100, 67, 50, 51})
			temperature := ops.WithRowTemperature(w.Floats("temperature", []float64{1, 0, 2, 0.5, 1, 0}))
			w.same(func(h ops.Head, opts ...ops.Option) gorgonia.Nodes {
				opts = append(opts, filters...)
				top, err := ops.TopLogProbs(h, w.hidden, targets, 65, opts...)
				require.NoError(t, err)
				sampled, err := ops.Sample(h, w.hidden, seeds, append(opts, temperature)...)
				require.NoError(t, err)
				return gorgonia.Nodes{top.IDs, top.LogProbs, top.Rank, top.LogProb, sampled.IDs, sampled.LogProb}
			})
		}
	})
}

func (r rank) tiedArgmax(t *testing.T) {
	r.eachSplit(t, func(t *testing.T, split func(int) (dist.Shard, int)) {
		bias := []float64{0, 3, 1, 0, 2, 3, 3}
		w := r.twins(t, split, make([]float64, len(bias)*width), bias)
		opts := w.Options(dist.WithShard(w.shard))
		sixes := w.Ints("sixes", slices.Repeat([]int{6}, rows))
		top, err := ops.TopLogProbs(w.part, w.hidden, sixes, 4, opts...)
		require.NoError(t, err)
		sampled, err := ops.Sample(w.part, w.hidden, sixes, append(opts, ops.WithTemperature(0))...)
		require.NoError(t, err)
		w.Run()
		require.Equal(t, slices.Repeat([]float64{1}, rows), w.Values(sampled.IDs))
		require.Equal(t, slices.Repeat([]float64{1, 5, 6, 4}, rows), w.Values(top.IDs))
		require.Equal(t, slices.Repeat([]float64{3}, rows), w.Values(top.Rank))
	})
}

func (r rank) candidates(t *testing.T) {
	r.eachSplit(t, func(t *testing.T, split func(int) (dist.Shard, int)) {
		var losses, gradients [2][]float64
		for i := range 2 {
			w := r.randomTwins(t, split)
			h := w.whole
			opts := w.Options(ops.WithMask(w.Ints("mask", []int{1, 1, 0, 1, 1, 1})),
				ops.WithCandidates(w.Ints("ids", slices.Repeat([]int{100, 41, -1, 3, 60, 99, -1, 41}, rows/2), rows, 4)))
			if i == 1 {
				h = w.part
				opts = append(opts, dist.WithShard(w.shard))
			}
			loss := w.Must(ops.CrossEntropy(h, w.hidden, w.Ints("targets", slices.Repeat([]int{41}, rows)), opts...))
			w.Grad(loss, w.hidden)
			w.Run()
			losses[i] = w.Values(loss)
			gradients[i] = w.Values(w.hidden.Deriv())
		}
		value, relative := r.env.Tolerance()
		testenv.Near(t, "loss", losses[0], losses[1], value)
		testenv.Near(t, "gradient", gradients[0], gradients[1], relative*testenv.Largest(gradients[0]))
	})
}

func (r rank) logits(t *testing.T) {
	r.eachSplit(t, func(t *testing.T, split func(int) (dist.Shard, int)) {
		for _, tokens := range []int{1, 3, 6} {
			w := r.randomTwins(t, split)
			vocab := w.shard.Vocab
			every := make([]int, w.shard.Vocab)
			for id := range every {
				every[id] = id
			}
			plan, err := dist.NewPlan(r, rows/tokens, tokens)
			require.NoError(t, err)
			opts := w.Options(ops.WithTemperature(2))
			whole := w.Must(ops.CandidateLogits(w.whole, w.hidden, w.Ints("every", every), opts...))
			gathered := w.Must(dist.GatherLogits(w.shard, w.part, w.hidden, opts...))
			swapped := w.Must(dist.SwapLogits(w.shard, plan, w.part, w.hidden, opts...))
			hidden := w.Must(plan.Hidden(w.hidden, w.Options()...))
			w.Run()

			share := (rows/tokens + r.Size() - 1) / r.Size() * tokens
			own := func(all []float64, width int) []float64 {
				return append(all, make([]float64, share*r.Size()*width)...)[r.Rank()*share*width:][:share*width]
			}
			w.Near(w.Values(whole), gathered)
			w.Near(own(w.Values(whole), vocab), swapped)
			w.Near(own(w.Values(w.hidden), width), hidden)
		}
	})
}

// order hangs a different number of stock nodes before each op on each rank, which
// changes the order in which Gorgonia would run two independent ones.
func (r rank) order(t *testing.T) {
	var gradients [2][]float64
	for i := range gradients {
		w := r.randomTwins(t, r.evenSplit(t))
		h := w.whole
		opts := w.Options()
		if i == 1 {
			h = w.part
			opts = w.Options(dist.WithShard(w.shard))
		}
		x := w.Floats("x on the host", w.Values(w.hidden), rows, width)
		deep := x
		for range 4 {
			deep = w.Must(gorgonia.Mul(deep, w.Scalar("one", 1)))
		}
		inputs := gorgonia.Nodes{x, deep}
		if r.Rank()%2 == 1 {
			slices.Reverse(inputs)
		}
		first := w.Must(ops.CrossEntropy(h, inputs[0], w.Ints("first", slices.Repeat([]int{41}, rows)), opts...))
		secondTargets := w.Ints("second", slices.Repeat([]int{99}, rows))
		second := w.Dot(w.Must(ops.LinearLogProb(h, inputs[1], secondTargets, opts...)), []float64{1, 2, 3, 4, 5, 6})
		costs := gorgonia.Nodes{first, second}
		if r.Rank()%2 == 1 {
			slices.Reverse(costs)
		}
		w.Grad(w.Must(gorgonia.ReduceAdd(costs)), x)
		w.Run()
		gradients[i] = w.Values(x.Deriv())
	}
	_, relative := r.env.Tolerance()
	testenv.Near(t, "gradient", gradients[0], gradients[1], relative*testenv.Largest(gradients[0]))
}

func (r rank) disagreement(t *testing.T) {
	if r.Size() == 1 {
		return
	}
	for _, c := range []struct {
		want  string
		spoil func(w *twins, targets *[]int)
	}{
		{"target id 500 is outside", func(_ *twins, targets *[]int) { (*targets)[2] = 500 }},
		{"differ in an input for each row", func(_ *twins, targets *[]int) { (*targets)[2] = 50 }},
		{"hidden (1, 8)", func(w *twins, targets *[]int) {
			w.hidden = w.Resident("short", make([]float64, width), 1, width)
			*targets = (*targets)[:1]
		}},
		{"but those before it hold", func(w *twins, _ *[]int) { w.shard.First-- }},
		{"hold 100 tokens of a vocabulary of 101", func(w *twins, _ *[]int) { w.shard.Tokens-- }},
	} {
		w := r.randomTwins(t, r.evenSplit(t))
		targets := slices.Repeat([]int{41}, rows)
		if r.last() {
			c.spoil(&w, &targets)
		}
		ids := w.Ints("targets", targets)
		w.Grad(w.Must(ops.CrossEntropy(w.part, w.hidden, ids, w.Options(dist.WithShard(w.shard))...)), w.hidden)
		require.ErrorContains(t, w.Try(), c.want)
	}

	// The last rank alone has no gradient, and so no rows for a backward pass.
	w := r.randomTwins(t, r.evenSplit(t))
	upstream := make([]float64, rows)
	if !r.last() {
		upstream[0] = 1
	}
	opts := w.Options(dist.WithShard(w.shard))
	targets := w.Ints("targets", slices.Repeat([]int{41}, rows))
	w.Grad(w.Dot(w.Must(ops.LinearLogProb(w.part, w.hidden, targets, opts...)), upstream), w.hidden)
	require.ErrorContains(t, w.Try(), "or in its gradient")

	w = r.randomTwins(t, r.evenSplit(t))
	cfg := grpo.Default()
	if r.last() {
		cfg = grpo.DAPO()
	}
	batch := grpo.Batch{
		Targets:    w.Ints("targets", slices.Repeat([]int{41}, rows)),
		Advantages: w.Floats("advantages", make([]float64, rows)),
	}
	_, err := grpo.Loss(w.part, w.hidden, batch, cfg, opts...)
	require.NoError(t, err)
	require.ErrorContains(t, w.Try(), "rank 0 runs Loss")
}
