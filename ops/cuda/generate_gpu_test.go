//go:build gpu

package cuda_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/room"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// leave takes all of the card but about so many bytes, until the test ends.
func leave(t *testing.T, env testenv.Env, bytes int) {
	free, _, err := room.Of(env.Backend())
	require.NoError(t, err)
	ballast, err := env.Backend().Alloc(kernel.Float32, (free-bytes)/4)
	require.NoError(t, err)
	t.Cleanup(func() { env.Backend().Free(ballast) })
}

func TestGenerationFitsWhatTheCardHasFree(t *testing.T) {
	env := open(t, cuda.Config{})
	cfg := nn.Config{Vocab: 512, Hidden: 512, FeedForward: 64, Layers: 8, Heads: 8, Context: 1 << 17}
	m, err := nn.New(cfg, env.Device, 1)
	require.NoError(t, err)
	generator, err := nn.NewGenerator(m, nn.GeneratorConfig{MaxTokens: 300, Temperature: 1})
	require.NoError(t, err)
	// Each token takes 16 KiB of cache, so these need more than twice the GiB that will be free.
	requests := make([]nn.Request, 64)
	for i := range requests {
		requests[i] = nn.Request{Prompt: slices.Repeat([]int{i}, 20+i), Seeds: []int64{1, 2, 3, 4, 5, 6, 7, 8}}
	}
	want, err := generator.Generate(requests)
	require.NoError(t, err)
	generator.Release()

	leave(t, env, 1<<30)
	got, err := generator.Generate(requests)
	require.NoError(t, err)
	require.Equal(t, want, got)

	_, err = generator.Generate([]nn.Request{{Prompt: []int{1}, Seeds: []int64{1}, MaxTokens: 100_000}})
	require.ErrorIs(t, err, ops.ErrOutOfMemory)
	require.ErrorContains(t, err, "need a cache of 1.53 GiB")
}

// These completions fill the card, and share the stretches of their prompts. A race in decoding
// may need more work than this to show: the steps of bench/scale fail on any drift.
func TestManyCompletionsOfLongPromptsHaveTheTrainersBits(t *testing.T) {
	const prompts, completions, rounds = 16, 8, 4
	for _, path := range []cuda.Config{{}, {Portable: true}} {
		m, err := nn.New(nn.Config{
			Vocab: 512, Hidden: 256, FeedForward: 64, Layers: 8, Heads: 32, KVHeads: 8, HeadDim: 128, Context: 2048,
		}, open(t, path).Device, 1)
		require.NoError(t, err)
		generator, err := nn.NewGenerator(m, nn.GeneratorConfig{MaxTokens: 64, Temperature: 1})
		require.NoError(t, err)
		random := rand.New(rand.NewPCG(1, 1))
		for range rounds {
			requests := make([]nn.Request, prompts)
			for i := range requests {
				requests[i].Prompt = slices.Concat(random.Perm(512), random.Perm(512))
				for range completions {
					requests[i].Seeds = append(requests[i].Seeds, random.Int64())
				}
			}
			sampled, err := generator.Generate(requests)
			require.NoError(t, err)
			texts := make([]nn.ScoreRequest, prompts)
			for i, c := range sampled {
				text := &texts[i/completions]
				text.Prompt = requests[i/completions].Prompt
				text.Choices = append(text.Choices, c.Tokens)
			}
			scores, err := m.Score(t.Context(), texts)
			require.NoError(t, err)
			for i, c := range sampled {
				require.Equal(t, scores[i].LogProbs, c.LogProbs, "completion %d, with %+v", i, path)
			}
		}
	}
}
