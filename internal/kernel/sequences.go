package kernel

import (
	"cmp"
	"slices"
)

// SpareRow is the row of every cache that belongs to no sequence. The spans that fill up a recording use it.
const SpareRow = 0

// Sequences says which rows of a job follow which, for a layer with a state of fixed size. It has
// either Segments, as an AttentionJob does, or Spans, which cover the rows in order.
//
// A span's state is row PageTable[span.Pages] of States, and the job brings it up to date unless that is
// the SpareRow. A span at Position 0 starts from zeros, whatever its row holds.
type Sequences struct {
	Segments []Segment

	Spans     []Span
	PageTable []int32
	States    Matrix // in full precision, with each row laid out as the back end likes
}

// Piece is Piece in sequences.cuh: a Segment or a Span, with all that a kernel needs to walk it.
type Piece struct {
	First, Len int32
	Position   int32 // of its first row

	// Before is the row of States for a span, and for a segment the row after the last of its prefix.
	Before int32

	// Next chains a segment at Position 0 to all that continue it, by their indices. 0 ends the chain.
	Next int32
}

// Len returns the number of segments or spans.
func (s *Sequences) Len() int { return len(s.Segments) + len(s.Spans) }

// Pieces fills pieces, of which there are Len, and returns them.
func (s *Sequences) Pieces(pieces []Piece) []Piece {
	for i, span := range s.Spans {
		pieces[i] = Piece{First: span.First, Len: span.Len, Position: span.Position, Before: s.PageTable[span.Pages]}
	}
	for i, seg := range s.Segments {
		pieces[i] = Piece{First: seg.First, Len: seg.Len, Position: seg.PrefixLen, Before: seg.Prefix + seg.PrefixLen}
	}
	for i, seg := range slices.Backward(s.Segments) {
		if seg.PrefixLen > 0 {
			prefix, _ := slices.BinarySearchFunc(s.Segments, seg.Prefix, func(other Segment, first int32) int {
				return cmp.Compare(other.First, first)
			})
			pieces[i].Next = pieces[prefix].Next
			pieces[prefix].Next = int32(i)
		}
	}
	return pieces
}

// Slice is Slice in sequences.cuh: the rows of a piece from Start to End.
type Slice struct{ Piece, Start, End int32 }

// Slices cuts pieces into slices of at most so many rows.
func Slices(pieces []Piece, rows int32) (all []Slice) {
	for i, p := range pieces {
		for start := int32(0); start < p.Len; start += rows {
			all = append(all, Slice{int32(i), start, min(start+rows, p.Len)})
		}
	}
	return all
}
