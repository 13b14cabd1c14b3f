package nn_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestRequestsThatWaitTheirTurnEndAsOthersDo(t *testing.T) {
	requests := requestsOf(15, 16, 17, 1, 33, 5, 32, 2, 20)
	requests[3].MaxTokens, requests[6].MaxTokens = 2, 1
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		cfg := nn.GeneratorConfig{MaxTokens: 19, Stop: []int{3}, Temperature: 1}
		want := generate(t, newGenerator(t, m, cfg), requests...)
		for _, limits := range [][2]int{{1, 0}, {2, 0}, {5, 0}, {0, 48}, {0, 100}, {4, 130}} {
			streamed := make([][]int, len(want))
			cfg.MaxSequences, cfg.CacheTokens = limits[0], limits[1]
			cfg.OnToken = func(completion, token int) { streamed[completion] = append(streamed[completion], token) }
			g := newGenerator(t, m, cfg)
			for i, c := range generate(t, g, requests...) {
				require.Equal(t, want[i].Tokens, c.Tokens, "completion %d with the limits %v", i, limits)
				require.Equal(t, c.Tokens, streamed[i])
			}
			g.Release()
			require.Equal(t, want[0].Tokens, generate(t, g, requests[0])[0].Tokens)
		}
	})
}

func TestCacheKeepsItsContentAsItGrows(t *testing.T) {
	m, cfg := withLargeWeights(t, tiny, testenv.Best(t).Device), nn.GeneratorConfig{MaxTokens: 30, Temperature: 1}
	requests := requestsOf(slices.Repeat([]int{9}, 30)...)
	got := generate(t, newGenerator(t, m, cfg), requests...)
	cfg.MaxSequences = 3
	for i, want := range generate(t, newGenerator(t, m, cfg), requests...) {
		require.Equal(t, want.Tokens, got[i].Tokens)
	}
}

func TestRequestThatCanNeverFitIsRefused(t *testing.T) {
	g := newGenerator(t, withLargeWeights(t, tiny, ops.Device{}), nn.GeneratorConfig{MaxTokens: 10, CacheTokens: 32})
	_, err := g.Generate(requestsOf(23, 24))
	assert.ErrorContains(t, err,
		"request 1: a prompt of 24 tokens and a completion of up to 10 do not fit in the CacheTokens of 32")
	assert.Len(t, generate(t, g, requestsOf(23)...)[0].Tokens, 10)
}

func TestCancellingStopsGenerationAndTheGeneratorGoesOn(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		ctx, cancel := context.WithCancel(t.Context())
		m, tokens := withLargeWeights(t, tiny, env.Device), 0
		g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 30, OnToken: func(int, int) { tokens++; cancel() }})
		_, err := g.GenerateContext(ctx, requestsOf(4))
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, 1, tokens)
		want := generate(t, newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 30}), requestsOf(7)...)
		require.Equal(t, want, generate(t, g, requestsOf(7)...))
	})
}

func TestLogProbsAreThoseOfTheWholeVocabularyHoweverTokensAreDrawn(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m, request := withLargeWeights(t, tiny, env.Device), requestsOf(4)[0]
		g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 6})
		logProbTolerance, _ := tolerance(env)
		ways := []nn.Sampling{{}, {Temperature: 1}, {Temperature: 1, TopK: 3}, {Temperature: 1, TopP: 0.5}}
		for _, sampling := range ways {
			request.Sampling = &sampling
			c := generate(t, g, request)[0]
			want := plainOf(t, m).logProbs(slices.Concat(request.Prompt, c.Tokens))[3:]
			testenv.Near(t, "log-probabilities", want, c.LogProbs, logProbTolerance)
		}
	})
}
