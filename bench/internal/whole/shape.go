package whole

import (
	"math"
	"math/rand/v2"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// Shape is a Llama or, with DeltaHeads, a Qwen3.5: three of every four layers then have the delta rule.
// The peers read it as JSON.
type Shape struct {
	models.Llama
	DeltaHeads int
}

const deltaDim = 128

// Hybrid is the shape of Qwen3.5-0.8B.
var Hybrid = Shape{models.Llama{
	Vocab: 248320, Hidden: 1024, FeedForward: 3584, Layers: 24, Heads: 8, KVHeads: 2, HeadDim: 256,
	Context: 32768, TiedHead: true,
}, 16}

// Build gives the model weights that are exact in bfloat16, as a published checkpoint's
// are. They repeat, since drawing billions would take longer than the benchmark.
func (s Shape) Build(b *layer.Builder) layer.Output {
	const period = 1_000_003
	var drawn []float32
	b = b.WithInit(func(values []float32, random *rand.Rand) {
		if len(values) == s.Hidden && s.DeltaHeads == 0 { // a norm's; those of a hybrid add 1 themselves
			layer.Constant(1)(values, random)
			return
		}
		for len(drawn) < period {
			drawn = append(drawn, math.Float32frombits(math.Float32bits(float32(0.02*random.NormFloat64()))&^0xffff))
		}
		for done := copy(values, drawn[random.IntN(period):]); done < len(values); {
			done += copy(values[done:], drawn)
		}
	})
	if s.DeltaHeads == 0 {
		return s.Llama.Build(b)
	}
	return models.Qwen35{
		Llama: s.Llama, RotaryShare: 0.25,
		DeltaHeads: s.DeltaHeads, DeltaKeyHeads: s.DeltaHeads, DeltaValueDim: deltaDim, DeltaKeyDim: deltaDim,
	}.Build(b)
}

// AttentionLayers counts the layers that have attention.
func (s Shape) AttentionLayers() int {
	if s.DeltaHeads == 0 {
		return s.Layers
	}
	return s.Layers / 4
}

// StateBytes returns the size of a sequence's matrices in the delta rule.
func (s Shape) StateBytes() int {
	return 4 * (s.Layers - s.AttentionLayers()) * s.DeltaHeads * deltaDim * deltaDim
}

// Weights counts those of the products, with the head.
func (s Shape) Weights() float64 {
	headDim := s.Sizes().HeadDim
	attention := 2 * headDim * (s.Heads + s.KVHeads)
	if s.DeltaHeads > 0 {
		attention += s.Heads * headDim // its gate
	}
	delta := s.DeltaHeads * (5*deltaDim + 2)
	mixing := s.AttentionLayers()*attention + (s.Layers-s.AttentionLayers())*delta
	return float64(s.Hidden * (s.Vocab + mixing + 3*s.Layers*s.FeedForward))
}
