package models

import (
	"cmp"
	"math"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "gemma3_text", Classes: []string{"Gemma3ForCausalLM"}, Multimodal: "gemma3", AdaptsWhole: true,
	New: func(sizes Llama) Architecture {
		sizes.Window = cmp.Or(sizes.Window, 4096)
		return &Gemma3{Llama: sizes}
	},
})

// Gemma3 is a decoder in which most layers have a Window; RopeScaling is for the others. Its
// attention and its gated GELU each stand between two norms, which multiply by 1 + their weight.
type Gemma3 struct {
	Llama
	Windowed    []bool  // for each layer; nil means all but every sixth
	WindowTheta float64 // RopeTheta of the layers with the window; 0 means the same
	QueryScalar int     // scores are divided by its root; 0 means HeadDim
	Softcap     float64 // of the logits; 0 means none
}

// Keys implements [Architecture].
func (c *Gemma3) Keys(k *Keys) {
	k.Default("bos_token_id", 2)
	k.Default("eos_token_id", 1)
	k.Default("query_pre_attn_scalar", 256)
	k.Ignore("cache_implementation")
	k.Only("hidden_activation", "gelu_pytorch_tanh")
	k.sizes(&c.Llama, Llama{Vocab: 262208, Heads: 8, KVHeads: 4, HeadDim: 256, Context: 131072, TiedHead: true})
	k.Flag("attention_bias", &c.AttentionBias, false)
	k.Size("query_pre_attn_scalar", &c.QueryScalar, c.HeadDim)
	optional(k, "final_logit_softcapping", &c.Softcap)
	k.Size("sliding_window", &c.Window, cmp.Or(c.Window, c.Context))
	pattern := 6
	if k.Reading() {
		k.Size("sliding_window_pattern", &pattern, pattern)
		c.RopeTheta, c.WindowTheta = 1e6, 1e4
	}
	k.layerTypes(&c.Windowed, windowedAttention, allButEvery(pattern, c.Layers))
	k.Number("rope_local_base_freq", &c.WindowTheta, cmp.Or(c.WindowTheta, c.RopeTheta))
	k.twoRopes(&c.Llama, &c.WindowTheta)
}

// Build implements [layer.Architecture].
func (c Gemma3) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "Gemma3", extras{attentionBias: true, window: true})
	checkOptional(b, "WindowTheta", c.WindowTheta)
	c.QueryScalar = cmp.Or(c.QueryScalar, c.HeadDim)
	checkSize(b, "QueryScalar (query_pre_attn_scalar)", c.QueryScalar, maxTokens)
	table, head := c.tables(b)
	x := b.Scale(b.Embed(table), math.Sqrt(float64(c.Hidden)))
	for i, windowed := range c.marksFor(b, "Windowed", c.Windowed, 6) {
		x = c.block(b.Block("model.layers", i), x, c.forLayer(windowed, c.WindowTheta))
	}
	x = b.RMSNorm("model.norm", x, c.NormEps, layer.OnePlus)
	return layer.Output{Hidden: x, Head: head, Softcap: c.Softcap, Context: c.Context}
}

func (c Gemma3) block(b *layer.Builder, x layer.Value, sizes Llama) layer.Value {
	norm := func(name string, x layer.Value) layer.Value { return b.RMSNorm(name, x, c.NormEps, layer.OnePlus) }
	h := sizes.attention(b, norm("input_layernorm", x), variant{
		scale: 1 / math.Sqrt(float64(c.QueryScalar)),
		norm: func(name string, x layer.Value) layer.Value {
			return b.HeadRMSNorm(name, x, c.HeadDim, c.NormEps, layer.OnePlus)
		},
	})
	x = b.Add(x, norm("post_attention_layernorm", h))

	gatedGELU := func(gate, up layer.Value) layer.Value { return b.Multiply(b.GELUTanh(gate), up) }
	h = c.feedForward(b, norm("pre_feedforward_layernorm", x), gatedGELU)
	return b.Add(x, norm("post_feedforward_layernorm", h))
}
