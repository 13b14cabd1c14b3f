// Package models holds the architectures of published models, written with
// package layer alone. Their tensors have the names that transformers gives them.
package models

import (
	"cmp"

	"github.com/logitless/logitless/layer"
)

// Llama is a decoder with rotary grouped-query attention and SwiGLU, each behind an
// RMSNorm. It is the architecture of Llama 2 and 3, and of SmolLM2.
type Llama struct {
	Vocab       int // tokens
	Hidden      int // width of the residual stream
	FeedForward int // width of the SwiGLU layer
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
}

// Build implements [layer.Architecture].
func (c Llama) Build(b *layer.Builder) layer.Output {
	return c.build(b, variant{qkvBias: c.AttentionBias})
}

// variant is what Llama's relatives change in its attention.
type variant struct{ qkvBias, qkNorm bool }

func (c Llama) build(b *layer.Builder, kind variant) layer.Output {
	c.KVHeads, c.HeadDim = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1))
	c.NormEps, c.RopeTheta = cmp.Or(c.NormEps, 1e-6), cmp.Or(c.RopeTheta, 10000)
	frequencies := c.RopeScaling.apply(b, layer.Frequencies(c.HeadDim, c.RopeTheta))

	table := b.Param("model.embed_tokens.weight", c.Vocab, c.Hidden)
	head := table
	if !c.TiedHead {
		head = b.Param("lm_head.weight", c.Vocab, c.Hidden)
	}
	x := b.Embed(table)
	for i := range c.Layers {
		b := b.Block("model.layers", i)
		x = b.Add(x, c.attention(b, b.RMSNorm("input_layernorm", x, c.NormEps), frequencies, kind))
		x = b.Add(x, c.feedForward(b, b.RMSNorm("post_attention_layernorm", x, c.NormEps)))
	}
	return layer.Output{Hidden: b.RMSNorm("model.norm", x, c.NormEps), Head: head, Context: c.Context}
}

func (c Llama) attention(b *layer.Builder, x layer.Value, frequencies []float64, kind variant) layer.Value {
	q := b.Linear("self_attn.q_proj", x, c.Heads*c.HeadDim, biasIf(kind.qkvBias))
	k := b.Linear("self_attn.k_proj", x, c.KVHeads*c.HeadDim, biasIf(kind.qkvBias))
	v := b.Linear("self_attn.v_proj", x, c.KVHeads*c.HeadDim, biasIf(kind.qkvBias))
	if kind.qkNorm {
		q = b.HeadRMSNorm("self_attn.q_norm", q, c.HeadDim, c.NormEps)
		k = b.HeadRMSNorm("self_attn.k_norm", k, c.HeadDim, c.NormEps)
	}
	x = b.Attention(b.Rotary(q, frequencies), b.Rotary(k, frequencies), v, c.Heads)
	return b.Linear("self_attn.o_proj", x, c.Hidden, biasIf(c.AttentionBias))
}

func (c Llama) feedForward(b *layer.Builder, x layer.Value) layer.Value {
	gate := b.Linear("mlp.gate_proj", x, c.FeedForward, biasIf(c.MLPBias))
	up := b.Linear("mlp.up_proj", x, c.FeedForward, biasIf(c.MLPBias))
	return b.Linear("mlp.down_proj", b.SwiGLU(gate, up), c.Hidden, biasIf(c.MLPBias))
}

func biasIf(wanted bool) (option layer.LinearOption) {
	if wanted {
		return layer.Bias
	}
	return option
}
