package models

import "github.com/logitless/logitless/layer"

var _ = Register(Family{
	Type: "olmo2", Classes: []string{"Olmo2ForCausalLM"},
	New: func(sizes Llama) Architecture { return &OLMo2{sizes} },
})

// OLMo2 is a [Llama] whose norms come after attention and SwiGLU, and not before. It also
// has a norm on the whole of q and of k.
type OLMo2 struct{ Llama }

// Keys implements [Architecture].
func (c *OLMo2) Keys(k *Keys) {
	k.Default("eos_token_id", 50279)
	k.Only("hidden_act", "silu", "swish")
	k.Sizes(&c.Llama, Llama{Context: 2048, NormEps: 1e-5})
	k.Flag("attention_bias", &c.AttentionBias, false)
}

// Build implements [layer.Architecture].
func (c OLMo2) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "OLMo2", extras{attentionBias: true})
	return c.decoder(b, func(b *layer.Builder, _ int, x layer.Value) layer.Value { return c.olmoBlock(b, x) })
}

func (c Llama) olmoBlock(b *layer.Builder, x layer.Value) layer.Value {
	norm := func(name string, x layer.Value) layer.Value { return b.RMSNorm(name, x, c.NormEps) }
	x = b.Add(x, norm("post_attention_layernorm", c.attention(b, x, variant{norm: norm})))
	return b.Add(x, norm("post_feedforward_layernorm", c.feedForward(b, x, b.SwiGLU)))
}
