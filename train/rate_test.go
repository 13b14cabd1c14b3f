package train_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/train"
)

func TestAPublishedModelGetsAGentleDefault(t *testing.T) {
	published, err := nn.Load("../testdata/models/smollm2", ops.Device{})
	require.NoError(t, err)
	madeHere := newModel(t, 1)
	for _, method := range []train.Method{train.Supervised, train.Reinforcement} {
		assert.LessOrEqual(t, train.DefaultRate(published, method), 2e-5)
		assert.GreaterOrEqual(t, train.DefaultRate(madeHere, method), 1e-4)
	}
	assert.Equal(t, 30, train.Config{}.StepsFor(published, someExamples(640)))
	assert.Equal(t, 1000, train.Config{}.StepsFor(madeHere, someExamples(640)))

	whole := train.DefaultRate(published, train.Supervised)
	require.NoError(t, published.AddLoRA(nn.LoRA{Rank: 2}))
	assert.GreaterOrEqual(t, train.DefaultRate(published, train.Supervised), 5*whole)
}

func TestAResumedRunKeepsTheRateThatItBeganWith(t *testing.T) {
	s := train.Schedule{Steps: 2, Dir: t.TempDir(), Resume: true}
	require.NoError(t, second(fit(t.Context(), t, config(), s)))
	rate, err := s.ChooseRate(0, newModel(t, 1), train.Supervised)
	require.NoError(t, err)
	require.Equal(t, config().Optimizer.Rate, rate)
}

func TestPretrainingHasItsOwnRecipe(t *testing.T) {
	s := train.Schedule{Steps: 10, Dir: t.TempDir(), Resume: true}
	o, err := fit(t.Context(), t, train.Config{Method: train.Pretraining}, s)
	require.NoError(t, err)
	for step, m := range o.metrics {
		assert.Equal(t, train.WarmupStableDecay(4e-3, 2, 10)(step), m["rate"])
	}
	recorded, err := s.Recorded()
	require.NoError(t, err)
	assert.Contains(t, recorded["Optimizer.Matrices"], "Muon")
	assert.Equal(t, "0.03", recorded["Optimizer.Decay"])
}

func TestWarmupStableDecay(t *testing.T) {
	rate := train.WarmupStableDecay(8, 2, 10)
	for step, want := range []float64{4, 8, 8, 8, 8, 8, 8, 6, 4, 2} {
		assert.InDelta(t, want, rate(step), 1e-12, "step %d", step)
	}
}
