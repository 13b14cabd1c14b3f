// Package whole has what the benchmarks of whole models share: random weights, random tokens and a supervised step.
package whole

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// Build returns a model with random weights, and with LoRA of that rank unless it is 0.
func Build(shape models.Llama, rank int, on ops.Device) (*nn.Model, error) {
	model, err := nn.Build(randomLlama(shape), on, 1)
	if err == nil && rank > 0 {
		err = model.AddLoRA(nn.LoRA{Rank: rank, Alpha: float64(2 * rank)})
	}
	return model, err
}

// randomLlama has weights that are exact in bfloat16, as a published checkpoint's
// are. They repeat, since drawing billions would take longer than the benchmark.
type randomLlama models.Llama

func (m randomLlama) Build(b *layer.Builder) layer.Output {
	const period = 1_000_003
	var drawn []float32
	return models.Llama(m).Build(b.WithInit(func(values []float32, random *rand.Rand) {
		if len(values) == m.Hidden { // a norm's
			layer.Constant(1)(values, random)
			return
		}
		for len(drawn) < period {
			drawn = append(drawn, math.Float32frombits(math.Float32bits(float32(0.02*random.NormFloat64()))&^0xffff))
		}
		for done := copy(values, drawn[random.IntN(period):]); done < len(values); {
			done += copy(values[done:], drawn)
		}
	}))
}

// Weights counts those of the products, with the head.
func Weights(m models.Llama) float64 {
	headDim := cmp.Or(m.HeadDim, m.Hidden/m.Heads)
	layer := m.Hidden * (2*headDim*(m.Heads+m.KVHeads) + 3*m.FeedForward)
	return float64(m.Vocab*m.Hidden + m.Layers*layer)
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
