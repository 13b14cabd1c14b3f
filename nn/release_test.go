package nn_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
)

// The figures are what this test gave at commit fa8a153, whose decoder was written by hand.
func TestLlamaGivesTheWeightsAndResultsOfTheFirstRelease(t *testing.T) {
	for tied, want := range map[bool]struct {
		weights string
		losses  []float64
		tokens  []int
	}{
		false: {"0f6e8e2647cb28a1", []float64{2.4075301, 2.3099058, 2.2384524, 2.1697342, 2.1039698},
			[]int{10, 2, 10, 3, 8, 2, 10, 5}},
		true: {"139207247eb4ade2", []float64{2.4157534, 2.3323216, 2.2767489, 2.2317650, 2.1893139},
			[]int{10, 0, 6, 6, 8, 2, 10, 5}},
	} {
		cfg := tiny
		cfg.TiedHead = tied
		eachDevice(t, func(t *testing.T, env testenv.Env) {
			m, err := nn.New(cfg, env.Device, 7)
			require.NoError(t, err)
			digest := sha256.Sum256(fmt.Append(nil, m.Names(), weightsOf(t, m)))

			adam, texts := nn.DefaultAdamW(0.01), randomTexts(1, 3, 9, cfg.Vocab)
			adam.Decay = 0.1
			o, g := newAdamW(t, m, adam), newTrainingGraph(t, m, texts)
			var losses []float64
			for range 5 {
				losses = append(losses, g.train(o, texts))
			}
			sampled := generate(t, newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 8, Temperature: 1}),
				nn.Request{Prompt: texts[0][:3], Seeds: []int64{5}})

			require.Equal(t, want.weights, fmt.Sprintf("%x", digest[:8]))
			logProbTolerance, _ := tolerance(env)
			testenv.Near(t, "losses", want.losses, losses, logProbTolerance)
			require.Equal(t, want.tokens, sampled[0].Tokens)
		})
	}
}
