//go:build gpu

package cuda_test

import (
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
