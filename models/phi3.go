package models

import (
	"cmp"
	"math"
	"slices"

	"github.com/logitless/logitless/layer"
)

var _ = Register(Family{
	Type: "phi3", Classes: []string{"Phi3ForCausalLM"},
	New: func(sizes Llama) Architecture { return &Phi3{Llama: sizes} },
})

// Phi3 is a [Llama] with one linear layer for q, k and v, and one for both halves of SwiGLU. It may
// have a Window, and has LongRoPE in place of a RopeScaling. Phi-4 and Phi-4-mini are such models too.
type Phi3 struct {
	Llama
	RotaryShare float64 // of each head that turns; 0 means all

	// Under LongRoPE, ShortFactors divide the frequencies. Beyond OriginalContext transformers takes
	// LongFactors, for the earlier positions too, so that a token's probability depends on how long
	// its text becomes. Here OriginalContext is therefore the most tokens in a sequence.
	// Give both lists or neither.
	ShortFactors, LongFactors []float64
	OriginalContext           int // 0 means 4096
}

const phiOriginalContext = 4096

// Keys implements [Architecture].
func (c *Phi3) Keys(k *Keys) {
	k.Default("bos_token_id", 1)
	k.Default("eos_token_id", 32000)
	k.Ignore("full_attn_mod", "interpolate_factor")
	delete(k.Rest, "auto_map") // it names files of Python that are not saved with the model
	k.Only("hidden_act", "silu", "swish")
	k.sizes(&c.Llama, Llama{Context: 4096, NormEps: 1e-5})
	optional(k, "sliding_window", &c.Window)
	k.Size("original_max_position_embeddings", &c.OriginalContext, phiOriginalContext)
	k.Number("partial_rotary_factor", &c.RotaryShare, 1)
	k.rope(&c.RopeTheta, Llama{}.Sizes().RopeTheta, c.longRopeKeys)
}

func (c *Phi3) longRopeKeys(k *Keys) {
	kind := "default"
	if c.ShortFactors != nil {
		kind = "longrope"
	}
	if k.Reading() {
		k.Number("partial_rotary_factor", &c.RotaryShare, c.RotaryShare)
		delete(k.Rest, "original_max_position_embeddings") // the outer one wins
	}
	// For LongRoPE, transformers 4 wants the type under its older key alone.
	if k.Reading() || kind == "longrope" {
		Value(k, "type", &kind)
	}
	if k.Reading() || kind == "default" {
		k.choice("rope_type", &kind, "default", "longrope", "su", "yarn")
	}
	if kind != "default" {
		Value(k, "short_factor", &c.ShortFactors)
		Value(k, "long_factor", &c.LongFactors)
		if len(c.ShortFactors) == 0 {
			k.Errorf("short_factor is missing")
		}
	}
}

// Build implements [layer.Architecture].
func (c Phi3) Build(b *layer.Builder) layer.Output {
	c.Llama = c.checked(b, "Phi3", extras{window: true})
	c.OriginalContext = cmp.Or(c.OriginalContext, phiOriginalContext)
	checkSize(b, "OriginalContext (original_max_position_embeddings)", c.OriginalContext, maxTokens)
	if c.RopeScaling != (RopeScaling{}) {
		b.Errorf("Phi3 has no such setting as RopeScaling: see ShortFactors")
	}
	out := c.decoder(b, func(b *layer.Builder, _ int, x layer.Value) layer.Value {
		queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
		h := b.RMSNorm("input_layernorm", x, c.NormEps)
		qkv := b.Split(b.Linear("self_attn.qkv_proj", h, queries+2*keys), queries, keys, keys)
		h = b.Attention(c.rotary(b, qkv[0]), c.rotary(b, qkv[1]), qkv[2], c.Heads, layer.Window(c.window()))
		x = b.Add(x, b.Linear("self_attn.o_proj", h, c.Hidden))

		h = b.RMSNorm("post_attention_layernorm", x, c.NormEps)
		halves := b.Split(b.Linear("mlp.gate_up_proj", h, 2*c.FeedForward), c.FeedForward, c.FeedForward)
		return b.Add(x, b.Linear("mlp.down_proj", b.SwiGLU(halves[0], halves[1]), c.Hidden))
	})
	if c.ShortFactors != nil {
		out.Context = min(c.Context, c.OriginalContext)
	}
	return out
}

func (c Phi3) rotary(b *layer.Builder, x layer.Value) layer.Value {
	frequencies := layer.Frequencies(c.turning(b, c.RotaryShare), c.RopeTheta)
	amplitude := 1.0
	if c.ShortFactors != nil || c.LongFactors != nil {
		if !areFactors(b, "ShortFactors (short_factor)", c.ShortFactors, len(frequencies)) ||
			!areFactors(b, "LongFactors (long_factor)", c.LongFactors, len(frequencies)) {
			return x
		}
		for i, factor := range c.ShortFactors {
			frequencies[i] /= factor
		}
		stretch := max(float64(c.Context)/float64(c.OriginalContext), 1)
		amplitude = math.Sqrt(1 + math.Log(stretch)/math.Log(float64(c.OriginalContext)))
	}
	return b.Rotary(x, frequencies, layer.InHeadsOf(c.HeadDim), layer.Amplitude(amplitude))
}

func areFactors(b *layer.Builder, name string, factors []float64, frequencies int) bool {
	switch {
	case len(factors) != frequencies:
		b.Errorf("there are %d %s for %d frequencies", len(factors), name, frequencies)
	case slices.ContainsFunc(factors, func(x float64) bool { return !positive(x) }):
		b.Errorf("%s are %v, want positive, finite numbers", name, factors)
	default:
		return true
	}
	return false
}
