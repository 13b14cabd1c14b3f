package nn_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// long takes 2 KiB of cache for a token.
var long = nn.Config{Vocab: 16, Hidden: 32, FeedForward: 32, Layers: 8, Heads: 2, Context: 4096}

const mib = 1 << 20

func TestGenerationFitsWhatTheDeviceHasFree(t *testing.T) {
	d, env := testenv.Limit(64 * mib)
	m := withLargeWeights(t, long, env.Device)
	cfg := nn.GeneratorConfig{MaxTokens: 200, Temperature: 1}
	requests := requestsOf(40, 33, 20, 50) // 3 MiB at their longest
	roomy := newGenerator(t, m, cfg)
	want := generate(t, roomy, requests...)
	roomy.Release()
	once, before := d.Encoded(), d.Stats().InUse

	d.Leave(3 * mib) // about half of which the activations take
	g := newGenerator(t, m, cfg)
	require.Equal(t, want, generate(t, g, requests...))
	again := d.Encoded() - 2*once
	assert.True(t, 0 < again && again < once, "%d tokens were encoded again, of %d", again, once)
	assert.Less(t, d.Stats().InUse-before, mib/2, "a cache that fills the device is not kept")

	_, err := g.Generate([]nn.Request{requests[0], {Prompt: []int{1}, Seeds: []int64{1}, MaxTokens: 4000}})
	require.ErrorIs(t, err, ops.ErrOutOfMemory)
	require.ErrorContains(t, err, "request 1: out of device memory: a prompt of 1 tokens and a completion of up to "+
		"4000 need a cache of 7.8 MiB")
	require.ErrorContains(t, err, "lower MaxTokens")
}

func TestEveryKindOfModelSharesASmallDeviceAmongItsSequences(t *testing.T) {
	sizes := models.Llama{Vocab: 16, Hidden: 32, FeedForward: 8, Layers: 8, Heads: 2, Context: 256, Window: 20}
	deep := models.Llama{Vocab: 16, Hidden: 32, FeedForward: 8, Layers: 32, Heads: 2, Context: 256}
	for name, a := range map[string]layer.Architecture{
		"gpt2":         models.GPT2{Vocab: 16, Hidden: 32, Layers: 8, Heads: 2, Context: 256},
		"some windows": models.OLMo3{Llama: sizes},
		"fixed states": models.Qwen35{Llama: deep},
	} {
		d, env := testenv.Limit(64 * mib)
		g := newGenerator(t, must(nn.Build(a, env.Device, 1)), nn.GeneratorConfig{MaxTokens: 80, Temperature: 1})
		requests := requestsOf(slices.Repeat([]int{60}, 6)...)
		before := d.Stats().InUse
		want := generate(t, g, requests...)
		taken, once := d.Stats().InUse-before, d.Encoded()
		g.Release()
		d.Leave(taken / 2)
		require.Equal(t, want, generate(t, g, requests...), name)
		require.Less(t, d.Encoded(), 3*once, name)
	}
}

func TestTheCacheMayBeReplacedWhileLastTokensAreBeingDrawn(t *testing.T) {
	d, env := testenv.Limit(64 * mib)
	cfg := nn.GeneratorConfig{MaxTokens: 1, Temperature: 1, MaxSequences: 1}
	g := newGenerator(t, withLargeWeights(t, long, env.Device), cfg)
	requests := []nn.Request{requestsOf(20)[0], requestsOf(200)[0]}
	requests[1].MaxTokens = 20
	want := generate(t, g, requests...)
	// A new generator has room for the cache that the second prompt needs, but not beside that of the first.
	held := d.Stats().InUse
	g.Release()
	needed := held - d.Stats().InUse
	g = newGenerator(t, withLargeWeights(t, long, env.Device), cfg)
	d.Leave(needed + 64<<10)
	require.Equal(t, want, generate(t, g, requests...))
}

func TestTheCacheOfAWindowStopsGrowing(t *testing.T) {
	sizes := models.Llama{Vocab: 16, Hidden: 32, FeedForward: 8, Layers: 1, Heads: 2, Context: 4096, Window: 40}
	allocations := func(tokens int) int {
		d, env := testenv.Limit(64 * mib)
		m := must(nn.Build(models.Mistral(sizes), env.Device, 1))
		generate(t, newGenerator(t, m, nn.GeneratorConfig{MaxTokens: tokens}), requestsOf(5)...)
		return d.Stats().Allocations
	}
	// Both take the same table of angles, and a cache that grew would be allocated again.
	require.Equal(t, allocations(200), allocations(500))
}

// trainOn returns a step of training on a graph of 256 rows, and the gradient that it gives.
func trainOn(t *testing.T, m *nn.Model) (step func() []float64) {
	g := newTrainingGraph(t, m, randomTexts(1, 4, 65, long.Vocab))
	return func() []float64 {
		g.Run()
		return g.gradient("model.layers.0.mlp.up_proj.weight")
	}
}

func TestAGraphRecomputesIfItMustAndGivesTheSameBits(t *testing.T) {
	d, env := testenv.Limit(64 * mib)
	m := withLargeWeights(t, long, env.Device)
	plan, err := m.PlanMemory(64, 256)
	require.NoError(t, err)
	require.False(t, plan.Recompute)
	before := d.Stats().InUse
	want := trainOn(t, m)()
	gradient := 4 * parametersOf(t, m)
	assert.InEpsilon(t, float64(plan.Bytes)+gradient, d.Stats().InUse-before, 0.05)

	d, env = testenv.Limit(64 * mib)
	m = withLargeWeights(t, long, env.Device)
	d.Leave(plan.Bytes * 3 / 4)
	plan, err = m.PlanMemory(64, 256)
	require.NoError(t, err)
	require.True(t, plan.Recompute)
	require.Equal(t, want, trainOn(t, m)())

	m.SetRecompute(false)
	_, err = m.PlanMemory(64, 256)
	require.ErrorContains(t, err, "it would fit with recomputation, which has been switched off")
}

func TestSamplingAndTrainingUseTheSameBytesInTurn(t *testing.T) {
	d, env := testenv.Limit(64 * mib)
	m := withLargeWeights(t, long, env.Device)
	m.SetRecompute(false)
	g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 4, Temperature: 1})
	requests := requestsOf(slices.Repeat([]int{100}, 8)...)
	requests[0].Pause = true
	step := trainOn(t, m)
	before := d.Stats().InUse
	want := generate(t, g, requests...)[1:]
	sampling := d.Stats().InUse - before
	g.Release()
	gradient := step()
	training := d.Stats().InUse - before

	d.Leave(max(sampling-training, 0) + min(sampling, training)/2)
	for range 2 {
		require.Equal(t, want, generate(t, g, requests...)[1:])
		require.Equal(t, gradient, step())
	}

	d.Leave(32 * mib)
	for i := range 3 {
		allocations := d.Stats().Allocations
		generate(t, g, requests[1:]...)
		step()
		require.True(t, i == 0 || allocations == d.Stats().Allocations, "with room for both, each keeps its own")
	}
}

func TestAGeneratorAtRestMakesRoomForAnOptimiserAndAFrozenCopy(t *testing.T) {
	d, env := testenv.Limit(64 * mib)
	m := withLargeWeights(t, long, env.Device)
	g := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 1})
	generate(t, g, requestsOf(200)...)
	d.Leave(0)
	_, err := nn.NewAdamW(m, nn.DefaultAdamW(0.01))
	assert.NoError(t, err)

	d.Leave(32 * mib)
	generate(t, g, requestsOf(200)...)
	d.Leave(0)
	_, err = m.Frozen()
	assert.NoError(t, err)
}

func TestTheTokenBudgetFollowsTheDeviceAndNotWhatIsFree(t *testing.T) {
	plan := func(total, free, longest int) (nn.MemoryPlan, error) {
		d, env := testenv.Limit(total)
		m := withLargeWeights(t, long, env.Device)
		d.Leave(free)
		return m.PlanMemory(longest, 0)
	}
	for _, c := range []struct{ total, free, budget int }{
		{4, 3, 512}, {64, 60, 2048}, {64, 10, 2048}, {768, 700, 4096}, {4096, 4000, 8192}, {4096, 40, 8192},
	} {
		got, err := plan(c.total*mib, c.free*mib, 100)
		require.NoError(t, err)
		assert.Equal(t, c.budget, got.TokenBudget, "%+v", c)
	}
	onHost, err := withLargeWeights(t, long, ops.Device{}).PlanMemory(100, 0)
	require.NoError(t, err)
	assert.Equal(t, 2048, onHost.TokenBudget, "a CPU gains nothing from more")
	_, err = plan(64*mib, 2*mib, 100)
	assert.ErrorIs(t, err, ops.ErrOutOfMemory)
	assert.Regexp(t, `on 2048 tokens at once needs \d.\d MiB .* has 2.0 MiB free: .* token budget of \d+$`, err)
	_, err = plan(64*mib, 2*mib, 4000)
	assert.Regexp(t, `sequences and a token budget of \d+ would fit; for longer ones, train a LoRA adapter`, err)
}
