package grpo_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestPackedFeed(t *testing.T) {
	sequences := []grpo.Sequence{
		{Prompt: []int{1, 2, 3}, Completion: []int{4, 5}, Advantage: 2},
		{Prompt: []int{1, 2, 3}, Completion: []int{6, 7, 8}, Advantage: -1, Mask: []bool{true, false, true}},
		{Prompt: []int{7}, Completion: []int{1}, Advantage: 3},
		{Prompt: []int{5, 6}},
	}
	require.Equal(t, 10, grpo.CountRows(sequences))
	require.Equal(t, 5, grpo.CountTokens(sequences))

	g := testenv.Env{Dtype: gorgonia.Float32}.Graph(t)
	feed, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{Rows: 11, Pad: 9})
	require.NoError(t, err)
	require.NoError(t, feed.Set(slices.Repeat(sequences[2:3], 11)), "which the next call must leave no trace of")
	require.NoError(t, feed.Set(sequences))
	require.ErrorContains(t, feed.Set(slices.Repeat(sequences, 2)), "8 sequences need 20 rows, but the batch has 11")
	require.ErrorContains(t, feed.Set([]grpo.Sequence{{Prompt: []int{1}, Mask: []bool{true}}}),
		"Mask has 1 entries for a completion of 0")

	require.Equal(t, []float64{1, 2, 3, 4, 3, 6, 7, 7, 5, 9, 9}, g.Values(feed.Inputs))
	require.Equal(t, []float64{2, 3, 4, 5, 6, 7, 8, 1, 6, 9, 9}, g.Values(feed.Targets))
	require.Equal(t, []float64{0, 0, 1, 1, 1, 0, 1, 1, 0, 0, 0}, g.Values(feed.Mask))
	require.Equal(t, []float64{-1, -1, 0, 0, 1, 1, 1, 2, -1, 3, -1}, g.Values(feed.SequenceIDs))
	require.Equal(t, []float64{2, -1, 2, 0, 3, 0, 1, -1, 1, -1, 1, 4, 0, -1}, g.Values(feed.Segments)[:14])
	advantages, err := feed.Completions(feed.Advantages)
	require.NoError(t, err)
	require.Equal(t, [][]float64{{2, 2}, {-1, -1, -1}, {3}, {}}, advantages)

	_, err = grpo.NewFeed(g.ExprGraph, grpo.Layout{Rows: 4, Sequences: 2})
	require.ErrorContains(t, err, "cannot have 2 Sequences")
	_, err = grpo.NewFeed(g.ExprGraph, grpo.Layout{Rows: -4})
	require.ErrorContains(t, err, "-4")
}

func TestPackFillsEachMicroBatch(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 3))
		sequences, rows := grouped(r, randomStep(r)).sequences, 1+r.IntN(30)
		batches := grpo.Pack(sequences, rows)
		require.Equal(t, sequences, slices.Concat(batches...))
		for i, batch := range batches {
			require.True(t, len(batch) == 1 || grpo.CountRows(batch) <= rows)
			if i+1 < len(batches) {
				require.Greater(t, grpo.CountRows(append(batch, batches[i+1][0])), rows)
			}
		}
	}
}

// grouped makes some neighbours share a prompt, and masks some tokens.
func grouped(r *rand.Rand, s step) step {
	for i := 1; i < len(s.sequences); i++ {
		sequence := &s.sequences[i]
		if r.IntN(3) > 0 {
			sequence.Prompt = s.sequences[i-1].Prompt
		}
		if r.IntN(2) == 0 {
			for range sequence.Completion {
				sequence.Mask = append(sequence.Mask, r.IntN(3) > 0)
			}
		}
	}
	return s
}

// packed runs the step in a packed batch, and returns its outcome in the padded layout.
func (s step) packed(t *testing.T, env testenv.Env, opts ...ops.Option) outcome {
	g, rows := env.Graph(t), grpo.CountRows(s.sequences)+3
	feed, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{
		Rows: rows, Dtype: env.Dtype, OldLogProbs: true, RefLogProbs: true, Weights: true,
	})
	require.NoError(t, err)
	require.NoError(t, feed.Set(s.sequences))

	padded := map[int]int{} // from a packed row
	x, ids := make([]float64, rows*width), g.Values(feed.SequenceIDs)
	for i, sequence := range s.sequences {
		for at := range sequence.Completion {
			row := slices.Index(ids, float64(i)) + at
			padded[row] = i*positions + len(sequence.Prompt) - 1 + at
			copy(x[row*width:][:width], s.x[padded[row]*width:])
		}
	}
	p := piece{g, ops.Head{Weight: g.Resident("w", s.w, vocab, width)}, g.Resident("x", x, rows, width), feed}
	result := p.loss(t, s.cfg, opts...)
	got := p.outcome(result, result.Loss)
	logProbs, dx := make([]float64, len(s.x)/width), make([]float64, len(s.x))
	for row, to := range padded {
		logProbs[to] = got.logProbs[row]
		copy(dx[to*width:][:width], got.dx[row*width:])
	}
	return outcome{got.metrics, logProbs, dx, got.dw}
}

func TestPackedEqualsPadded(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, r *rand.Rand, s step) {
		s = grouped(r, s)
		for _, s.cfg.Ratio = range []grpo.Ratio{grpo.PerToken, grpo.PerSequence} {
			for s.cfg.Aggregation, s.cfg.MaxLength = range map[grpo.Aggregation]int{
				grpo.TokenMean: 0, grpo.SequenceMean: 0, grpo.FixedLength: positions,
			} {
				want := s.whole(t)
				for _, workspace := range []int{12 << 10, 24 << 10, 1 << 20} {
					want.require(t, env, s.packed(t, env, ops.WithWorkspace(workspace)))
				}
			}
		}
	})
}

// The hidden states are given here, so a masked token does not even serve as context.
func TestAMaskedTokenIsLikeNoToken(t *testing.T) {
	eachStep(t, func(t *testing.T, env testenv.Env, r *rand.Rand, s step) {
		masked := s
		masked.sequences = slices.Clone(s.sequences)
		for i, whole := range s.sequences[1:] {
			kept, short := r.IntN(len(whole.Completion)+1), &s.sequences[i+1]
			masked.sequences[i+1].Mask = slices.Concat(slices.Repeat([]bool{true}, kept),
				make([]bool, len(whole.Completion)-kept))
			short.Completion, short.Weights = whole.Completion[:kept], whole.Weights[:kept]
			short.OldLogProbs, short.RefLogProbs = whole.OldLogProbs[:kept], whole.RefLogProbs[:kept]
		}
		require.Equal(t, grpo.CountTokens(s.sequences), grpo.CountTokens(masked.sequences))
		s.whole(t).require(t, env, masked.packed(t, env))
	})
}

func TestSequenceIDs(t *testing.T) {
	run := func(ids ...int) (*grpo.Result, error) {
		g := testenv.Env{Dtype: gorgonia.Float64}.Graph(t)
		result, err := grpo.LossFromLogProbs(g.Floats("logProbs", []float64{-1, -1, -1, -1}), grpo.Batch{
			Advantages: g.Floats("advantages", []float64{1, 3, 9, 4}), Mask: g.Floats("mask", []float64{1, 1, 0, 1}),
			SequenceIDs: g.Ints("ids", ids),
		}, grpo.GSPO())
		require.NoError(t, err)
		return result, g.Try()
	}
	result, err := run(0, 0, -1, 2)
	require.NoError(t, err)
	require.InDelta(t, -(2+0+4)/3.0, result.Metrics().Loss, 1e-15, "sequence 1 is empty, and counts")
	_, err = run(0, 1, 1, 0)
	require.ErrorContains(t, err, "[3]: the sequence id is 0, want at least 1")
	_, err = run(-1, 0, 0, 0)
	require.ErrorContains(t, err, "[0]: the sequence id is -1, want at least 0")
	_, err = run(0, 0, 1<<30, 1)
	require.ErrorContains(t, err, "[2]: the sequence id is 1073741824, but the batch has only 4 positions")
}
