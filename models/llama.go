package models

import (
	"strings"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "llama", Classes: []string{"LlamaForCausalLM"},
	New: func(sizes Llama) Architecture { return &sizes }, Rename: withoutFrequencies,
})

// Llama is a decoder with rotary grouped-query attention and SwiGLU, each behind an
// RMSNorm. It is the architecture of Llama 2 and 3, and of SmolLM2. Its fields are
// also the sizes of the other families.
type Llama struct {
	Vocab       int // tokens
	Hidden      int // width of the residual stream
	FeedForward int // width of the SwiGLU layer; 0 means 8/3 of Hidden, rounded up to a multiple of 32
	Layers      int
	Heads       int // query heads
	Context     int // the most tokens in a sequence

	KVHeads     int     // key-value heads, a divisor of Heads; 0 means Heads
	HeadDim     int     // even, and at most 256; 0 means Hidden/Heads
	NormEps     float64 // of RMSNorm; 0 means 1e-6
	RopeTheta   float64 // base of the rotary angles; 0 means 10000
	RopeScaling RopeScaling

	TiedHead      bool // the head's weight is the embedding
	AttentionBias bool // q, k, v and o have biases
	MLPBias       bool // the three products of SwiGLU have biases
	Window        int  // the positions that attention sees, in a family with a sliding window; 0 means all
}

// Keys implements [Architecture].
func (c *Llama) Keys(k *Keys) {
	k.Default("bos_token_id", 1)
	k.Default("eos_token_id", 2)
	k.Only("hidden_act", "silu", "swish")
	k.Sizes(c, Llama{Context: 2048})
	k.Flag("attention_bias", &c.AttentionBias, false)
	k.Flag("mlp_bias", &c.MLPBias, false)
	k.noWindow(c.Context)
}

// withoutFrequencies passes over a constant that older releases of transformers saved beside the weights.
func withoutFrequencies(stored string) string {
	if strings.HasSuffix(stored, ".rotary_emb.inv_freq") {
		return ""
	}
	return stored
}

// Build implements [layer.Architecture].
func (c Llama) Build(b *layer.Builder) layer.Output {
	c = c.checked(b, "Llama", extras{attentionBias: true, mlpBias: true})
	return c.decoder(b, func(b *layer.Builder, _ int, x layer.Value) layer.Value {
		return c.block(b, x, variant{})
	})
}

// decoder embeds the tokens, and puts them through each block and a last norm.
func (c Llama) decoder(b *layer.Builder, block func(b *layer.Builder, i int, x layer.Value) layer.Value) layer.Output {
	table, head := c.tables(b)
	x := b.Embed(table)
	for i := range c.Layers {
		x = block(b.Block("model.layers", i), i, x)
	}
	return layer.Output{Hidden: b.RMSNorm("model.norm", x, c.NormEps), Head: head, Context: c.Context}
}

func (c Llama) tables(b *layer.Builder) (embedding, head layer.Param) {
	embedding = b.Param("model.embed_tokens.weight", c.Vocab, c.Hidden)
	if c.TiedHead {
		return embedding, embedding
	}
	return embedding, b.Param("lm_head.weight", c.Vocab, c.Hidden)
}

func (c Llama) block(b *layer.Builder, x layer.Value, kind variant) layer.Value {
	x = b.Add(x, c.attention(b, b.RMSNorm("input_layernorm", x, c.NormEps), kind))
	return b.Add(x, c.feedForward(b, b.RMSNorm("post_attention_layernorm", x, c.NormEps), b.SwiGLU))
}

// variant is what Llama's relatives change in its attention.
type variant struct {
	qkvBias bool
	norm    func(name string, x layer.Value) layer.Value      // of q and k; nil means none
	rotary  func(b *layer.Builder, x layer.Value) layer.Value // nil means Llama's
	scale   float64                                           // of the scores; 0 means the usual
}

func (c Llama) attention(b *layer.Builder, x layer.Value, kind variant) layer.Value {
	bias := biasIf(c.AttentionBias || kind.qkvBias)
	q := b.Linear("self_attn.q_proj", x, c.Heads*c.HeadDim, bias)
	k := b.Linear("self_attn.k_proj", x, c.KVHeads*c.HeadDim, bias)
	v := b.Linear("self_attn.v_proj", x, c.KVHeads*c.HeadDim, bias)
	if kind.norm != nil {
		q = kind.norm("self_attn.q_norm", q)
		k = kind.norm("self_attn.k_norm", k)
	}
	if kind.rotary == nil {
		kind.rotary = c.Rotary
	}
	q, k = kind.rotary(b, q), kind.rotary(b, k)
	x = b.Attention(q, k, v, c.Heads, layer.Window(c.window()), layer.ScoreScale(kind.scale))
	return b.Linear("self_attn.o_proj", x, c.Hidden, biasIf(c.AttentionBias))
}

func (c Llama) feedForward(b *layer.Builder, x layer.Value, gated func(gate, up layer.Value) layer.Value) layer.Value {
	gate := b.Linear("mlp.gate_proj", x, c.FeedForward, biasIf(c.MLPBias))
	up := b.Linear("mlp.up_proj", x, c.FeedForward, biasIf(c.MLPBias))
	return b.Linear("mlp.down_proj", gated(gate, up), c.Hidden, biasIf(c.MLPBias))
}

func biasIf(wanted bool) (option layer.LinearOption) {
	if wanted {
		return layer.Bias
	}
	return option
}
