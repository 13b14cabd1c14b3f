package grpo_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

const positions, width, vocab = 12, 16, 300

// step is a batch of rollouts, with hidden states made up for each.
type step struct {
	cfg       grpo.Config
	sequences []grpo.Sequence
	x, w      []float64
}

func randomStep(r *rand.Rand) step {
	s := step{
		cfg: []grpo.Config{grpo.Default(), grpo.DAPO(), grpo.DrGRPO(positions), grpo.SAPO(),
			cispo.Default().GRPO()}[r.IntN(5)],
	}
	s.cfg.Ratio, s.cfg.KL = grpo.Ratio(r.IntN(2)), grpo.KL(r.IntN(4))
	if r.IntN(2) == 0 {
		s.cfg.Beta, s.cfg.EntropyBonus = 0.1, 0.05*float64(r.IntN(2))
	}
	tokens := func(n int) (ids []int) {
		for range n {
			ids = append(ids, r.IntN(vocab))
		}
		return ids
	}
	around := func(n int, mean, deviation float64) []float64 {
		values := testenv.Normal(r, n, deviation)
		for i := range values {
			values[i] = float64(float32(values[i] + mean))
		}
		return values
	}
	for i := range 2 + r.IntN(6) {
		n := max(r.IntN(9), 1-i)
		s.sequences = append(s.sequences, grpo.Sequence{
			Prompt: tokens(1 + r.IntN(4)), Completion: tokens(n), Advantage: float64(r.IntN(3) - 1 + 2*(1-min(i, 1))),
			OldLogProbs: around(n, -5.8, 0.3), RefLogProbs: around(n, -5.8, 0.5), Weights: around(n, 1, 0.2),
		})
	}
	s.x, s.w = testenv.Normal(r, len(s.sequences)*positions*width, 1), testenv.Normal(r, vocab*width, 0.1)
	return s
}

// outcome is a loss with its gradients.
type outcome struct {
	metrics          grpo.Metrics
	logProbs, dx, dw []float64
}

// piece is the graph of some of a step's sequences.
type piece struct {
	*testenv.Graph
	head   ops.Head
	hidden *ops.Node
	feed   *grpo.Feed
}

func (s step) piece(t *testing.T, env testenv.Env, from, to int, normalised bool) piece {
	g := env.Graph(t)
	feed, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{
		Sequences: to - from, Positions: positions, Dtype: env.Dtype, OldLogProbs: true, RefLogProbs: true, Weights: true,
		Normalizer: normalised,
	})
	require.NoError(t, err)
	require.NoError(t, feed.Set(s.sequences[from:to]))
	if normalised {
		require.NoError(t, feed.SetNormalizer(s.cfg.Normalizer(len(s.sequences), grpo.CountTokens(s.sequences))))
	}
	return piece{
		g, ops.Head{Weight: g.Resident("w", s.w, vocab, width)},
		g.Resident("x", s.x[from*positions*width:to*positions*width], to-from, positions, width), feed,
	}
}

func (p piece) loss(t *testing.T, cfg grpo.Config, opts ...ops.Option) *grpo.Result {
	result, err := grpo.Loss(p.head, p.hidden, p.feed.Batch, cfg, p.Options(opts...)...)
	require.NoError(t, err)
	return result
}

func (p piece) outcome(result *grpo.Result, cost *ops.Node) outcome {
	p.Grad(cost, p.hidden, p.head.Weight)
	p.Run()
	return p.read(result)
}

func (p piece) read(result *grpo.Result) outcome {
	return outcome{
		result.Metrics(), p.Values(result.LogProbs), p.Values(p.hidden.Deriv()), p.Values(p.head.Weight.Deriv()),
	}
}

// whole is the step in one batch and in float64.
func (s step) whole(t *testing.T) outcome {
	p := s.piece(t, testenv.Env{Dtype: gorgonia.Float64}, 0, len(s.sequences), false)
	result := p.loss(t, s.cfg)
	return p.outcome(result, result.Loss)
}

func (want outcome) require(t *testing.T, env testenv.Env, got outcome) {
	value, relative := env.Tolerance()
	means := func(m grpo.Metrics) []float64 {
		low, high := m.ClipShares()
		// CISPO's loss is of the size of ℓ·r·A.
		return []float64{m.Loss / 10, float64(m.Tokens), m.KL(), m.Entropy(), m.Drift(), low, high}
	}
	testenv.Near(t, "metrics", means(want.metrics), means(got.metrics), value)
	testenv.Near(t, "LogProbs", want.logProbs, got.logProbs, value)
	testenv.Near(t, "dx", want.dx, got.dx, relative*testenv.Largest(want.dx))
	testenv.Near(t, "dw", want.dw, got.dw, relative*testenv.Largest(want.dw))
}

func eachStep(t *testing.T, test func(t *testing.T, env testenv.Env, r *rand.Rand, s step)) {
	count := uint64(16)
	if testing.Short() {
		count = 4
	}
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		for seed := range count {
			r := rand.New(rand.NewPCG(seed, 1))
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, env, r, randomStep(r)) })
		}
	})
}

func TestMicroBatchesAddUp(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, r *rand.Rand, s step) {
		sum := outcome{dw: make([]float64, len(s.w))}
		for from := 0; from < len(s.sequences); {
			to := from + 1 + r.IntN(len(s.sequences)-from)
			p := s.piece(t, env, from, to, true)
			result := p.loss(t, s.cfg)
			part := p.outcome(result, result.Loss)
			sum.metrics = sum.metrics.Merge(part.metrics)
			sum.logProbs = append(sum.logProbs, part.logProbs...)
			sum.dx = append(sum.dx, part.dx...)
			for i, d := range part.dw {
				sum.dw[i] += d
			}
			from = to
		}
		s.whole(t).require(t, env, sum)
	})
}

// The smaller workspaces hold less than a sequence.
func TestAnyWorkspaceGivesTheSameStep(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, _ *rand.Rand, s step) {
		want := s.whole(t)
		for workspace := 12 << 10; workspace < 200<<10; workspace *= 2 {
			p := s.piece(t, env, 0, len(s.sequences), false)
			result := p.loss(t, s.cfg, ops.WithWorkspace(workspace))
			want.require(t, env, p.outcome(result, result.Loss))
			require.LessOrEqual(t, env.Device.Stats().Workspace, workspace)
		}
	})
}

func TestALossAmongOtherNodes(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, _ *rand.Rand, s step) {
		p := s.piece(t, env, 0, len(s.sequences), false)
		first, second := p.loss(t, s.cfg), p.loss(t, s.cfg)
		cost := p.Must(gorgonia.Add(p.Must(gorgonia.Mul(first.Loss, p.Scalar("factor", 3))),
			p.Must(gorgonia.Neg(second.Loss))))
		want := s.whole(t)
		for _, gradient := range [][]float64{want.dx, want.dw} {
			for i := range gradient {
				gradient[i] *= 2
			}
		}
		want.require(t, env, p.outcome(first, cost))
		p.Run()
		want.require(t, env, p.read(first))
	})
}

func TestSetConfigEqualsANewGraph(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, _ *rand.Rand, s step) {
		p := s.piece(t, env, 0, len(s.sequences), false)
		result := p.loss(t, grpo.GSPO())
		p.outcome(result, result.Loss)
		require.NoError(t, result.SetConfig(s.cfg))
		require.ErrorContains(t, result.SetConfig(grpo.Config{}), "Objective is nil")
		p.Run()
		s.whole(t).require(t, env, p.read(result))
	})
}

func TestWithoutAGradientTheLossIsTheSame(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, _ *rand.Rand, s step) {
		p := s.piece(t, env, 0, len(s.sequences), false)
		result := p.loss(t, s.cfg)
		p.Run()
		want := s.whole(t)
		want.require(t, env, outcome{result.Metrics(), p.Values(result.LogProbs), want.dx, want.dw})
	})
}

// Finite differences of the loss are an oracle that knows none of the formulas.
func TestGradientMatchesFiniteDifferences(t *testing.T) {
	for seed := range uint64(24) {
		r := rand.New(rand.NewPCG(seed, 2))
		s := randomStep(r)
		if s.cfg.Objective == cispo.Default().GRPO().Objective {
			continue // it has a stop-gradient
		}
		const h = 1e-6
		direction, dx := testenv.Normal(r, len(s.x), 1), s.whole(t).dx
		lossAt := func(distance float64) float64 {
			moved := s
			moved.x = slices.Clone(s.x)
			for i, d := range direction {
				moved.x[i] += distance * d
			}
			return moved.whole(t).metrics.Loss
		}
		var slope float64
		for i, d := range direction {
			slope += d * dx[i]
		}
		require.InDelta(t, (lossAt(h)-lossAt(-h))/(2*h), slope, 1e-7, "seed %d, %+v", seed, s.cfg)
	}
}

func TestCandidatesEqualAHeadCutDownToThem(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, r *rand.Rand, s step) {
		ids := r.Perm(vocab)[:5]
		var cut []float64
		for _, id := range ids {
			cut = append(cut, s.w[id*width:][:width]...)
		}
		small := s
		small.sequences = slices.Clone(s.sequences)
		for i, sequence := range s.sequences {
			small.sequences[i].Completion = slices.Clone(sequence.Completion)
			for at := range sequence.Completion {
				choice := r.IntN(len(ids))
				small.sequences[i].Completion[at], sequence.Completion[at] = choice, ids[choice]
				sequence.OldLogProbs[at] = float64(float32(sequence.OldLogProbs[at] + 4))
			}
		}
		twin := small.piece(t, testenv.Env{Dtype: gorgonia.Float64}, 0, len(s.sequences), false)
		twin.head.Weight = twin.Floats("cut", cut, len(ids), width)
		result := twin.loss(t, s.cfg)
		want := twin.outcome(result, result.Loss)
		scattered := make([]float64, len(s.w))
		for k, id := range ids {
			copy(scattered[id*width:], want.dw[k*width:][:width])
		}
		want.dw = scattered

		p := s.piece(t, env, 0, len(s.sequences), false)
		result = p.loss(t, s.cfg, ops.WithCandidates(p.Ints("ids", ids)))
		want.require(t, env, p.outcome(result, result.Loss))
	})
}
