// Package models holds the architectures of published models, written with
// package layer alone. Their tensors have the names that transformers gives them.
package models

import (
	"cmp"

	"github.com/logitless/logitless/layer"
)

// Llama is a decoder with rotary grouped-query attention and SwiGLU, each behind an RMSNorm.
type Llama struct {
	Vocab       int // tokens
	Hidden      int // width of the residual stream
	FeedForward int // width of the SwiGLU layer
	Layers      int
	Heads       int // query heads
	Context     int // the most tokens in a sequence

	KVHeads   int     // key-value heads, a divisor of Heads; 0 means Heads
	HeadDim   int     // even, and at most 256; 0 means Hidden/Heads
	NormEps   float64 // of RMSNorm; 0 means 1e-6
	RopeTheta float64 // base of the rotary angles; 0 means 10000

	TiedHead bool // the head's weight is the embedding
}

// Build implements [layer.Architecture].
func (c Llama) Build(b *layer.Builder) layer.Output {
	kvHeads, headDim, eps := cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1)), cmp.Or(c.NormEps, 1e-6)
	frequencies := layer.Frequencies(headDim, cmp.Or(c.RopeTheta, 10000))

	table := b.Param("model.embed_tokens.weight", c.Vocab, c.Hidden)
	head := table
	if !c.TiedHead {
		head = b.Param("lm_head.weight", c.Vocab, c.Hidden)
	}
	x := b.Embed(table)
	for i := range c.Layers {
		b := b.Block("model.layers", i)
		h := b.RMSNorm("input_layernorm", x, eps)
		q := b.Rotary(b.Linear("self_attn.q_proj", h, c.Heads*headDim), frequencies)
		k := b.Rotary(b.Linear("self_attn.k_proj", h, kvHeads*headDim), frequencies)
		v := b.Linear("self_attn.v_proj", h, kvHeads*headDim)
		x = b.Add(x, b.Linear("self_attn.o_proj", b.Attention(q, k, v, c.Heads), c.Hidden))

		h = b.RMSNorm("post_attention_layernorm", x, eps)
		h = b.SwiGLU(b.Linear("mlp.gate_proj", h, c.FeedForward), b.Linear("mlp.up_proj", h, c.FeedForward))
		x = b.Add(x, b.Linear("mlp.down_proj", h, c.Hidden))
	}
	return layer.Output{Hidden: b.RMSNorm("model.norm", x, eps), Head: head, Context: c.Context}
}
