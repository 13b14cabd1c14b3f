package models

import (
	"cmp"
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/layer"
)

// Bounds far above any model that trains in one process. They keep a damaged
// config from overflowing a size, or from asking for memory without end.
const (
	maxWidth      = 1 << 18
	maxCount      = 1 << 12
	maxTokens     = 1 << 24
	maxParameters = min(1<<34, math.MaxInt/8)
)

// Sizes returns c with its defaults filled in.
func (c Llama) Sizes() Llama {
	c.FeedForward = cmp.Or(c.FeedForward, (c.Hidden*8/3+31)/32*32)
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadDim = cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1))
	c.NormEps = cmp.Or(c.NormEps, 1e-6)
	c.RopeTheta = cmp.Or(c.RopeTheta, 10000)
	return c
}

// extras are the fields of Llama that only some families have.
type extras struct{ attentionBias, mlpBias, window bool }

// checked returns c with its defaults filled in. After a mistake it has no layers.
func (c Llama) checked(b *layer.Builder, family string, has extras) Llama {
	c = c.Sizes()
	sound := true
	require := func(ok bool, format string, args ...any) {
		if !ok {
			b.Errorf(format, args...)
			sound = false
		}
	}
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{"Vocab (vocab_size)", c.Vocab, maxTokens},
		{"Hidden (hidden_size)", c.Hidden, maxWidth},
		{"FeedForward (intermediate_size)", c.FeedForward, maxWidth},
		{"Layers (num_hidden_layers)", c.Layers, maxCount},
		{"Heads (num_attention_heads)", c.Heads, maxCount},
		{"Context (max_position_embeddings)", c.Context, maxTokens},
		{"KVHeads (num_key_value_heads)", c.KVHeads, maxCount},
		{"HeadDim (head_dim)", c.HeadDim, kernel.MaxHeadDim},
	} {
		require(size.value >= 1 && size.value <= size.most, "%s is %d, want 1 to %d", size.name, size.value, size.most)
	}
	require(c.Heads%max(c.KVHeads, 1) == 0, "%d key-value heads do not divide %d query heads", c.KVHeads, c.Heads)
	require(c.HeadDim%2 == 0, "rotary positions need an even HeadDim (head_dim), but it is %d", c.HeadDim)
	require(positive(c.NormEps), "NormEps (rms_norm_eps) is %v, want a positive, finite number", c.NormEps)
	require(positive(c.RopeTheta), "RopeTheta (rope_theta) is %v, want a positive, finite number", c.RopeTheta)

	perLayer := int64(c.Hidden) * int64(2*(c.Heads+c.KVHeads)*c.HeadDim+3*c.FeedForward)
	parameters := int64(c.Layers)*perLayer + 2*int64(c.Vocab)*int64(c.Hidden)
	require(parameters <= maxParameters && perLayer <= math.MaxInt32,
		"the sizes make about %d parameters, %d to a layer, beyond the limits of %d and %d",
		parameters, perLayer, maxParameters, math.MaxInt32)

	require(has.attentionBias || !c.AttentionBias, "%s has no such setting as AttentionBias: leave it false", family)
	require(has.mlpBias || !c.MLPBias, "%s has no such setting as MLPBias: leave it false", family)
	require(has.window || c.Window == 0, "%s has no such setting as Window: leave it 0", family)
	require(c.Window >= 0 && c.Window <= maxTokens, "Window (sliding_window) is %d, want 0 to %d", c.Window, maxTokens)
	c.RopeScaling.check(b)
	if !sound {
		c.Layers = 0
	}
	return c
}

// checkSize refuses a size that a config may not have, even if no layer uses it, since it is saved.
func checkSize(b *layer.Builder, name string, value, most int) {
	if value < 1 || value > most {
		b.Errorf("%s is %d, want 1 to %d", name, value, most)
	}
}

// checkOptional is checkSize for a number that may be left 0.
func checkOptional(b *layer.Builder, name string, x float64) {
	if x != 0 && !positive(x) {
		b.Errorf("%s is %v, want 0, or a positive, finite number", name, x)
	}
}

// turning returns how many elements of a head have rotary positions. A share of 0 means all.
func (c Llama) turning(b *layer.Builder, share float64) int {
	share = cmp.Or(share, 1)
	width := int(float64(c.HeadDim) * share)
	if !positive(share) || share > 1 || width < 2 || width%2 != 0 {
		b.Errorf("RotaryShare (partial_rotary_factor) is %v, want at most 1, and one that turns an even number of "+
			"a head's %d elements", share, c.HeadDim)
	}
	return width
}

func validTaps(taps int) bool { return taps >= 2 && taps <= kernel.MaxTaps }

func checkTaps(b *layer.Builder, taps int) {
	if !validTaps(taps) {
		b.Errorf("Taps is %d, want 2 to %d", taps, kernel.MaxTaps)
	}
}

// taps is [Keys.Size] for the length of a convolution.
func (k *Keys) taps(key string, field *int, fallback int) {
	k.Size(key, field, fallback)
	if k.Reading() && !validTaps(*field) {
		k.Errorf("%s is %d, want 2 to %d", key, *field, kernel.MaxTaps)
	}
}

// positive reports whether x is above 0 and finite as a float32.
func positive(x float64) bool { return x <= math.MaxFloat32 && float32(x) > 0 }
