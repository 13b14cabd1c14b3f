package nn_test

import (
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestAdamWSumsClipsAndDecays(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		cfg := nn.AdamWConfig{Rate: 1, Beta1: 0.8, Beta2: 0.9, Eps: 1e-3, Decay: 0.3, MaxNorm: 0.5}
		m := withLargeWeights(t, tiny, env.Device)
		o, want := newAdamW(t, m, cfg), weightsOf(t, m)
		graphs := []*textGraph{
			newTrainingGraph(t, m, randomTexts(1, 2, 6, tiny.Vocab)),
			newTrainingGraph(t, m, randomTexts(2, 3, 4, tiny.Vocab)),
		}
		mean, square := map[string][]float64{}, map[string][]float64{}
		for name, w := range want {
			mean[name], square[name] = make([]float64, len(w)), make([]float64, len(w))
		}
		for step := 1.0; step <= 3; step++ {
			for _, l := range graphs {
				l.Run()
				require.NoError(t, o.Accumulate(l.ExprGraph))
			}
			sums, squares := map[string][]float64{}, 0.0
			for name := range want {
				sums[name] = graphs[0].gradient(name)
				addTo(sums[name], graphs[1].gradient(name), 1)
				squares += dot(sums[name], sums[name])
			}
			rate := 0.02 / step
			require.NoError(t, o.SetRate(rate))
			norm, err := o.Step()
			require.NoError(t, err)
			require.InEpsilon(t, math.Sqrt(squares), norm, 1e-5)
			require.Greater(t, norm, cfg.MaxNorm)

			for name, got := range weightsOf(t, m) {
				w, m, v := want[name], mean[name], square[name]
				for i, g := range sums[name] {
					g *= cfg.MaxNorm / math.Sqrt(squares)
					m[i], v[i] = cfg.Beta1*m[i]+(1-cfg.Beta1)*g, cfg.Beta2*v[i]+(1-cfg.Beta2)*g*g
					if !strings.Contains(name, "norm") {
						w[i] *= 1 - rate*cfg.Decay
					}
					root := math.Sqrt(v[i] / (1 - math.Pow(cfg.Beta2, step)))
					w[i] -= rate * m[i] / (1 - math.Pow(cfg.Beta1, step)) / (root + cfg.Eps)
				}
				testenv.Near(t, name, w, got, 1e-6)
			}
		}
		require.Equal(t, 3, o.Steps())

		// The products must see the new weights too.
		text := randomTexts(3, 1, 8, tiny.Vocab)[0]
		logProbTolerance, _ := tolerance(env)
		testenv.Near(t, "log-probabilities", plainOf(t, m).logProbs(text), score(t, m, text), logProbTolerance)
	})
}

// scaling is a reducer that multiplies the gradients by *factor.
func scaling(env testenv.Env, factor *float64) func(tensor.Tensor) error {
	return func(gradients tensor.Tensor) error {
		b, err := graph.BufferOf(env.Backend(), gradients)
		if err != nil {
			return err
		}
		return env.Backend().Scale(b, *factor)
	}
}

func TestGradientThatIsNotFiniteChangesNothing(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		texts := randomTexts(1, 2, 6, tiny.Vocab)
		train := func(factors ...float64) map[string][]float64 {
			var factor float64
			cfg, m := nn.DefaultAdamW(0.01), withLargeWeights(t, tiny, env.Device)
			cfg.Reduce = scaling(env, &factor)
			o, l := newAdamW(t, m, cfg), newTrainingGraph(t, m, texts)
			for _, factor = range factors {
				l.Run()
				require.NoError(t, o.Accumulate(l.ExprGraph))
				_, err := o.Step()
				require.Equal(t, factor != 1, errors.Is(err, nn.ErrNotFinite), "error: %v", err)
			}
			return weightsOf(t, m)
		}
		require.Equal(t, train(1, 1), train(1, math.NaN(), math.Inf(1), 1))
	})
}

func TestReduceSeesOneVectorEvenWithoutGradients(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		var (
			seen    []float32
			failure error
		)
		cfg, m := nn.DefaultAdamW(0.01), withLargeWeights(t, tiny, env.Device)
		cfg.Reduce = func(gradients tensor.Tensor) error {
			seen = slices.Clone(gradients.Data().([]float32))
			return failure
		}
		o, l := newAdamW(t, m, cfg), newTrainingGraph(t, m, randomTexts(1, 2, 6, tiny.Vocab))
		l.Run()
		var want []float32
		for _, name := range m.Names() {
			for _, g := range l.gradient(name) {
				want = append(want, float32(g))
			}
		}
		require.NoError(t, o.Accumulate(l.ExprGraph))
		_, err := o.Step()
		require.NoError(t, err)
		require.Equal(t, want, seen)

		before := weightsOf(t, m)
		failure = errors.New("a rank is gone")
		_, err = o.Step()
		require.ErrorIs(t, err, failure)
		require.Equal(t, make([]float32, len(want)), seen)
		require.Equal(t, before, weightsOf(t, m))
	})
}

func TestAdamWRefusesMisuse(t *testing.T) {
	m := withLargeWeights(t, tiny, ops.Device{})
	_, err := nn.NewAdamW(m, nn.AdamWConfig{Rate: 0.1})
	assert.ErrorContains(t, err, "DefaultAdamW")
	_, err = nn.NewAdamW(m, nn.AdamWConfig{Beta2: 1, Eps: 1})
	assert.ErrorContains(t, err, "Beta2 is 1")
	_, err = nn.NewAdamW(nil, nn.DefaultAdamW(0.1))
	assert.ErrorContains(t, err, "the model is nil")

	o := newAdamW(t, m, nn.DefaultAdamW(0.1))
	assert.ErrorContains(t, o.SetRate(math.NaN()), "Rate is NaN")
	assert.ErrorContains(t, o.Accumulate(nil), "the graph is nil")
	assert.ErrorContains(t, o.Accumulate(gorgonia.NewGraph()), "gorgonia.Grad")
	_, err = o.Step()
	assert.ErrorContains(t, err, "Accumulate first")
}

func memoryStats() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func TestSteadyStepAllocatesNoTensor(t *testing.T) {
	build, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, a sync.Pool drops what it holds")
	}
	cfg := nn.Config{Vocab: 2048, Hidden: 64, FeedForward: 64, Layers: 1, Heads: 2, Context: 16, TiedHead: true}
	env := testenv.Best(t)
	m, texts := withLargeWeights(t, cfg, env.Device), randomTexts(1, 2, 17, cfg.Vocab)
	o, l := newAdamW(t, m, nn.DefaultAdamW(0.001)), newTrainingGraph(t, m, texts)
	l.train(o, texts)
	// A pool may refill now and then, so the quietest step counts.
	least := uint64(math.MaxUint64)
	for range 20 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		l.train(o, texts)
		runtime.ReadMemStats(&after)
		least = min(least, after.TotalAlloc-before.TotalAlloc)
	}
	require.Less(t, least, uint64(cfg.Vocab*cfg.Hidden), "bytes in a step, against a quarter of the embedding")
}

func TestTenThousandStepsHoldNoMoreThanAHundred(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes 10,000 steps")
	}
	env := testenv.Best(t)
	if !env.Backend().Remote() {
		env = testenv.Pretend() // which counts its allocations
	}
	cfg := tiny
	cfg.TiedHead = true
	m, texts := withLargeWeights(t, cfg, env.Device), randomTexts(1, 2, 6, cfg.Vocab)
	o, l := newAdamW(t, m, nn.DefaultAdamW(0.001)), newTrainingGraph(t, m, texts)
	generator := newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 2, Temperature: 1})
	run := func(steps int) (loss float64) {
		for step := range steps {
			generate(t, generator, nn.Request{Prompt: texts[0][:1+step%3], Seeds: []int64{int64(step), -1}})
			loss = l.train(o, texts)
		}
		return loss
	}
	early := run(100)
	heap, onDevice, goroutines := memoryStats().HeapAlloc, env.Device.Stats(), runtime.NumGoroutine()
	require.Less(t, run(9900), early)
	assert.Less(t, memoryStats().HeapAlloc, heap+256<<10)
	assert.Equal(t, onDevice.Allocations, env.Device.Stats().Allocations)
	assert.LessOrEqual(t, env.Device.Stats().InUse, onDevice.InUse)
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+runtime.GOMAXPROCS(0), "the CPU's helpers come and go")
	runtime.KeepAlive(run)
}
