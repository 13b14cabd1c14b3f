package models

import (
	"cmp"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "olmo3", Classes: []string{"Olmo3ForCausalLM"},
	New: func(sizes Llama) Architecture {
		sizes.Window = cmp.Or(sizes.Window, 4096)
		return &OLMo3{Llama: sizes}
	},
})

// OLMo3 is an [OLMo2] in which most layers have a Window. RopeScaling is for the others.
type OLMo3 struct {
	Llama
	Windowed    []bool  // for each layer; nil means all but every fourth
	WindowTheta float64 // RopeTheta of the layers with the window; 0 means the same
}

// Keys implements [Architecture].
func (c *OLMo3) Keys(k *Keys) {
	k.Default("eos_token_id", 50279)
	k.Only("hidden_act", "silu", "swish")
	k.sizes(&c.Llama, Llama{Context: 2048, NormEps: 1e-5})
	k.Flag("attention_bias", &c.AttentionBias, false)
	k.Size("sliding_window", &c.Window, cmp.Or(c.Window, c.Context))
	k.layerTypes(&c.Windowed, windowedAttention, allButEvery(4, c.Layers))
	if k.Reading() {
		c.RopeTheta, c.WindowTheta = 5e5, 5e5
	}
	k.twoRopes(&c.Llama, &c.WindowTheta)
}

// Build implements [layer.Architecture].
func (c OLMo3) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "OLMo3", extras{attentionBias: true, window: true})
	checkOptional(b, "WindowTheta", c.WindowTheta)
	windowed := c.marksFor(b, "Windowed", c.Windowed, 4)
	return c.decoder(b, func(b *layer.Builder, i int, x layer.Value) layer.Value {
		return c.forLayer(windowed[i], c.WindowTheta).olmoBlock(b, x)
	})
}
