package models

import (
	"cmp"
	"regexp"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "gpt2", Classes: []string{"GPT2LMHeadModel", "GPT2Model"}, Rename: gpt2Name,
	New: func(s Llama) Architecture {
		return &GPT2{
			Vocab: s.Vocab, Hidden: s.Hidden, FeedForward: s.FeedForward, Layers: s.Layers, Heads: s.Heads,
			Context: s.Context, NormEps: s.NormEps, UntiedHead: !s.TiedHead,
		}
	},
})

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

// Sizes implements [Architecture].
func (c GPT2) Sizes() Llama {
	return Llama{
		Vocab: c.Vocab, Hidden: c.Hidden, Layers: c.Layers, Heads: c.Heads, Context: c.Context, TiedHead: !c.UntiedHead,
		FeedForward: cmp.Or(c.FeedForward, 4*c.Hidden), NormEps: cmp.Or(c.NormEps, 1e-5),
		KVHeads: c.Heads, HeadDim: c.Hidden / max(c.Heads, 1),
	}
}

// Keys implements [Architecture].
func (c *GPT2) Keys(k *Keys) {
	k.Default("bos_token_id", 50256)
	k.Default("eos_token_id", 50256)
	k.Ignore("n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn", "summary_type",
		"summary_use_proj", "summary_activation", "summary_proj_to_labels", "summary_first_dropout")
	k.file().Only("scale_attn_weights", "true")
	k.Size("vocab_size", &c.Vocab, 0)
	k.size("n_embd", &c.Hidden, 0, maxWidth/4)
	k.size("n_inner", &c.FeedForward, c.Sizes().FeedForward, maxWidth)
	k.size("n_layer", &c.Layers, 0, maxCount)
	k.size("n_head", &c.Heads, 0, maxCount)
	k.Size("n_positions", &c.Context, 1024)
	k.Number("layer_norm_epsilon", &c.NormEps, c.Sizes().NormEps)

	activation := map[bool]string{true: "gelu"}[c.ExactGELU]
	k.choice("activation_function", &activation, "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu")
	c.ExactGELU = activation == "gelu"
	tied := !c.UntiedHead
	k.Flag("tie_word_embeddings", &tied, true)
	c.UntiedHead = !tied
}

// GPT-2 was first published without a prefix, and with the constant masks of its attention.
var (
	gpt2Bare = regexp.MustCompile(`^(h|wte|wpe|ln_f)\.`)
	gpt2Mask = regexp.MustCompile(`h\.\d+\.attn\.(masked_)?bias$`)
)

func gpt2Name(stored string) string {
	if gpt2Mask.MatchString(stored) {
		return ""
	}
	return gpt2Bare.ReplaceAllString(stored, "transformer.$0")
}

// Build implements [layer.Architecture].
func (c GPT2) Build(b *layer.Builder) layer.Output {
	checkSize(b, "Layers (n_layer)", c.Layers, maxCount)
	feedForward := c.Sizes().FeedForward
	eps := c.Sizes().NormEps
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
		h := linear(b, "attn.c_attn", b.LayerNorm("ln_1", x, eps), 3*c.Hidden)
		qkv := b.Split(h, c.Hidden, c.Hidden, c.Hidden)
		x = b.Add(x, linear(b, "attn.c_proj", b.Attention(qkv[0], qkv[1], qkv[2], c.Heads), c.Hidden))

		h = gelu(b, linear(b, "mlp.c_fc", b.LayerNorm("ln_2", x, eps), feedForward))
		x = b.Add(x, linear(b, "mlp.c_proj", h, c.Hidden))
	}
	return layer.Output{Hidden: b.LayerNorm("transformer.ln_f", x, eps), Head: head, Context: c.Context}
}
