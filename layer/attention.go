package layer

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Frequencies returns those of plain rotary positions: theta^(−2i/headDim) for each
// pair i of a head. It returns none unless headDim is even and from 2 to 256.
func Frequencies(headDim int, theta float64) []float64 {
	if headDim < 2 || headDim > kernel.MaxHeadDim || headDim%2 != 0 {
		return nil
	}
	frequencies := make([]float64, headDim/2)
	for i := range frequencies {
		frequencies[i] = math.Pow(theta, -float64(i)/float64(len(frequencies)))
	}
	return frequencies
}

// Rotary encodes positions in queries or keys. A head has two elements for each
// frequency. At position t, element i of its first half and of its second turn by
// the angle t·frequencies[i], as in Hugging Face's Llama.
func (b *Builder) Rotary(x Value, frequencies []float64) Value {
	t, headDim := b.enter("Rotary", x), 2*len(frequencies)
	notFinite := func(f float64) bool { return !(math.Abs(f) <= math.MaxFloat32) }
	if !t.Require(headDim > 0 && headDim <= kernel.MaxHeadDim, "it has %d frequencies, want one for each pair of a head of even size, 2 to %d", len(frequencies), kernel.MaxHeadDim) ||
		!t.Require(x.Width()%headDim == 0, "%d frequencies make heads of %d elements, which do not divide its input of %v", len(frequencies), headDim, x) ||
		!t.Require(!slices.ContainsFunc(frequencies, notFinite), "its frequencies %v are not all finite", frequencies) {
		return Value{}
	}
	return valueOf(t.Rotary(x.get(), frequencies))
}

// Attention is causal attention with so many heads of queries, each of at most 256
// elements. Scores are divided by the square root of that size. k and v may have
// fewer heads than q, each of which then serves a group of neighbouring queries.
func (b *Builder) Attention(q, k, v Value, heads int) Value {
	t := b.enter("Attention", q, k, v)
	if !t.Require(heads > 0 && q.Width()%heads == 0, "%d heads do not divide q of %v", heads, q) {
		return Value{}
	}
	headDim := q.Width() / heads
	t.Require(headDim <= kernel.MaxHeadDim, "%d heads make q of %v into heads of %d elements, want at most %d", heads, q, headDim, kernel.MaxHeadDim)
	t.Require(k.Width() == v.Width(), "k has %v and v has %v, want equal widths", k, v)
	if !t.Require(k.Width()%headDim == 0 && q.Width()%k.Width() == 0, "k has %v, want heads of %d elements whose number divides the %d of q", k, headDim, heads) {
		return Value{}
	}
	return valueOf(t.Attention(q.get(), k.get(), v.get(), heads))
}
