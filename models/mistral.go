package models

import "github.com/logitless/logitless/layer"

var _ = Register(Family{
	Type: "mistral", Classes: []string{"MistralForCausalLM"},
	New: func(sizes Llama) Architecture { return new(Mistral(sizes)) }, Rename: withoutFrequencies,
})

// Mistral is a [Llama] that has no biases, and may have a Window.
type Mistral Llama

// Sizes implements [Architecture].
func (c Mistral) Sizes() Llama { return Llama(c).Sizes() }

// Keys implements [Architecture].
func (c *Mistral) Keys(k *Keys) {
	k.Default("bos_token_id", 1)
	k.Default("eos_token_id", 2)
	k.Default("sliding_window", 4096)
	k.Only("hidden_act", "silu", "swish")
	k.Sizes((*Llama)(c), Llama{Context: 131072, KVHeads: 8})
	c.Window = Llama(*c).window()
	optional(k, "sliding_window", &c.Window)
	if Llama(*c).window() != 0 && k.Rest["layer_types"] != nil {
		k.Errorf("sliding_window is %d, but the config has layer_types, which is not supported with it: "+
			"transformers then gives the window only to the layers that it marks", c.Window)
	}
	k.noWindow(c.Context)
}

// Build implements [layer.Architecture].
func (c Mistral) Build(b *layer.Builder) layer.Output {
	sizes := Llama(c).checked(b, "Mistral", extras{window: true})
	return sizes.decoder(b, func(b *layer.Builder, _ int, x layer.Value) layer.Value {
		return sizes.block(b, x, variant{})
	})
}
