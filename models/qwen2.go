package models

import "github.com/logitless/logitless/layer"

// Qwen2 is a [Llama] with biases on q, k and v, and no others. Qwen2.5 is one too.
type Qwen2 Llama

// Build implements [layer.Architecture].
func (c Qwen2) Build(b *layer.Builder) layer.Output {
	if c.AttentionBias || c.MLPBias {
		b.Errorf("Qwen2 always has biases on q, k and v alone: leave AttentionBias and MLPBias false")
	}
	return Llama(c).build(b, variant{qkvBias: true})
}
