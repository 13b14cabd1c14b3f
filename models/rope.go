package models

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
)

// RopeScaling slows the rotary angles, to stretch a model's context. The zero value changes nothing.
type RopeScaling struct {
	// Factor divides the frequencies. With no other field set it divides all of
	// them, which transformers calls "linear".
	Factor float64

	// These make it "llama3". A frequency that turns more than HighFreqFactor times
	// in OriginalContext positions stays as it is, one that turns fewer than
	// LowFreqFactor times is divided, and those in between are blended.
	OriginalContext               int
	LowFreqFactor, HighFreqFactor float64

	// YaRN, with all the fields above, makes it "yarn", which blends by a frequency's
	// place in the head, and multiplies q and k by Amplitude.
	YaRN      bool
	Amplitude float64 // 0 means 1 + ln(Factor)/10
}

func (s RopeScaling) check(b *layer.Builder) {
	linear := s == RopeScaling{Factor: s.Factor}
	blended := s.OriginalContext > 0 && 0 < s.LowFreqFactor && s.LowFreqFactor < s.HighFreqFactor
	valid := s.Factor > 0 && (linear || blended) && (s.YaRN || s.Amplitude == 0)
	if s != (RopeScaling{}) && (!valid || math.IsInf(s.Factor+s.HighFreqFactor, 0)) {
		b.Errorf("RopeScaling is %+v, want a positive Factor, alone or with an OriginalContext "+
			"and 0 < LowFreqFactor < HighFreqFactor", s)
	}
	checkOptional(b, "RopeScaling.Amplitude", s.Amplitude)
}

// Rotary gives q or k its rotary positions, as c sets them.
func (c Llama) Rotary(b *layer.Builder, x layer.Value) layer.Value {
	return b.Rotary(x, c.frequencies(), layer.Amplitude(c.RopeScaling.amplitude()))
}

func (s RopeScaling) amplitude() float64 {
	if !s.YaRN {
		return 1
	}
	return cmp.Or(s.Amplitude, 1+math.Log(max(s.Factor, 1))/10)
}

func (c Llama) frequencies() []float64 {
	c = c.Sizes()
	frequencies := layer.Frequencies(c.HeadDim, c.RopeTheta)
	if c.RopeScaling.Factor == 0 {
		return frequencies
	}
	for i, f := range frequencies {
		kept := min(max(c.unscaledShare(i, f), 0), 1)
		frequencies[i] = kept*f + (1-kept)*f/c.RopeScaling.Factor
	}
	return frequencies
}

// unscaledShare is how much of frequency i stays as it is, before it is cut to between 0 and 1.
func (c Llama) unscaledShare(i int, frequency float64) float64 {
	s := c.RopeScaling
	turnsAtOne := float64(s.OriginalContext) / (2 * math.Pi)
	if s.YaRN {
		placeOf := func(turns float64) float64 {
			return float64(c.HeadDim) / 2 * math.Log(turnsAtOne/turns) / math.Log(c.RopeTheta)
		}
		first := max(math.Floor(placeOf(s.HighFreqFactor)), 0)
		last := min(math.Ceil(placeOf(s.LowFreqFactor)), float64(c.HeadDim-1))
		return 1 - (float64(i)-first)/cmp.Or(last-first, 0.001)
	}
	if s.OriginalContext > 0 {
		return (turnsAtOne*frequency - s.LowFreqFactor) / (s.HighFreqFactor - s.LowFreqFactor)
	}
	return 0
}

// scalingKeys are those within rope_scaling or rope_parameters.
func (c *Llama) scalingKeys(k *Keys) {
	s := &c.RopeScaling
	kind := "default"
	switch {
	case k.Reading():
		*s = RopeScaling{}
		Value(k, "type", &kind)
		k.file().Only("partial_rotary_factor", "1")
	case s.YaRN:
		kind = "yarn"
	case s.OriginalContext > 0:
		kind = "llama3"
	case s.Factor != 0:
		kind = "linear"
	}
	k.choice("rope_type", &kind, "default", "linear", "llama3", "yarn")
	if kind != "default" {
		k.Number("factor", &s.Factor, 0)
	}
	switch kind {
	case "llama3":
		k.Size("original_max_position_embeddings", &s.OriginalContext, c.Context)
		k.Number("low_freq_factor", &s.LowFreqFactor, 0)
		k.Number("high_freq_factor", &s.HighFreqFactor, 0)
	case "yarn":
		s.YaRN = true
		k.Size("original_max_position_embeddings", &s.OriginalContext, c.Context)
		k.Number("beta_slow", &s.LowFreqFactor, 1)
		k.Number("beta_fast", &s.HighFreqFactor, 32)
		k.Number("attention_factor", &s.Amplitude, s.amplitude())
		k.file().Only("truncate", "true")
	default:
		delete(k.Rest, "original_max_position_embeddings")
	}
}

// rope ties theta, and the keys that scaling names, to rope_scaling of transformers 4, or
// else to rope_parameters of 5. When writing, it returns them as one object.
func (k *Keys) rope(theta *float64, fallback float64, scaling func(inner *Keys)) checkpoint.Object {
	if !k.Reading() {
		return k.writeRope(*theta, scaling)
	}
	key, other := "rope_scaling", "rope_parameters"
	if checkpoint.IsOff(k.Rest[key]) {
		key, other = other, key
	}
	delete(k.Rest, other)
	var object checkpoint.Object
	Value(k, key, &object)
	k.file().Only("partial_rotary_factor", "1")

	hasOuter := !checkpoint.IsOff(k.Rest["rope_theta"])
	outer := k.file().Positive("rope_theta", fallback)
	k.within(key, object, func(inner *Keys) {
		inner.Number("rope_theta", theta, outer)
		scaling(inner)
	})
	if hasOuter && *theta != outer && key == "rope_parameters" {
		k.Errorf("rope_theta is %v, but rope_parameters gives it as %v: make them equal, "+
			"since transformers 4 reads the first and 5 the second", outer, *theta)
	}
	return nil
}

func (k *Keys) writeRope(theta float64, scaling func(inner *Keys)) checkpoint.Object {
	inner := &Keys{Written: checkpoint.Object{}}
	scaling(inner)
	parameters := maps.Clone(inner.Written)
	checkpoint.Set(parameters, "rope_theta", theta)
	Value(k, "rope_theta", &theta)
	if string(parameters["rope_type"]) == `"default"` {
		Value(k, "rope_parameters", &parameters)
	} else {
		Value(k, "rope_scaling", &inner.Written)
	}
	return parameters
}

// within reads the object that a key held, all of whose keys declare must name.
func (k *Keys) within(key string, object checkpoint.Object, declare func(inner *Keys)) {
	inner := (*Keys)(checkpoint.ReadKeys(object))
	declare(inner)
	for _, left := range slices.Sorted(maps.Keys(inner.Rest)) {
		inner.Errorf("%s is not implemented", left)
	}
	if inner.Err != nil {
		k.Errorf("%s is not supported: its %w", key, inner.Err)
	}
}
