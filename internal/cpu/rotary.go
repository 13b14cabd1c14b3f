package cpu

import (
	"math"
	"sync/atomic"

	"github.com/logitless/logitless/internal/kernel"
)

// rotary is a table of angles: for each position, HeadDim/2 cosines and then as many sines.
type rotary struct {
	theta   float64
	headDim int
	table   []float32
}

// rotaries holds the latest table for each HeadDim/2.
var rotaries [kernel.MaxHeadDim/2 + 1]atomic.Pointer[rotary]

func rotaryFor(shape kernel.AttentionShape, positions int) *rotary {
	half := shape.HeadDim / 2
	r := rotaries[half].Load()
	if r != nil && r.theta == shape.Theta {
		if len(r.table) >= positions*shape.HeadDim {
			return r
		}
		positions *= 2 // generation asks for one more each time
	}
	r = &rotary{shape.Theta, shape.HeadDim, make([]float32, positions*shape.HeadDim)}
	for i := range half {
		frequency := math.Pow(shape.Theta, -float64(i)/float64(half))
		for t := range positions {
			sin, cos := math.Sincos(float64(t) * frequency)
			r.table[t*shape.HeadDim+i], r.table[t*shape.HeadDim+half+i] = float32(cos), float32(sin)
		}
	}
	rotaries[half].Store(r)
	return r
}

// turn rotates consecutive heads to a position, or back from it.
func (r *rotary) turn(e *engine[float32], heads []float32, position int, back bool) {
	half := r.headDim / 2
	cos, sin := row(r.table, 2*position, half), row(r.table, 2*position+1, half)
	a, b := heads, heads[half:]
	if back {
		a, b = b, a
	}
	e.Rotate(cos, sin, a, b, r.headDim, len(heads)/r.headDim)
}
