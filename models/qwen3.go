package models

import "github.com/logitless/logitless/layer"

// Qwen3 is a [Llama] with an RMSNorm on each head of q and k. Its published sizes
// all have a HeadDim of 128.
type Qwen3 Llama

// Build implements [layer.Architecture].
func (c Qwen3) Build(b *layer.Builder) layer.Output {
	if c.MLPBias {
		b.Errorf("Qwen3 has no biases in SwiGLU: leave MLPBias false")
	}
	return Llama(c).build(b, variant{qkvBias: c.AttentionBias, qkNorm: true})
}
