package train_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/train"
)

const vocab = 11

func newModel(t testing.TB, seed int64) *nn.Model {
	cfg := nn.Config{Vocab: vocab, Hidden: 16, FeedForward: 24, Layers: 1, Heads: 2, Context: 12}
	model, err := nn.New(cfg, ops.Device{}, seed)
	require.NoError(t, err)
	return model
}

// someExamples have many lengths, and every other one has a mask with a gap in it.
func someExamples(n int) (examples train.Examples) {
	for i := range n {
		var e train.Example
		for t := range 4 + i%7 {
			e.IDs = append(e.IDs, (i+t*t*(1+i%3))%vocab)
			if i%2 == 1 {
				e.Mask = append(e.Mask, t == 2 || t > 3)
			}
		}
		examples = append(examples, e)
	}
	return examples
}

// config has an Eps near the size of the gradients, so an update does not blow up their rounding.
func config() train.Config {
	cfg := train.Config{Batch: 5, Optimizer: nn.DefaultAdamW(1e-2)}
	cfg.Optimizer.Eps = 1e-2
	return cfg
}

// outcome is a model after some steps, with their metrics.
type outcome struct {
	weights []float64
	metrics []train.Metrics
}

// fit trains a new model on someExamples. It is safe on any goroutine.
func fit(ctx context.Context, t *testing.T, cfg train.Config, s train.Schedule) (o outcome, err error) {
	model, onStep := newModel(t, 1), s.OnStep
	s.OnStep = func(m train.Metrics) error {
		o.metrics = append(o.metrics, m)
		if onStep == nil {
			return nil
		}
		return onStep(m)
	}
	_, _, err = train.Fit(ctx, model, someExamples(12), cfg, s)
	o.weights = runtest.Weights(t, model)
	return o, err
}

func second[T any](_ T, err error) error { return err }

func third[T any](_, _ T, err error) error { return err }
