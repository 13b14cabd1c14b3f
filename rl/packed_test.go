package rl_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// randomSequences returns groups of ragged sequences with masks, off-policy enough to be clipped.
func randomSequences(r *rand.Rand, vocab int, sharePrompts bool) (sequences []grpo.Sequence) {
	logProb := -math.Log(float64(vocab))
	tokens := func(n int) (ids []int) {
		for range n {
			ids = append(ids, r.IntN(vocab))
		}
		return ids
	}
	for group := range 3 {
		prompt := tokens(1 + 3*group)
		for range 3 {
			if !sharePrompts {
				prompt = tokens(len(prompt))
			}
			s := grpo.Sequence{Prompt: prompt, Completion: tokens(r.IntN(8)), Advantage: r.NormFloat64()}
			for range s.Completion {
				s.Mask = append(s.Mask, r.IntN(4) > 0)
				s.OldLogProbs = append(s.OldLogProbs, logProb+0.3*r.NormFloat64())
				s.RefLogProbs = append(s.RefLogProbs, logProb+r.NormFloat64())
			}
			sequences = append(sequences, s)
		}
	}
	return sequences
}

// lossAndGradients returns the loss under the name "loss", and each tensor's gradient under its own.
func lossAndGradients(t *testing.T, model *nn.Model, layout grpo.Layout, cfg grpo.Config,
	sequences []grpo.Sequence) map[string][]float64 {
	g := gorgonia.NewGraph()
	layout.OldLogProbs, layout.RefLogProbs = true, true
	feed, err := grpo.NewFeed(g, layout)
	require.NoError(t, err)
	require.NoError(t, feed.Set(sequences))
	var hidden *ops.Node
	if layout.Rows > 0 {
		hidden, err = model.HiddenPacked(feed.Inputs, feed.Segments)
	} else {
		hidden, err = model.Hidden(feed.Inputs)
	}
	require.NoError(t, err)
	result, err := grpo.Loss(model.Head(g), hidden, feed.Batch, cfg, ops.WithDevice(model.Device()))
	require.NoError(t, err)
	require.NoError(t, second(gorgonia.Grad(result.Loss, model.Parameters(g)...)))
	require.NoError(t, ops.Run(gorgonia.NewTapeMachine(g)))

	values := map[string][]float64{"loss": {result.Metrics().Loss}}
	for _, name := range model.Names() {
		gradient, err := model.Gradient(g, name)
		require.NoError(t, err)
		for _, x := range gradient.Float32s() {
			values[name] = append(values[name], float64(x))
		}
	}
	return values
}

func TestPackedAndPaddedBatchesGiveTheSameGradients(t *testing.T) {
	// GPT-2 has learned positions, and Qwen3 has rotary ones and shared key-value heads.
	dirs := []string{"../testdata/models/gpt2", "../testdata/models/qwen3"}
	if data := os.Getenv("LOGITLESS_DATA"); data != "" {
		dirs = append(dirs, filepath.Join(data, "stories260K"))
	}
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		r := rand.New(rand.NewPCG(1, 1))
		for _, dir := range dirs {
			model, err := nn.Load(dir, env.Device)
			require.NoError(t, err)
			for _, cfg := range []grpo.Config{grpo.Default(), cispo.Default().GRPO()} {
				for _, cfg.Ratio = range []grpo.Ratio{grpo.PerToken, grpo.PerSequence} {
					for _, cfg.Aggregation = range []grpo.Aggregation{grpo.TokenMean, grpo.SequenceMean, grpo.FixedLength} {
						cfg.Beta = 0.1
						cfg.EntropyBonus = 0.05
						cfg.MaxLength = map[grpo.Aggregation]int{grpo.FixedLength: 7}[cfg.Aggregation]
						// A shared prompt's gradient is rounded once, and not once for each completion. In
						// bfloat16 that is a different computation, which the packed test of package nn covers.
						requirePackedEqualsPadded(t, env, model, cfg, randomSequences(r, model.Config().Vocab, !env.BFloat16()))
					}
				}
			}
		}
	})
}

func requirePackedEqualsPadded(t *testing.T, env testenv.Env, model *nn.Model, cfg grpo.Config,
	sequences []grpo.Sequence) {
	_, tolerance := env.Tolerance()
	padded := lossAndGradients(t, model, grpo.Layout{Sequences: len(sequences), Positions: 14}, cfg, sequences)
	packed := lossAndGradients(t, model, grpo.Layout{Rows: grpo.CountRows(sequences) + 5}, cfg, sequences)
	for name, want := range padded {
		require.NotZero(t, testenv.Largest(want), name)
		testenv.Near(t, fmt.Sprintf("%s of %+v", name, cfg), want, packed[name], tolerance*testenv.Largest(want))
	}
}
