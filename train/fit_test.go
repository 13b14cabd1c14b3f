package train_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/train"
)

// plainLogProbs scores one text, with neither packing nor a mask, by a softmax in float64.
func plainLogProbs(t *testing.T, model *nn.Model, ids []int) (logProbs []float64) {
	g := gorgonia.NewGraph()
	inputs := tensor.New(tensor.WithShape(1, len(ids)-1), tensor.WithBacking(ids[:len(ids)-1]))
	node, err := model.Bind(g).Forward(gorgonia.NodeFromAny(g, inputs, gorgonia.WithName("ids")))
	require.NoError(t, err)
	require.NoError(t, ops.Run(gorgonia.NewTapeMachine(g)))
	for position, id := range ids[1:] {
		logits := node.Value().Data().([]float32)[position*vocab:][:vocab]
		var sum float64
		for _, logit := range logits {
			sum += math.Exp(float64(logit))
		}
		logProbs = append(logProbs, float64(logits[id])-math.Log(sum))
	}
	return logProbs
}

func TestTheLossIsTheMeanOverUnmaskedTokens(t *testing.T) {
	model, examples := newModel(t, 1), someExamples(6)
	tokenBytes := []int{0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5}
	var nats, tokens, textNats, bytes, positions float64
	for _, e := range examples {
		for i, logProb := range plainLogProbs(t, model, e.IDs) {
			positions++
			if e.Mask != nil && !e.Mask[i+1] {
				continue
			}
			nats -= logProb
			tokens++
			if n := tokenBytes[e.IDs[i+1]]; n > 0 {
				textNats -= logProb
				bytes += float64(n)
			}
		}
	}
	var first train.Metrics
	s := train.Schedule{Steps: 1, OnStep: func(m train.Metrics) error {
		first = m
		return nil
	}}
	before, after, err := train.Fit(t.Context(), model, examples,
		train.Config{HeldOut: examples, TokenBytes: tokenBytes}, s)
	require.NoError(t, err)
	assert.InDelta(t, nats/tokens, first["loss"], 1e-6)
	assert.InDelta(t, nats/tokens, first["eval_loss_before"], 1e-6)
	assert.InDelta(t, textNats/math.Ln2/bytes, before["eval_bits_per_byte"], 1e-6)
	assert.Equal(t, positions, first["tokens"])
	assert.Less(t, after["eval_loss"], before["eval_loss"])
}

func TestAStepIsTheSameForAnyTokenBudgetAndNumberOfRanks(t *testing.T) {
	for name, rule := range map[string]nn.Rule{"AdamW": nil, "Muon": nn.Muon{}} {
		cfg, s := config(), train.Schedule{Steps: 4}
		cfg.Optimizer.Matrices, cfg.HeldOut = rule, someExamples(5)
		want, err := fit(t.Context(), t, cfg, s)
		require.NoError(t, err)
		same := func(got outcome) {
			testenv.Near(t, name, want.weights, got.weights, 5e-6)
			for _, key := range []string{"loss", "tokens", "gradient_norm", "eval_loss"} {
				assert.InDelta(t, want.metrics[3][key], got.metrics[3][key], 1e-5, "%s with %s", key, name)
			}
		}
		cfg.TokenBudget = 7
		got, err := fit(t.Context(), t, cfg, s)
		require.NoError(t, err)
		same(got)
		for _, size := range []int{2, 7} { // the last are more than the items of a step
			ranks := make([]outcome, size)
			disttest.OnGoroutines(size, func(g dist.Group) {
				own := cfg
				own.Ranks = g
				o, err := fit(t.Context(), t, own, s)
				assert.NoError(t, err)
				ranks[g.Rank()] = o
			})
			same(ranks[0])
			require.Equal(t, ranks[0].weights, ranks[size-1].weights)
		}
	}
}

func TestAnEpochHasEveryItemOnce(t *testing.T) {
	for _, n := range []int{1, 2, 3, 16, 17, 200, 5000} {
		orders := map[[2]int][]int{}
		for _, key := range [][2]int{{1, 0}, {1, 1}, {2, 0}} {
			seed, epoch := key[0], key[1]
			for i := range n {
				orders[key] = append(orders[key], train.Order{Len: n, Seed: int64(seed)}.At(epoch*n+i))
			}
			for i, item := range slices.Sorted(slices.Values(orders[key])) {
				require.Equal(t, i, item)
			}
		}
		if n > 3 {
			assert.NotEqual(t, orders[[2]int{1, 0}], orders[[2]int{1, 1}])
			assert.NotEqual(t, orders[[2]int{1, 0}], orders[[2]int{2, 0}])
		}
	}
}

func TestEveryItemIsAsLikelyToComeFirst(t *testing.T) {
	const items, seeds = 10, 20000
	counts := make([]float64, items)
	for seed := range int64(seeds) {
		counts[train.Order{Len: items, Seed: seed}.At(0)]++
	}
	testenv.Near(t, "counts", slices.Repeat([]float64{seeds / items}, items), counts, 200) // 4.7 deviations
}

// watched is data that records which items are read, and may fail.
type watched struct {
	train.Examples
	read    []int
	failure error
}

func (w *watched) Item(i int) ([]train.Example, error) {
	w.read = append(w.read, i)
	examples, _ := w.Examples.Item(i)
	return examples, w.failure
}

func TestFitTakesItemsInEpochs(t *testing.T) {
	data := &watched{Examples: someExamples(20)}
	require.NoError(t, third(train.Fit(t.Context(), newModel(t, 1), data, config(), train.Schedule{Steps: 8})))
	for epoch := range slices.Chunk(data.read, 20) {
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(epoch))), 20)
	}
}

func TestARunThatIsStoppedOrFailsResumesToTheSameBits(t *testing.T) {
	cfg := train.Config{Batch: 5, HeldOut: someExamples(3), EvalEvery: 2}
	unbroken := train.Schedule{Steps: 9, Dir: t.TempDir()}
	require.NoError(t, second(fit(t.Context(), t, cfg, unbroken)))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	data, broken := &watched{Examples: someExamples(12)}, errors.New("the disk is broken")
	s := train.Schedule{Steps: 9, Dir: t.TempDir(), Resume: true, OnStep: func(m train.Metrics) error {
		switch m.Step() {
		case 2:
			cancel()
		case 6:
			data.failure = broken
		}
		return nil
	}}
	require.ErrorContains(t, second(fit(ctx, t, cfg, s)), "stopped after step 3, which is saved")
	err := third(train.Fit(t.Context(), newModel(t, 1), data, cfg, s))
	require.ErrorIs(t, err, broken)
	require.ErrorContains(t, err, "step 6 is saved")
	rest, err := fit(t.Context(), t, cfg, s)
	require.NoError(t, err)
	require.Len(t, rest.metrics, 3)
	for _, name := range []string{"model.safetensors", "metrics.jsonl", "run.json"} {
		require.True(t, runtest.Read(t, unbroken.Dir, name) == runtest.Read(t, s.Dir, name), name)
	}
}

func TestBadDataIsRefusedBeforeTraining(t *testing.T) {
	for want, example := range map[string]train.Example{
		"example 1: it has 0 tokens":               {},
		"it has 14 tokens, want 1 to 13":           {IDs: make([]int, 14)},
		"its Mask has 1 entries for 2 tokens":      {IDs: []int{1, 2}, Mask: []bool{true}},
		"id 11 at position 1 is outside the vocab": {IDs: []int{1, vocab}},
	} {
		s := train.Schedule{Steps: 1, Dir: t.TempDir() + "/run"}
		data := append(someExamples(1), example)
		assert.ErrorContains(t, third(train.Fit(t.Context(), newModel(t, 1), data, config(), s)), want)
		assert.NoDirExists(t, s.Dir)
	}
	err := third(train.Fit(t.Context(), newModel(t, 1), train.Examples{}, config(), train.Schedule{}))
	assert.ErrorContains(t, err, "there is no data")
}
