package layer

import (
	"cmp"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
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

// RotaryOption changes [Builder.Rotary].
type RotaryOption func(*program.Rotation)

// InHeadsOf says that a head has size elements, of which the frequencies turn only the first.
func InHeadsOf(size int) RotaryOption { return func(r *program.Rotation) { r.HeadDim = size } }

// Amplitude multiplies the elements that turn by factor, as YaRN and LongRoPE do.
func Amplitude(factor float64) RotaryOption {
	return func(r *program.Rotation) { r.Amplitude = factor }
}

// Rotary encodes positions in queries or keys. A head has two elements for each
// frequency. At position t, element i of its first half and of its second turn by
// the angle t·frequencies[i], as in Hugging Face's Llama.
func (b *Builder) Rotary(x Value, frequencies []float64, opts ...RotaryOption) Value {
	t := b.enter("Rotary", x)
	turned := 2 * len(frequencies)
	r := program.Rotation{Frequencies: slices.Clone(frequencies), HeadDim: turned, Amplitude: 1}
	for _, opt := range opts {
		opt(&r)
	}
	if !t.Require(turned > 0 && turned <= kernel.MaxHeadDim,
		"it has %d frequencies, want one for each pair of a head of even size, 2 to %d",
		len(frequencies), kernel.MaxHeadDim) ||
		!t.Require(r.HeadDim >= turned, "%d frequencies do not fit heads of %d elements", len(frequencies), r.HeadDim) {
		return Value{}
	}
	t.Require(x.Width()%r.HeadDim == 0,
		"%d frequencies make heads of %d elements, which do not divide its input of %v", len(frequencies), r.HeadDim, x)
	t.Require(!slices.ContainsFunc(frequencies, notFinite), "its frequencies %v are not all finite", frequencies)
	if !t.Require(isPositive(r.Amplitude), "its amplitude is %v, want a positive, finite number", r.Amplitude) {
		return Value{}
	}
	return valueOf(t.Rotary(x.get(), r))
}

func notFinite(x float64) bool  { return !(math.Abs(x) <= math.MaxFloat32) }
func isPositive(x float64) bool { return !notFinite(x) && float32(x) > 0 }

// AttentionOption changes [Builder.Attention].
type AttentionOption func(*program.Attention)

// Window lets a position see only the last size positions, its own among them. 0 means all.
func Window(size int) AttentionOption { return func(a *program.Attention) { a.Window = size } }

// ScoreScale multiplies the scores by factor, in place of dividing them by the root of a head's size.
func ScoreScale(factor float64) AttentionOption {
	return func(a *program.Attention) { a.Scale = factor }
}

// Attention is causal attention with so many heads of queries, each of at most 256
// elements. Scores are divided by the square root of that size. k and v may have
// fewer heads than q, each of which then serves a group of neighbouring queries.
func (b *Builder) Attention(q, k, v Value, heads int, opts ...AttentionOption) Value {
	t := b.enter("Attention", q, k, v)
	if !t.Require(heads > 0 && q.Width()%heads == 0, "%d heads do not divide q of %v", heads, q) {
		return Value{}
	}
	headDim := q.Width() / heads
	t.Require(headDim <= kernel.MaxHeadDim,
		"%d heads make q of %v into heads of %d elements, want at most %d", heads, q, headDim, kernel.MaxHeadDim)
	t.Require(k.Width() == v.Width(), "k has %v and v has %v, want equal widths", k, v)
	t.Require(k.Width()%headDim == 0 && q.Width()%k.Width() == 0,
		"k has %v, want heads of %d elements whose number divides the %d of q", k, headDim, heads)
	for _, x := range []Value{q, k} {
		rotated := cmp.Or(x.get().RotatedHeadDim, headDim)
		t.Require(rotated == headDim, "its heads have %d elements, but Rotary has turned heads of %d: "+
			"give Rotary %d frequencies, or layer.InHeadsOf(%[1]d)", headDim, rotated, headDim/2)
	}
	a := program.Attention{Heads: heads}
	for _, opt := range opts {
		opt(&a)
	}
	t.Require(a.Window >= 0 && a.Window <= program.MaxWidth,
		"its window is %d, want 0 to %d", a.Window, program.MaxWidth)
	if !t.Require(a.Scale == 0 || isPositive(a.Scale), "its scale is %v, want a positive, finite number", a.Scale) {
		return Value{}
	}
	return valueOf(t.Attention(q.get(), k.get(), v.get(), a))
}
