package kernel

import (
	"cmp"
	"math"
)

// MaxHeadDim is the largest head of an attention or a rotation.
const MaxHeadDim = 256

// Angles returns the table that rotations read: for each position t, the cosines
// of t·frequencies[i] and then their sines. It works in float64, since a float32
// angle of a few hundred radians is off by 1e-5 already.
func Angles(frequencies []float64, positions int) []float32 {
	half := len(frequencies)
	table := make([]float32, 2*half*positions)
	for t := range positions {
		for i, frequency := range frequencies {
			sin, cos := math.Sincos(float64(t) * frequency)
			table[2*half*t+i], table[2*half*t+half+i] = float32(cos), float32(sin)
		}
	}
	return table
}

// RotaryJob turns elements i and i + HeadDim/2 of every head in row r by angle i
// of Positions[r], as Hugging Face's Llama does. With Unturned, the head that turns is
// only the first HeadDim − Unturned elements, and the rest are copied.
type RotaryJob struct {
	Y, X      Matrix // in operand precision; Y may be X
	HeadDim   int
	Unturned  int    // leaves an even number that turn
	Angles    Buffer // in full precision, from Angles
	Positions []int32
	Back      bool // turn the other way, which is the backward pass
}

// AttentionInput is what both kinds of attention take. It is causal and
// grouped-query: query h uses key and value h/(Heads/KVHeads).
//
// A row's result depends on its query, and on the keys and values that it sees,
// alone. It has the same bits whether they come from its own segment, from a
// prefix or from the cache.
type AttentionInput struct {
	Heads, KVHeads, HeadDim int

	Window int     // the positions that a row sees, its own among them; 0 means all
	Scale  float64 // of the scores, and positive; 0 means 1/√HeadDim

	Q, K, V Matrix // in operand precision; they may be columns of one matrix, or not

	// Angles, if present, has Q and K rotated first, as by Rotary. The job may then
	// leave them changed, in a way that AttentionGrad expects.
	Angles Buffer
}

// FirstSeen returns the earliest position that a row at position t sees.
func (in *AttentionInput) FirstSeen(t int) int {
	if in.Window == 0 {
		return 0
	}
	return max(0, t+1-in.Window)
}

// ScoreScale returns Scale, or its default.
func (in *AttentionInput) ScoreScale() float64 {
	return cmp.Or(in.Scale, 1/math.Sqrt(float64(in.HeadDim)))
}

// Segment is rows First to First+Len, which are consecutive positions of one
// sequence, from PrefixLen on. Its earlier positions are rows Prefix to
// Prefix+PrefixLen: the whole of an earlier Segment that has no prefix itself.
type Segment struct{ First, Len, Prefix, PrefixLen int32 }

// AttentionJob is attention over Segments, which cover the rows in order, and of
// which none is empty.
type AttentionJob struct {
	AttentionInput
	Segments []Segment
	Out      Matrix // in operand precision
	Saved    Buffer // [rows·Heads] in full precision: whatever the back end keeps for AttentionGrad
}

// AttentionGradJob is the backward pass of an AttentionJob that has run. DQ and DK
// are the gradients of Q and K as they were before it. A prefix gets the sum, in
// a fixed order, over all segments that attend to it.
type AttentionGradJob struct {
	AttentionJob
	DQ, DK, DV, DOut Matrix // in operand precision
}

// PageSize is the number of positions in a page of the key-value cache.
const PageSize = 16

// Span is rows First to First+Len, which are consecutive positions of one sequence,
// from Position on. Position t of that sequence is in slot t%PageSize of page
// PageTable[Pages + t/PageSize]. Sequences may share pages that no row writes to.
// For a remote back end, a span of one row may also repeat the one before it, with the same
// inputs, to fill up a recording. Both then store the same bits in the same slot.
//
// The pages that lie wholly before the window of a span's first row are not looked up, so Pages may be negative.
type Span struct{ First, Len, Position, Pages int32 }

// CachedAttentionJob is attention for generation. It stores each row's key and
// value in the cache, and then attends. Spans cover the rows in order.
type CachedAttentionJob struct {
	AttentionInput
	Spans     []Span
	PageTable []int32
	Out       Matrix // in operand precision

	// Cache is in operand precision, with a row of PageSize·2·KVHeads·HeadDim for each page, laid
	// out as the back end likes. A slot that was never written holds anything, NaN included.
	Cache Matrix
}
