package grpo_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
)

func TestAdvantages(t *testing.T) {
	nan := math.NaN()
	for _, c := range []struct {
		rewards, want []float64
		size          int
		scaling       grpo.Scaling
	}{
		{[]float64{1, 0, 0, 0}, []float64{1.49970006, -0.49990002, -0.49990002, -0.49990002}, 4, grpo.GroupDeviation},
		{[]float64{1, nan, 0}, []float64{0.7070067953, 0, -0.7070067953}, 3, grpo.GroupDeviation},
		{[]float64{1, 0, 4, 2}, []float64{0.5, -0.5, 1, -1}, 2, grpo.Unscaled},
		{[]float64{3, nan, 0, 0}, []float64{3, 0, -1.5, -1.5}, 4, grpo.LeaveOneOut},
		{[]float64{0, 2, 1, nan}, []float64{-1 / 1.0001, 1 / 1.0001, 0, 0}, 2, grpo.BatchDeviation},
	} {
		got, err := grpo.Advantages(c.rewards, c.size, c.scaling)
		require.NoError(t, err)
		testenv.Near(t, "advantages", c.want, got, 1e-8)
	}
	for scaling := grpo.GroupDeviation; scaling <= grpo.LeaveOneOut; scaling++ {
		for size, rewards := range map[int][]float64{1: {1, 2, 3, 4, 5, 6}, 3: {0.1, 0.1, 0.1, nan, nan, nan}} {
			got, err := grpo.Advantages(rewards, size, scaling)
			require.NoError(t, err)
			require.Equal(t, make([]float64, 6), got, "exactly 0")
		}
	}
	failed := func(_ []float64, err error) error { return err }
	require.ErrorContains(t, failed(grpo.Advantages([]float64{1, 2, 3}, 2)), "3 rewards do not fill groups of 2")
	require.ErrorContains(t, failed(grpo.Advantages(nil, 0)), "groups of 0")
	require.ErrorContains(t, failed(grpo.Advantages([]float64{1, math.Inf(1)}, 2)), "reward 1 is +Inf")
	require.ErrorContains(t, failed(grpo.Advantages([]float64{1.7e308, -1.7e308}, 2)), "reward 0 is 1.7e+308")
	require.ErrorContains(t, failed(grpo.Advantages(nil, 1, grpo.Unscaled, grpo.LeaveOneOut)), "at most one")
}

func TestSamplerWeights(t *testing.T) {
	old, sampler := []float64{-1, -1, -1}, []float64{-1 + math.Ln2, -1 - math.Log(3), -1}
	for c, want := range map[grpo.SamplerCorrection][]float64{
		{}:                                      {0.5, 2, 1},
		{Zero: true}:                            {0.5, 0, 1},
		{Cap: 4}:                                {0.5, 3, 1},
		{PerSequence: true}:                     {1.5, 1.5, 1.5},
		{PerSequence: true, Cap: 1, Zero: true}: {0, 0, 0},
	} {
		got, err := grpo.SamplerWeights(old, sampler, c)
		require.NoError(t, err)
		testenv.Near(t, "weights", want, got, 1e-12)
	}
	_, err := grpo.SamplerWeights(old, sampler[:1], grpo.SamplerCorrection{})
	require.ErrorContains(t, err, "3 old log-probabilities, but 1")
	_, err = grpo.SamplerWeights(old[:1], []float64{math.NaN()}, grpo.SamplerCorrection{})
	require.ErrorContains(t, err, "token 0")
	_, err = grpo.SamplerWeights(old, sampler, grpo.SamplerCorrection{Cap: -1})
	require.ErrorContains(t, err, "Cap is -1")
}

func TestCompletionMaskWhenPaddingIsTheStopToken(t *testing.T) {
	s, err := grpo.CompletionMask([][]int{{5, 6, 7, 2, 2}, {5, 6, 2, 2, 2}, {2, 2, 2, 8, 9}}, []int{2, 2, 3}, 2)
	require.NoError(t, err)
	require.Equal(t, grpo.Shifted{
		Inputs:  []int{5, 6, 7, 2, 5, 6, 2, 2, 2, 2, 2, 8},
		Targets: []int{6, 7, 2, 2, 6, 2, 2, 2, 2, 2, 8, 9},
		Mask:    []bool{false, true, true, false, false, true, false, false, false, false, true, true},
	}, s)

	_, err = grpo.CompletionMask([][]int{{1, 2}, {1}}, []int{1, 1})
	require.ErrorContains(t, err, "row 1 has 1 ids")
	_, err = grpo.CompletionMask([][]int{{1, 2}}, []int{0})
	require.ErrorContains(t, err, "a prompt of 0 ids")
	_, err = grpo.CompletionMask([][]int{{1, 2}}, nil)
	require.ErrorContains(t, err, "0 prompt lengths for 1 rows")
}

func TestFeed(t *testing.T) {
	g := testenv.Env{Dtype: gorgonia.Float32}.Graph(t)
	feed, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{Sequences: 4, Positions: 4, Pad: 9, OldLogProbs: true})
	require.NoError(t, err)
	other, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{Sequences: 4, Positions: 4})
	require.NoError(t, err)
	require.NotSame(t, feed.Inputs, other.Inputs)
	require.Nil(t, other.OldLogProbs)

	require.NoError(t, feed.Set([]grpo.Sequence{
		{Prompt: []int{1, 2}, Completion: []int{3, 4, 5}, Advantage: 2, OldLogProbs: []float64{-1, -2, -3}},
		{Prompt: []int{6}, Completion: []int{7}, Advantages: []float64{-4}, OldLogProbs: []float64{-5}},
		{Prompt: []int{1, 2, 3}},
	}))
	for want, bad := range map[string][]grpo.Sequence{
		"5 sequences, but the batch has room for 4": make([]grpo.Sequence, 5),
		"sequence 0: the prompt is empty":           {{}},
		"more than the batch's 4 positions":         {{Prompt: make([]int, 6)}},
		"OldLogProbs has 0 entries":                 {{Prompt: []int{1}, Completion: []int{1}}},
	} {
		require.ErrorContains(t, feed.Set(bad), want)
	}
	require.Equal(t, []float64{1, 2, 3, 4, 6, 9, 9, 9, 1, 2, 9, 9, 9, 9, 9, 9}, g.Values(feed.Inputs))
	require.Equal(t, []float64{2, 3, 4, 5, 7, 9, 9, 9, 2, 3, 9, 9, 9, 9, 9, 9}, g.Values(feed.Targets))
	require.Equal(t, []float64{0, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, g.Values(feed.Mask))
	require.Equal(t, []float64{0, 2, 2, 2, -4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, g.Values(feed.Advantages))
	old, err := feed.Completions(feed.OldLogProbs)
	require.NoError(t, err)
	require.Equal(t, [][]float64{{-1, -2, -3}, {-5}, {}}, old)

	require.ErrorContains(t, feed.SetNormalizer(1), "has no Normalizer")
	_, err = grpo.NewFeed(g.ExprGraph, grpo.Layout{})
	require.ErrorContains(t, err, "empty")
	_, err = grpo.NewFeed(g.ExprGraph, grpo.Layout{Sequences: 1 << 16, Positions: 1 << 16})
	require.ErrorContains(t, err, "beyond the limit")
}
