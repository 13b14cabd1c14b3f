package program

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// Batch is the rows of one run, of which there is at least one.
type Batch struct {
	Tokens    []int32 // unless the program has an Input
	Positions []int32

	// If Drawn is present, Tokens are not ids, but the elements of it that hold them: see kernel.Decoding.
	Drawn kernel.Buffer

	// Rows are in Segments, or else in spans of sequences whose earlier positions are in Caches.
	Segments []kernel.Segment
	Caches   []Cache // one for each of the program's States
}

// Reset removes all rows.
func (b *Batch) Reset() {
	*b = Batch{Tokens: b.Tokens[:0], Positions: b.Positions[:0], Segments: b.Segments[:0], Caches: b.Caches}
	for k, c := range b.Caches {
		b.Caches[k] = Cache{Spans: c.Spans[:0], PageTable: c.PageTable[:0]}
	}
}

// AddSegment adds rows, without their tokens, that continue prefix, which may be empty.
func (b *Batch) AddSegment(length int, prefix kernel.Segment) kernel.Segment {
	s := kernel.Segment{First: int32(len(b.Positions)), Len: int32(length), Prefix: prefix.First, PrefixLen: prefix.Len}
	b.Segments = append(b.Segments, s)
	for t := range s.Len {
		b.Positions = append(b.Positions, s.PrefixLen+t)
	}
	return s
}

// AddTokens adds rows from a position on, without their spans.
func (b *Batch) AddTokens(tokens []int, position int) {
	for i, id := range tokens {
		b.Tokens = append(b.Tokens, int32(id))
		b.Positions = append(b.Positions, int32(position+i))
	}
}

// Packer reads the table of segments that nn.Model.HiddenPacked describes.
type Packer struct {
	segments []kernel.Segment // by row of the table, the unused ones too
}

// Pack sets the rows of b, without their tokens, from pairs of a length and a prefix.
func (p *Packer) Pack(b *Batch, table []int, capacity, context int) error {
	b.Reset()
	p.segments = p.segments[:0]
	for i := range len(table) / 2 {
		length, continued := table[2*i], table[2*i+1]
		if length == 0 {
			p.segments = append(p.segments, kernel.Segment{})
			continue
		}
		var prefix kernel.Segment
		if continued >= 0 && continued < i {
			prefix = p.segments[continued]
		} else if continued != -1 {
			return fmt.Errorf("segment %d continues segment %d, want an earlier one or -1", i, continued)
		}
		switch used := len(b.Positions); {
		case length < 0:
			return fmt.Errorf("segment %d has the length %d", i, length)
		case length > capacity-used:
			return fmt.Errorf("segment %d has %d rows after the %d before it, but the batch has room for %d",
				i, length, used, capacity)
		case prefix.PrefixLen > 0:
			return fmt.Errorf("segment %d continues segment %d, which continues another itself", i, continued)
		case int(prefix.Len)+length > context:
			return fmt.Errorf("segment %d makes a sequence of %d tokens, but the model's context is %d",
				i, int(prefix.Len)+length, context)
		}
		p.segments = append(p.segments, b.AddSegment(length, prefix))
	}
	return nil
}
