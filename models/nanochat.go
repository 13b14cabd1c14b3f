package models

import (
	"cmp"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "nanochat", Classes: []string{"NanoChatForCausalLM"},
	New: func(sizes Llama) Architecture {
		sizes.FeedForward = cmp.Or(sizes.FeedForward, 4*sizes.Hidden)
		return &NanoChat{Llama: sizes, Softcap: 15}
	},
})

// NanoChat is a decoder whose norms have no weights, with one on the embedding and on each
// head of q and k. Its feed-forward layer is a squared ReLU.
type NanoChat struct {
	Llama
	Softcap float64 // of the logits, usually 15; 0 means none
}

// Keys implements [Architecture].
func (c *NanoChat) Keys(k *Keys) {
	k.Default("bos_token_id", 0)
	k.Default("eos_token_id", 1)
	k.Default("final_logit_softcapping", 15)
	k.file().Only("logits_soft_cap", "15") // an earlier name, which transformers passes over
	k.Ignore("resid_dropout")
	k.Only("hidden_act", "relu2")
	k.Sizes(&c.Llama, Llama{Context: 2048})
	k.Flag("attention_bias", &c.AttentionBias, false)
	optional(k, "final_logit_softcapping", &c.Softcap)
}

// Build implements [layer.Architecture].
func (c NanoChat) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "NanoChat", extras{attentionBias: true})
	table, head := c.tables(b)
	x := b.RMSNorm("embedding_norm", b.Embed(table), c.NormEps, layer.Weightless, layer.Float32)
	for i := range c.Layers {
		x = c.block(b.Block("model.layers", i), x)
	}
	x = b.RMSNorm("model.norm", x, c.NormEps, layer.Weightless)
	return layer.Output{Hidden: x, Head: head, Softcap: c.Softcap, Context: c.Context}
}

func (c NanoChat) block(b *layer.Builder, x layer.Value) layer.Value {
	// transformers turns q and k before their norm. Turning keeps a head's length, so the order
	// makes no difference, and in this one attention can do the turning.
	headNorm := func(name string, x layer.Value) layer.Value {
		return b.HeadRMSNorm(name, x, c.HeadDim, c.NormEps, layer.Weightless)
	}
	h := b.RMSNorm("input_layernorm", x, c.NormEps, layer.Weightless)
	x = b.Add(x, c.attention(b, h, variant{norm: headNorm, rotary: c.turnBack}))

	h = b.RMSNorm("post_attention_layernorm", x, c.NormEps, layer.Weightless)
	return b.Add(x, b.Linear("mlp.fc2", b.SquaredReLU(b.Linear("mlp.fc1", h, c.FeedForward)), c.Hidden))
}

// turnBack is Llama's rotation in the other direction. The norm of q and k would undo an amplitude.
func (c NanoChat) turnBack(b *layer.Builder, x layer.Value) layer.Value {
	frequencies := c.frequencies()
	for i := range frequencies {
		frequencies[i] *= -1
	}
	return b.Rotary(x, frequencies)
}
