package rl_test

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

const vocab, stop, contextLength = 8, 0, 16

var architecture = models.Llama{
	Vocab: vocab, Hidden: 16, FeedForward: 24, Layers: 2, Heads: 2, KVHeads: 1, Context: contextLength,
}

func newModel(t testing.TB, device ops.Device) *nn.Model {
	model, err := nn.Build(architecture, device, 1)
	require.NoError(t, err)
	return model
}

// config gives completions of many lengths, some of them cut off. Its Eps is near the size
// of the gradients, so an update follows their size, and does not blow up their rounding.
func config() rl.Config {
	cfg := rl.Default()
	cfg.Sampling = nn.GeneratorConfig{MaxTokens: 6, Stop: []int{stop}, Temperature: 0.8}
	cfg.GroupSize, cfg.Optimizer.Rate, cfg.Optimizer.Eps = 4, 2e-2, 1e-2
	return cfg
}

func newTrainer(t testing.TB, model *nn.Model, cfg rl.Config) *rl.Trainer {
	trainer, err := rl.New(model, cfg)
	require.NoError(t, err)
	return trainer
}

func someTasks(n int) (tasks []rl.Task) {
	for i := range n {
		tasks = append(tasks, rl.Task{ID: 100 + i, Prompt: []int{1 + i%7, 3, 1 + i/7%7, 5}[:1+i%4]})
	}
	return tasks
}

// sevens pays for a rare thing, so that some groups have no signal.
var sevens = rl.NewReward("sevens", func(s rl.Sample) float64 {
	if slices.Contains(s.Tokens[:min(2, len(s.Tokens))], 7) {
		return 1
	}
	return 0
})

func constant(name string, x float64) rl.Reward {
	return rl.NewReward(name, func(rl.Sample) float64 { return x })
}

// spy adds the samples that it sees to seen, and has no say in their reward.
func spy(seen *[]rl.Sample) rl.Reward {
	r := rl.NewReward("spy", func(s rl.Sample) float64 {
		*seen = append(*seen, s)
		return math.NaN()
	})
	r.Weight = 0
	return r
}

// sampleGroups returns what the first step of a new model samples, scored by sevens.
func sampleGroups(t *testing.T, cfg rl.Config, tasks []rl.Task) [][]rl.Sample {
	var seen []rl.Sample
	_, err := newTrainer(t, newModel(t, ops.Device{}), cfg).Step(t.Context(), tasks, sevens, spy(&seen))
	require.NoError(t, err)
	scores, err := sevens.Score(t.Context(), seen)
	require.NoError(t, err)
	for i := range seen {
		seen[i].Reward = scores[i]
	}
	return slices.Collect(slices.Chunk(seen, cfg.GroupSize))
}

// outcome is a model after some steps, with their metrics.
type outcome struct {
	weights []float64
	metrics []rl.Metrics
}

func update(t *testing.T, cfg rl.Config, calls ...[][]rl.Sample) (o outcome) {
	model := newModel(t, ops.Device{})
	trainer := newTrainer(t, model, cfg)
	for _, groups := range calls {
		metrics, err := trainer.Update(groups)
		require.NoError(t, err)
		o.metrics = append(o.metrics, metrics)
	}
	o.weights = runtest.Weights(t, model)
	return o
}

// Updates move weights by about 1e-2, so this is rounding.
const weightTolerance = 5e-6

func (want outcome) require(t *testing.T, got outcome) {
	testenv.Near(t, "weights", want.weights, got.weights, weightTolerance)
	require.Len(t, got.metrics, len(want.metrics))
	for i, metrics := range want.metrics {
		require.InDeltaMapValues(t, withoutTimes(metrics), withoutTimes(got.metrics[i]), 2e-5, "step %d", i)
	}
}

func withoutTimes(m rl.Metrics) rl.Metrics {
	m = maps.Clone(m)
	maps.DeleteFunc(m, func(key string, _ float64) bool { return strings.HasPrefix(key, "time/") })
	return m
}

func second[T any](_ T, err error) error { return err }
