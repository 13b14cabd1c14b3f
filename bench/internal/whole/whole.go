// Package whole has what the benchmarks of whole models share: random weights, random tokens and a supervised step.
package whole

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// Build returns a model with random weights, and with LoRA of that rank unless it is 0.
func Build(shape Shape, rank int, on ops.Device) (*nn.Model, error) {
	model, err := nn.Build(shape, on, 1)
	if err == nil && rank > 0 {
		err = model.AddLoRA(nn.LoRA{Rank: rank, Alpha: float64(2 * rank)})
	}
	return model, err
}

// IDs returns n random tokens.
func IDs(random *rand.Rand, n, vocab int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = random.IntN(vocab)
	}
	return ids
}

// StopTokens returns every gap-th token. A random model's completions then have geometric lengths of that mean.
func StopTokens(vocab, gap int) (stop []int) {
	for id := 0; id < vocab; id += gap {
		stop = append(stop, id)
	}
	return stop
}

// Timed returns how long f takes.
func Timed(f func() error) (seconds float64, err error) {
	start := time.Now()
	err = f()
	return time.Since(start).Seconds(), err
}

// Median returns the middle value, or the larger of two.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
