package models

import "github.com/logitless/logitless/layer"

// Mistral is a [Llama] that has no biases. It has no sliding window here.
type Mistral Llama

// Build implements [layer.Architecture].
func (c Mistral) Build(b *layer.Builder) layer.Output {
	if c.AttentionBias || c.MLPBias {
		b.Errorf("Mistral has no biases: leave AttentionBias and MLPBias false")
	}
	return Llama(c).Build(b)
}
