package models

import "github.com/logitless/logitless/layer"

// Mistral, without a sliding window, is a [Llama] that has no biases.
type Mistral Llama

// Build implements [layer.Architecture].
func (c Mistral) Build(b *layer.Builder) layer.Output {
	if c.AttentionBias || c.MLPBias {
		b.Errorf("Mistral has no biases: leave AttentionBias and MLPBias false")
	}
	return Llama(c).Build(b)
}
