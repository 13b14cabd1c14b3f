package models

import (
	"math"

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
}

func (s RopeScaling) apply(b *layer.Builder, frequencies []float64) []float64 {
	if s == (RopeScaling{}) {
		return frequencies
	}
	linear := s == RopeScaling{Factor: s.Factor}
	llama3 := s.OriginalContext > 0 && 0 < s.LowFreqFactor && s.LowFreqFactor < s.HighFreqFactor
	if valid := s.Factor > 0 && (linear || llama3); !valid || math.IsInf(s.Factor+s.HighFreqFactor, 0) {
		b.Errorf("RopeScaling is %+v, want a positive Factor, alone or with an OriginalContext and 0 < LowFreqFactor < HighFreqFactor", s)
	}
	for i, f := range frequencies {
		kept := 0.0
		if llama3 {
			turns := float64(s.OriginalContext) * f / (2 * math.Pi)
			kept = min(max((turns-s.LowFreqFactor)/(s.HighFreqFactor-s.LowFreqFactor), 0), 1)
		}
		frequencies[i] = kept*f + (1-kept)*f/s.Factor
	}
	return frequencies
}
