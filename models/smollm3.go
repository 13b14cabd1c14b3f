package models

import "github.com/logitless/logitless/layer"

var _ = Register(Family{
	Type: "smollm3", Classes: []string{"SmolLM3ForCausalLM"},
	New: func(sizes Llama) Architecture { return &SmolLM3{Llama: sizes} },
})

// SmolLM3 is a [Llama] in which some layers have no rotary positions.
type SmolLM3 struct {
	Llama
	Rotated []bool // for each layer; nil means all but every fourth
}

// Keys implements [Architecture].
func (c *SmolLM3) Keys(k *Keys) {
	k.Default("bos_token_id", 128000)
	k.Default("eos_token_id", 128001)
	k.Only("hidden_act", "silu", "swish")
	k.Sizes(&c.Llama, Llama{Context: 32768, KVHeads: 4, RopeTheta: 2e6, TiedHead: true})
	k.Flag("attention_bias", &c.AttentionBias, false)
	k.Flag("mlp_bias", &c.MLPBias, false)
	k.Ignore("max_window_layers")
	k.noWindow(c.Context)

	interval := 4
	k.Size("no_rope_layer_interval", &interval, interval)
	if c.Rotated == nil {
		c.Rotated = allButEvery(interval, c.Layers)
	}
	var marks []int
	for _, rotated := range c.Rotated {
		marks = append(marks, map[bool]int{true: 1}[rotated])
	}
	Value(k, "no_rope_layers", &marks) // in spite of its name, 1 is a layer that has them
	c.Rotated = []bool{}
	for _, mark := range marks {
		c.Rotated = append(c.Rotated, mark != 0)
	}
}

// Build implements [layer.Architecture].
func (c SmolLM3) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "SmolLM3", extras{attentionBias: true, mlpBias: true})
	rotated := c.marksFor(b, "Rotated (no_rope_layers)", c.Rotated, 4)
	return c.decoder(b, func(b *layer.Builder, i int, x layer.Value) layer.Value {
		if rotated[i] {
			return c.block(b, x, variant{})
		}
		return c.block(b, x, variant{rotary: func(_ *layer.Builder, x layer.Value) layer.Value { return x }})
	})
}
