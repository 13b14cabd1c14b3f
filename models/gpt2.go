package models

import (
	"cmp"

	"github.com/logitless/logitless/layer"
)

// GPT2 is a decoder with learned positions, whose attention and GELU layers are
// each behind a LayerNorm. It has no dropout here.
type GPT2 struct {
	Vocab   int // tokens
	Hidden  int // width of the residual stream
	Layers  int
	Heads   int // a divisor of Hidden
	Context int // the most tokens in a sequence

	FeedForward int     // width of the GELU layer; 0 means 4·Hidden
	NormEps     float64 // of LayerNorm; 0 means 1e-5

	ExactGELU  bool // in place of the approximation by tanh
	UntiedHead bool // the head has a weight of its own
}

// Build implements [layer.Architecture].
func (c GPT2) Build(b *layer.Builder) layer.Output {
	feedForward, eps := cmp.Or(c.FeedForward, 4*c.Hidden), cmp.Or(c.NormEps, 1e-5)
	linear := func(b *layer.Builder, name string, x layer.Value, width int) layer.Value {
		return b.Linear(name, x, width, layer.Bias, layer.Transposed)
	}
	gelu := (*layer.Builder).GELUTanh
	if c.ExactGELU {
		gelu = (*layer.Builder).GELU
	}

	table := b.Param("transformer.wte.weight", c.Vocab, c.Hidden)
	head := table
	if c.UntiedHead {
		head = b.Param("lm_head.weight", c.Vocab, c.Hidden)
	}
	x := b.Add(b.Embed(table), b.EmbedPositions(b.Param("transformer.wpe.weight", c.Context, c.Hidden)))
	for i := range c.Layers {
		b := b.Block("transformer.h", i)
		qkv := b.Split(linear(b, "attn.c_attn", b.LayerNorm("ln_1", x, eps), 3*c.Hidden), c.Hidden, c.Hidden, c.Hidden)
		x = b.Add(x, linear(b, "attn.c_proj", b.Attention(qkv[0], qkv[1], qkv[2], c.Heads), c.Hidden))

		h := gelu(b, linear(b, "mlp.c_fc", b.LayerNorm("ln_2", x, eps), feedForward))
		x = b.Add(x, linear(b, "mlp.c_proj", h, c.Hidden))
	}
	return layer.Output{Hidden: b.LayerNorm("transformer.ln_f", x, eps), Head: head, Context: c.Context}
}
