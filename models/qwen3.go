package models

import "github.com/logitless/logitless/layer"

var _ = Register(Family{
	Type: "qwen3", Classes: []string{"Qwen3ForCausalLM"},
	New: func(sizes Llama) Architecture { return new(Qwen3(sizes)) },
})

// Qwen3 is a [Llama] with an RMSNorm on each head of q and k. Its published sizes
// all have a HeadDim of 128.
type Qwen3 Llama

// Sizes implements [Architecture].
func (c Qwen3) Sizes() Llama { return Llama(c).Sizes() }

// Keys implements [Architecture].
func (c *Qwen3) Keys(k *Keys) {
	k.qwen((*Llama)(c), Llama{Context: 32768, KVHeads: 32, HeadDim: 128})
	k.Flag("attention_bias", &c.AttentionBias, false)
}

// Build implements [layer.Architecture].
func (c Qwen3) Build(b *layer.Builder) layer.Output {
	sizes := Llama(c).checked(b, "Qwen3", extras{attentionBias: true})
	return sizes.decoder(b, func(b *layer.Builder, _ int, x layer.Value) layer.Value {
		return sizes.block(b, x, variant{norm: func(name string, x layer.Value) layer.Value {
			return b.HeadRMSNorm(name, x, sizes.HeadDim, sizes.NormEps)
		}})
	})
}
