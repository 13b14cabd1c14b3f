package models

import (
	"cmp"
	"strings"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "qwen3_5_text", Classes: []string{"Qwen3_5ForCausalLM"}, Multimodal: "qwen3_5",
	New: func(sizes Llama) Architecture {
		c := &Qwen35{Llama: sizes}
		if sizes.Sizes().HeadDim%8 == 0 {
			c.RotaryShare = 0.25
		}
		return c
	},
	Rename: func(stored string) string {
		if strings.HasPrefix(stored, "mtp.") {
			return "" // a draft model for speculative decoding
		}
		return stored
	},
})

// Qwen35 is a decoder in which most layers have the gated delta rule in place of attention. The others
// gate their attention by a sigmoid. Its norms multiply by 1 + their weight.
// By default every fourth layer attends, or the last if there are fewer.
type Qwen35 struct {
	Llama
	Recurrent   []bool  // for each layer, whether it has the delta rule; may be nil
	RotaryShare float64 // of each head of attention that turns; 0 means all

	DeltaHeads, DeltaKeyHeads  int // of values, and of queries and keys; 0 means Heads
	DeltaValueDim, DeltaKeyDim int // 0 means HeadDim, but at most 128
	Taps                       int // of the convolution before the rule; 0 means 4
}

func (c Qwen35) withDefaults() Qwen35 {
	c.Llama = c.Sizes()
	c.RotaryShare = cmp.Or(c.RotaryShare, 1)
	c.DeltaHeads = cmp.Or(c.DeltaHeads, c.Heads)
	c.DeltaKeyHeads = cmp.Or(c.DeltaKeyHeads, c.Heads)
	c.DeltaValueDim = cmp.Or(c.DeltaValueDim, min(c.HeadDim, kernel.MaxDeltaDim))
	c.DeltaKeyDim = cmp.Or(c.DeltaKeyDim, min(c.HeadDim, kernel.MaxDeltaDim))
	c.Taps = cmp.Or(c.Taps, 4)
	return c
}

// Keys implements [Architecture].
func (c *Qwen35) Keys(k *Keys) {
	pattern := c.attendingEvery(4)
	if k.Reading() {
		k.Size("full_attention_interval", &pattern, 4)
	} else {
		*c = c.withDefaults()
	}
	delete(k.Rest, "mtp_num_hidden_layers") // those layers are not saved
	k.Ignore("mamba_ssm_dtype")
	k.file().Only("attn_output_gate", "true")
	k.file().Only("output_gate_type", `"swish"`, `"silu"`)
	k.Only("hidden_act", "silu", "swish")
	k.sizes(&c.Llama, Llama{KVHeads: 4, HeadDim: 256, Context: 32768})
	k.Flag("attention_bias", &c.AttentionBias, false)
	k.layerTypes(&c.Recurrent, "linear_attention", allButEvery(pattern, c.Layers))
	k.size("linear_num_value_heads", &c.DeltaHeads, 32, maxCount)
	k.size("linear_num_key_heads", &c.DeltaKeyHeads, 16, maxCount)
	k.size("linear_value_head_dim", &c.DeltaValueDim, 128, kernel.MaxDeltaDim)
	k.size("linear_key_head_dim", &c.DeltaKeyDim, 128, kernel.MaxDeltaDim)
	k.taps("linear_conv_kernel_dim", &c.Taps, 4)
	share := 0.25
	if string(k.Rest["partial_rotary_factor"]) == "null" {
		share = 1 // transformers has its default only for a key that is absent
	}
	k.Number("partial_rotary_factor", &c.RotaryShare, share)
	k.rope(&c.RopeTheta, Llama{}.Sizes().RopeTheta, func(inner *Keys) {
		inner.Number("partial_rotary_factor", &c.RotaryShare, c.RotaryShare)
		// These share the frequencies among the three positions of a token, which in text are equal.
		delete(inner.Rest, "mrope_section")
		delete(inner.Rest, "mrope_interleaved")
		c.scalingKeys(inner)
	})
}

// Build implements [layer.Architecture].
func (c Qwen35) Build(b *layer.Builder) layer.Output {
	c = c.withDefaults()
	c.Llama = c.checked(b, "Qwen35", extras{attentionBias: true})
	checkSize(b, "DeltaHeads (linear_num_value_heads)", c.DeltaHeads, maxCount)
	checkSize(b, "DeltaKeyHeads (linear_num_key_heads)", c.DeltaKeyHeads, maxCount)
	checkSize(b, "DeltaValueDim (linear_value_head_dim)", c.DeltaValueDim, kernel.MaxDeltaDim)
	checkSize(b, "DeltaKeyDim (linear_key_head_dim)", c.DeltaKeyDim, kernel.MaxDeltaDim)
	checkTaps(b, c.Taps)
	c.turning(b, c.RotaryShare) // even if no layer attends, since it is saved
	table, head := c.tables(b)
	x := b.Embed(table)
	for i, recurrent := range c.marksFor(b, "Recurrent", c.Recurrent, c.attendingEvery(4)) {
		b := b.Block("model.layers", i)
		mix := c.gatedAttention
		if recurrent {
			mix = c.deltaRule
		}
		x = b.Add(x, mix(b, b.RMSNorm("input_layernorm", x, c.NormEps, layer.OnePlus)))
		x = b.Add(x, c.feedForward(b, b.RMSNorm("post_attention_layernorm", x, c.NormEps, layer.OnePlus), b.SwiGLU))
	}
	return layer.Output{Hidden: b.RMSNorm("model.norm", x, c.NormEps, layer.OnePlus), Head: head, Context: c.Context}
}

func (c Qwen35) deltaRule(b *layer.Builder, x layer.Value) layer.Value {
	keys, values := c.DeltaKeyHeads*c.DeltaKeyDim, c.DeltaHeads*c.DeltaValueDim
	mixed := b.Linear("linear_attn.in_proj_qkv", x, 2*keys+values)
	gate := b.Linear("linear_attn.in_proj_z", x, values)
	write := b.Linear("linear_attn.in_proj_b", x, c.DeltaHeads)
	step := b.Linear("linear_attn.in_proj_a", x, c.DeltaHeads)
	qkv := b.Split(b.SiLU(b.Convolution("linear_attn.conv1d", mixed, c.Taps)), keys, keys, values)
	x = b.DeltaRule("linear_attn", layer.Delta{
		Q: qkv[0], K: qkv[1], V: qkv[2], KeyHeads: c.DeltaKeyHeads, Step: step, Write: write,
	})
	x = b.SwiGLU(gate, b.HeadRMSNorm("linear_attn.norm", x, c.DeltaValueDim, c.NormEps))
	return b.Linear("linear_attn.out_proj", x, c.Hidden)
}

func (c Qwen35) gatedAttention(b *layer.Builder, x layer.Value) layer.Value {
	bias := biasIf(c.AttentionBias)
	qAndGate := b.Linear("self_attn.q_proj", x, 2*c.Heads*c.HeadDim, bias)
	k := b.Linear("self_attn.k_proj", x, c.KVHeads*c.HeadDim, bias)
	v := b.Linear("self_attn.v_proj", x, c.KVHeads*c.HeadDim, bias)
	halves := b.SplitHeads(qAndGate, c.HeadDim, c.HeadDim)
	q := b.HeadRMSNorm("self_attn.q_norm", halves[0], c.HeadDim, c.NormEps, layer.OnePlus)
	k = b.HeadRMSNorm("self_attn.k_norm", k, c.HeadDim, c.NormEps, layer.OnePlus)
	x = b.Attention(c.partlyRotary(b, q), c.partlyRotary(b, k), v, c.Heads)
	return b.Linear("self_attn.o_proj", b.Multiply(x, b.Sigmoid(halves[1])), c.Hidden, bias)
}

func (c Qwen35) partlyRotary(b *layer.Builder, x layer.Value) layer.Value {
	turning := c.Llama
	turning.HeadDim = c.turning(b, c.RotaryShare)
	return b.Rotary(x, turning.frequencies(), layer.InHeadsOf(c.HeadDim), layer.Amplitude(c.RopeScaling.amplitude()))
}
