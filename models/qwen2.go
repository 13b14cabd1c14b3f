package models

import "github.com/logitless/logitless/layer"

var _ = Register(Family{
	Type: "qwen2", Classes: []string{"Qwen2ForCausalLM"},
	New: func(sizes Llama) Architecture { return new(Qwen2(sizes)) },
})

// Qwen2 is a [Llama] with biases on q, k and v, and no others. Qwen2.5 is one too.
type Qwen2 Llama

// Sizes implements [Architecture].
func (c Qwen2) Sizes() Llama { return Llama(c).Sizes() }

// Keys implements [Architecture].
func (c *Qwen2) Keys(k *Keys) { k.qwen((*Llama)(c), Llama{Context: 32768, KVHeads: 32}) }

// qwen names the keys of Qwen2 and Qwen3, whose configs have a window that is switched off.
func (k *Keys) qwen(c *Llama, defaults Llama) {
	k.Default("sliding_window", 4096)
	k.Only("hidden_act", "silu", "swish")
	k.Sizes(c, defaults)
	var windowed bool
	k.Flag("use_sliding_window", &windowed, false)
	firstWindowed := 28
	if k.Reading() {
		Value(k, "max_window_layers", &firstWindowed)
	}
	if !windowed || firstWindowed >= c.Layers {
		delete(k.Rest, "sliding_window")
	}
	k.noWindow(c.Context)
}

// Build implements [layer.Architecture].
func (c Qwen2) Build(b *layer.Builder) layer.Output {
	sizes := Llama(c).checked(b, "Qwen2", extras{})
	return sizes.decoder(b, func(b *layer.Builder, _ int, x layer.Value) layer.Value {
		return sizes.block(b, x, variant{qkvBias: true})
	})
}
