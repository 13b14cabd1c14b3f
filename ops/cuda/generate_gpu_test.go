//go:build gpu

package cuda_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// The card is filled until the cache can no longer grow, in the middle of a call.
func TestGenerationSurvivesRunningOutOfMemory(t *testing.T) {
	env := open(t, cuda.Config{})
	m, err := nn.New(nn.Config{Vocab: 512, Hidden: 512, FeedForward: 64, Layers: 8, Heads: 8, Context: 512}, env.Device, 1)
	require.NoError(t, err)
	generator, err := nn.NewGenerator(m, nn.GeneratorConfig{MaxTokens: 300, Temperature: 1})
	require.NoError(t, err)
	small := []nn.Request{{Prompt: []int{1, 2, 3}, Seeds: []int64{4}}}
	want, err := generator.Generate(small)
	require.NoError(t, err)

	spare, err := env.Backend().Alloc(kernel.Float32, 1<<28)
	require.NoError(t, err)
	var ballast []kernel.Buffer
	for size := 1 << 32; size >= 1<<26; {
		if buf, err := env.Backend().Alloc(kernel.Float32, size); err == nil {
			ballast = append(ballast, buf)
		} else {
			size /= 2
		}
	}
	env.Backend().Free(spare)
	// Each token takes 16 KiB of cache, so these need several times the GiB that is free.
	_, err = generator.Generate(slices.Repeat([]nn.Request{{Prompt: make([]int, 2), Seeds: []int64{1}}}, 1024))
	require.ErrorIs(t, err, ops.ErrOutOfMemory)
	require.ErrorContains(t, err, "CacheTokens")

	for _, buf := range ballast {
		env.Backend().Free(buf)
	}
	got, err := generator.Generate(small)
	require.NoError(t, err)
	require.Equal(t, want, got)
}
