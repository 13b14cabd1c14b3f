// Package engine holds the benchmarks of the generator as an engine: episodes, many callers, and a lag.
// Each does the same work in two ways, and reports the ratio of their speeds.
//
//	go test ./bench/engine -bench . -benchtime 3x
//	go test -tags gpu ./bench/engine -bench . -benchtime 8x
//
// The weights are random. On a GPU they have the shape of Qwen2.5-1.5B, and on the CPU that of a toy model.
package engine

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
)

const promptTokens = 256

var shared *nn.Model

func model(b *testing.B) *nn.Model {
	if shared != nil {
		return shared
	}
	env := testenv.Best(b)
	shape := models.Llama{Vocab: 8192, Hidden: 256, FeedForward: 768, Layers: 4, Heads: 4, KVHeads: 2}
	if env.Backend().Remote() {
		shape = models.Llama{Vocab: 151936, Hidden: 1536, FeedForward: 8960, Layers: 28, Heads: 12, KVHeads: 2}
	}
	shape.Context = 8192
	shape.TiedHead = true
	var err error
	shared, err = whole.Build(whole.Shape{Llama: shape}, 0, env.Device)
	require.NoError(b, err)
	return shared
}

func generator(b *testing.B, maxTokens int) *nn.Generator {
	g, err := nn.NewGenerator(model(b), nn.GeneratorConfig{MaxTokens: maxTokens, Temperature: 1})
	require.NoError(b, err)
	b.Cleanup(g.Release)
	return g
}

func request(b *testing.B, seed int) nn.Request {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	return nn.Request{Prompt: whole.IDs(random, promptTokens, model(b).Config().Vocab), Seeds: []int64{int64(seed)}}
}

// compare runs two ways in turn, after one run of each that is not timed.
func compare(b *testing.B, baseName string, base func(), name string, other func()) {
	timed := func(f func()) float64 {
		start := time.Now()
		f()
		return time.Since(start).Seconds()
	}
	base()
	other()
	var baseSeconds, seconds []float64
	for b.Loop() {
		baseSeconds = append(baseSeconds, timed(base))
		seconds = append(seconds, timed(other))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1e3*whole.Median(baseSeconds), baseName+"-ms")
	b.ReportMetric(1e3*whole.Median(seconds), name+"-ms")
	b.ReportMetric(whole.Median(baseSeconds)/whole.Median(seconds), "speed-ratio")
}

// An episode has 40 turns of 16 tokens, each with a reply of 2. The completion draws as many as both.
func BenchmarkEpisode(b *testing.B) {
	const turns, drawn, given = 40, 16, 2
	g := generator(b, turns*(drawn+given))
	completion := func() {
		_, err := g.Generate([]nn.Request{request(b, 0)})
		require.NoError(b, err)
	}
	episode := func() {
		r := request(b, 0)
		r.MaxTokens = drawn
		r.Pause = true
		for range turns {
			completions, err := g.Generate([]nn.Request{r})
			require.NoError(b, err)
			r.Prompt = slices.Concat(r.Prompt, completions[0].Tokens, make([]int, given))
			r.Resume = completions[0].Paused
		}
		r.Resume.Release()
	}
	compare(b, "completion", completion, "episode", episode)
}

// 32 requests of 128 tokens come in one call, or from a goroutine each.
func BenchmarkCallers(b *testing.B) {
	g := generator(b, 128)
	requests := make([]nn.Request, 32)
	for i := range requests {
		requests[i] = request(b, i)
	}
	call := func(requests ...nn.Request) {
		_, err := g.Generate(requests)
		assert.NoError(b, err)
	}
	compare(b, "one-call", func() { call(requests...) }, "goroutines", func() {
		var running sync.WaitGroup
		for _, r := range requests {
			running.Go(func() { call(r) })
		}
		running.Wait()
	})
}

// A step has 16 prompts, and completions of geometric lengths with a mean of 512 and at most 4,096;
// on the CPU, a 16th of that. Every token is trained. With a lag, the first three steps are not timed,
// since they start with nothing under way and train on the shortest groups.
func BenchmarkLag(b *testing.B) {
	b.Run("0", func(b *testing.B) { benchmarkSteps(b, 0, 0) })
	b.Run("8", func(b *testing.B) { benchmarkSteps(b, 8, 3) })
}

func benchmarkSteps(b *testing.B, lag, untimed int) {
	m, mean := model(b), 32
	if testenv.Best(b).Backend().Remote() {
		mean = 512
	}
	cfg := rl.Default()
	cfg.Lag = lag
	cfg.Optimizer.Rate = 1e-7
	cfg.Sampling.MaxTokens = 8 * mean
	cfg.Sampling.Stop = whole.StopTokens(m.Config().Vocab, mean)
	trainer, err := rl.New(m, cfg)
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(0, 0))
	reward := rl.NewReward("random", func(rl.Sample) float64 { return random.Float64() })
	step := func(prompts, maxTokens int) rl.Metrics {
		tasks := make([]rl.Task, prompts)
		for i := range tasks {
			tasks[i] = rl.Task{Prompt: whole.IDs(random, promptTokens, m.Config().Vocab), MaxTokens: maxTokens}
		}
		metrics, err := trainer.Step(b.Context(), tasks, reward)
		require.NoError(b, err)
		return metrics
	}
	step(16, 32) // compiles and allocates
	require.NoError(b, trainer.Close())
	for range untimed {
		step(16, 0)
	}
	sums := rl.Metrics{}
	for b.Loop() {
		for key, value := range step(16, 0) {
			sums[key] += value
		}
	}
	b.ReportMetric(sums["tokens"]/sums["time/step"], "tokens/s")
	b.ReportMetric(sums["tokens"]/float64(b.N), "tokens/op")
	b.ReportMetric(sums["time/sample"]/float64(b.N), "sampling-s/op")
	b.ReportMetric(sums["lag"]/float64(b.N), "lag")
}
