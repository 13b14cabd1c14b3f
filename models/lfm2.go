package models

import (
	"cmp"
	"slices"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "lfm2", Classes: []string{"Lfm2ForCausalLM"},
	New: func(sizes Llama) Architecture { return &LFM2{Llama: sizes} },
})

// LFM2 is a decoder in which most layers have a short convolution between two gates in place of attention.
// By default every third layer attends, or the last if there are fewer.
type LFM2 struct {
	Llama
	Convolved       []bool // for each layer, whether it has the convolution; may be nil
	Taps            int    // of the convolution; 0 means 3
	ConvolutionBias bool   // it and the linear layers around it have biases
}

const lfm2Taps = 3

// Keys implements [Architecture].
func (c *LFM2) Keys(k *Keys) {
	k.Default("bos_token_id", 1)
	k.Default("eos_token_id", 2)
	k.Ignore("block_dim", "block_mlp_init_scale", "block_norm_eps", "block_out_init_scale", "block_use_xavier_init",
		"conv_dim", "conv_dim_out", "conv_use_xavier_init", "num_heads")
	k.file().Only("block_use_swiglu", "true")
	k.file().Only("use_pos_enc", "true")
	k.prefer("block_ff_dim", "intermediate_size")
	k.prefer("tie_embedding", "tie_word_embeddings")
	k.shape(&c.Llama, Llama{KVHeads: 8, Context: 128000, TiedHead: true})
	k.Number("norm_eps", &c.NormEps, 1e-5)
	k.rope(&c.RopeTheta, 1e6, c.scalingKeys)
	k.taps("conv_L_cache", &c.Taps, lfm2Taps)
	k.Flag("conv_bias", &c.ConvolutionBias, false)

	convolved := allButEvery(c.attendingEvery(3), c.Layers)
	if k.Reading() {
		c.readFeedForward(k)
		var attending []int
		Value(k, "full_attn_idxs", &attending)
		for i := range convolved {
			convolved[i] = attending != nil && !slices.Contains(attending, i)
		}
	} else {
		Value(k, "block_ff_dim", &c.FeedForward)
		Value(k, "block_auto_adjust_ff_dim", new(false))
	}
	k.layerTypes(&c.Convolved, "conv", convolved)
}

// readFeedForward turns the width that a config gives into that of the tensors.
func (c *LFM2) readFeedForward(k *Keys) {
	var adjusted bool
	var factor float64
	var multiple int
	k.Flag("block_auto_adjust_ff_dim", &adjusted, true)
	k.Default("block_ffn_dim_multiplier", 1)
	optional(k, "block_ffn_dim_multiplier", &factor)
	k.Size("block_multiple_of", &multiple, 256)
	if !adjusted {
		return
	}
	c.FeedForward = 2 * c.FeedForward / 3
	if factor != 0 && multiple > 0 {
		scaled := int(min(factor*float64(c.FeedForward), maxTokens))
		c.FeedForward = (scaled + multiple - 1) / multiple * multiple
	}
}

// Build implements [layer.Architecture].
func (c LFM2) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "LFM2", extras{})
	c.Taps = cmp.Or(c.Taps, lfm2Taps)
	checkTaps(b, c.Taps)
	table, head := c.tables(b)
	x := b.Embed(table)
	for i, convolved := range c.marksFor(b, "Convolved", c.Convolved, c.attendingEvery(3)) {
		b := b.Block("model.layers", i)
		mix := c.normedAttention
		if convolved {
			mix = c.convolution
		}
		x = b.Add(x, mix(b, b.RMSNorm("operator_norm", x, c.NormEps)))

		h := b.RMSNorm("ffn_norm", x, c.NormEps)
		gate := b.Linear("feed_forward.w1", h, c.FeedForward)
		up := b.Linear("feed_forward.w3", h, c.FeedForward)
		x = b.Add(x, b.Linear("feed_forward.w2", b.SwiGLU(gate, up), c.Hidden))
	}
	return layer.Output{Hidden: b.RMSNorm("model.embedding_norm", x, c.NormEps), Head: head, Context: c.Context}
}

func (c LFM2) convolution(b *layer.Builder, x layer.Value) layer.Value {
	bias := biasIf(c.ConvolutionBias)
	parts := b.Split(b.Linear("conv.in_proj", x, 3*c.Hidden, bias), c.Hidden, c.Hidden, c.Hidden)
	inGate, outGate, x := parts[0], parts[1], parts[2]
	x = b.Convolution("conv.conv", b.Multiply(inGate, x), c.Taps, bias)
	return b.Linear("conv.out_proj", b.Multiply(outGate, x), c.Hidden, bias)
}

func (c LFM2) normedAttention(b *layer.Builder, x layer.Value) layer.Value {
	q := b.Linear("self_attn.q_proj", x, c.Heads*c.HeadDim)
	k := b.Linear("self_attn.k_proj", x, c.KVHeads*c.HeadDim)
	v := b.Linear("self_attn.v_proj", x, c.KVHeads*c.HeadDim)
	q = c.Rotary(b, b.HeadRMSNorm("self_attn.q_layernorm", q, c.HeadDim, c.NormEps))
	k = c.Rotary(b, b.HeadRMSNorm("self_attn.k_layernorm", k, c.HeadDim, c.NormEps))
	return b.Linear("self_attn.out_proj", b.Attention(q, k, v, c.Heads), c.Hidden)
}
