package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/decode"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func newGenerator(t testing.TB, m *nn.Model, cfg nn.GeneratorConfig) *nn.Generator {
	g, err := nn.NewGenerator(m, cfg)
	require.NoError(t, err)
	return g
}

func generate(t testing.TB, g *nn.Generator, requests ...nn.Request) []nn.Completion {
	completions, err := g.Generate(requests)
	require.NoError(t, err)
	return completions
}

func requestsOf(lengths ...int) (requests []nn.Request) {
	for i, length := range lengths {
		r := nn.Request{Prompt: randomTexts(uint64(i), 1, length, tiny.Vocab)[0]}
		for j := range 1 + i%3 {
			r.Seeds = append(r.Seeds, int64(3*i+j))
		}
		requests = append(requests, r)
	}
	return requests
}

func TestGenerationAgreesWithTheTrainingGraph(t *testing.T) {
	const stop, maxTokens = 3, 9
	// The prompts outgrow one pass, and the longest leave little room in the context.
	onePass := slices.Repeat([]int{37}, decode.PromptRows/37)
	requests := requestsOf(slices.Concat([]int{1, 2, 7, 39}, onePass, []int{5, 1})...)
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		cfg := nn.GeneratorConfig{MaxTokens: maxTokens, Stop: []int{stop}, Temperature: 1}
		completions := generate(t, newGenerator(t, m, cfg), requests...)
		var prompts, texts [][]int
		for _, r := range requests {
			for range r.Seeds {
				text := make([]int, tiny.Context)
				copy(text, slices.Concat(r.Prompt, completions[len(texts)].Tokens))
				prompts, texts = append(prompts, r.Prompt), append(texts, text)
			}
		}
		require.Len(t, completions, len(texts))
		want, stopped := score(t, m, texts...), 0
		logProbTolerance, _ := tolerance(env)
		for i, c := range completions {
			first := i*(tiny.Context-1) + len(prompts[i]) - 1
			testenv.Near(t, "log-probabilities", want[first:][:len(c.Tokens)], c.LogProbs, logProbTolerance)
			if c.Stopped {
				stopped++
				require.Equal(t, len(c.Tokens)-1, slices.Index(c.Tokens, stop))
			} else {
				require.NotContains(t, c.Tokens, stop)
				require.Len(t, c.Tokens, min(maxTokens, tiny.Context-len(prompts[i])))
			}
		}
		require.True(t, 0 < stopped && stopped < len(completions), "%d of %d stopped", stopped, len(completions))
	})
}

func TestCompletionDoesNotDependOnItsBatch(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		cfg := nn.GeneratorConfig{MaxTokens: 8, Stop: []int{3}, Temperature: 0.8, TopK: 8, TopP: 0.95}
		g, requests := newGenerator(t, withLargeWeights(t, tiny, env.Device), cfg), requestsOf(4, 1, 9, 2, 6)
		generate(t, g, requests[0]) // so that the next call has to grow
		together := generate(t, g, requests...)
		require.NotEqual(t, together[3].Tokens, together[4].Tokens, "two seeds of one prompt")
		for _, r := range requests {
			for _, seed := range r.Seeds {
				alone := generate(t, g, nn.Request{Prompt: r.Prompt, Seeds: []int64{seed}})
				require.Equal(t, together[0].Tokens, alone[0].Tokens)
				together = together[1:]
			}
		}
	})
}

func TestTokensAreDrawnAtTheirProbabilities(t *testing.T) {
	const draws, temperature = 4000, 0.7
	m, prompt := withLargeWeights(t, tiny, testenv.Best(t).Device), []int{4, 2}
	var want []float64
	for id := range tiny.Vocab {
		want = append(want, plainOf(t, m).logProbs(append(prompt, id))[1]/temperature)
	}
	logSoftmax(want)
	request := nn.Request{Prompt: prompt}
	for seed := range int64(draws) {
		request.Seeds = append(request.Seeds, seed)
	}
	counts := make([]float64, tiny.Vocab)
	g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 1, Temperature: temperature})
	for _, c := range generate(t, g, request) {
		counts[c.Tokens[0]]++
	}
	for id, count := range counts {
		expected := draws * math.Exp(want[id])
		assert.InDelta(t, expected, count, 4*math.Sqrt(expected)+1, "token %d", id)
	}
	for _, greedy := range []nn.Sampling{{}, {Temperature: 1, TopK: 1}, {Temperature: 1, TopP: 1e-6}} {
		for _, c := range generate(t, g, nn.Request{Prompt: prompt, Seeds: request.Seeds[:20], Sampling: &greedy}) {
			require.Equal(t, slices.Max(want), want[c.Tokens[0]], "%+v", greedy)
		}
	}
}

func TestGeneratorRefusesBadInputAndGoesOn(t *testing.T) {
	m := withLargeWeights(t, tiny, ops.Device{})
	for want, cfg := range map[string]nn.GeneratorConfig{
		"MaxTokens is 0": {},
		"Stop: id 11":    {MaxTokens: 1, Stop: []int{11}},
		"temperature":    {MaxTokens: 1, Temperature: -1},
		"top-k is 12":    {MaxTokens: 1, TopK: 12},
		"top-p":          {MaxTokens: 1, TopP: 2},
	} {
		_, err := nn.NewGenerator(m, cfg)
		assert.ErrorContains(t, err, want)
	}
	g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: math.MaxInt})
	good := nn.Request{Prompt: []int{1}, Seeds: []int64{0}}
	for want, bad := range map[string]nn.Request{
		"request 1: its prompt has 0 tokens":  {Seeds: good.Seeds},
		"request 1: its prompt has 40 tokens": {Prompt: make([]int, 40), Seeds: good.Seeds},
		"id -1 at position 1":                 {Prompt: []int{1, -1}, Seeds: good.Seeds},
		"a token is repeated in Candidates":   {Prompt: good.Prompt, Seeds: good.Seeds, Candidates: []int{1, 2, 1}},
		"Candidates: id 11":                   {Prompt: good.Prompt, Seeds: good.Seeds, Candidates: []int{11}},
		"need the GeneratorConfig's Decode":   {Prompt: good.Prompt, Seeds: good.Seeds, StopTexts: []string{"a"}},
		"StopTexts has an empty text":         {Prompt: good.Prompt, Seeds: good.Seeds, StopTexts: []string{""}},
		"Drawn is 2":                          {Prompt: good.Prompt, Seeds: good.Seeds, Drawn: 2},
		"top-k is 12":                         {Prompt: good.Prompt, Sampling: &nn.Sampling{TopK: 12}},
		"request 1 has no seeds":              {Prompt: good.Prompt},
	} {
		_, err := g.Generate([]nn.Request{good, bad})
		assert.ErrorContains(t, err, want)
	}
	require.Empty(t, generate(t, g))
	require.Len(t, generate(t, g, good)[0].Tokens, tiny.Context-1)
}
