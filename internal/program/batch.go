package program

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// Batch is the rows of one run, of which there is at least one.
type Batch struct {
	Tokens    []int32 // unless the program has an Input
	Positions []int32
	Drawn     kernel.Buffer // if present, Tokens are not ids, but the elements of this that hold them: see kernel.Decoding

	// Rows attend within Segments, or else to the key-value cache, which has a row
	// of PageSize·Program.CacheWidth elements for each page.
	Segments  []kernel.Segment
	Cache     kernel.Matrix
	Spans     []kernel.Span
	PageTable []int32
}

// Reset removes all rows.
func (b *Batch) Reset() {
	b.Tokens, b.Positions, b.Segments, b.Spans, b.PageTable = b.Tokens[:0], b.Positions[:0], b.Segments[:0], b.Spans[:0], b.PageTable[:0]
	b.Drawn = kernel.Buffer{}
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

// AddSpan adds tokens from a position on, of a sequence whose cache is in pages.
func (b *Batch) AddSpan(tokens []int, position int, pages []int32) {
	b.Spans = append(b.Spans, kernel.Span{First: int32(len(b.Tokens)), Len: int32(len(tokens)), Position: int32(position), Pages: int32(len(b.PageTable))})
	b.PageTable = append(b.PageTable, pages...)
	for i, id := range tokens {
		b.Tokens, b.Positions = append(b.Tokens, int32(id)), append(b.Positions, int32(position+i))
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
			return fmt.Errorf("segment %d has %d rows after the %d before it, but the batch has room for %d", i, length, used, capacity)
		case prefix.PrefixLen > 0:
			return fmt.Errorf("segment %d continues segment %d, which continues another itself", i, continued)
		case int(prefix.Len)+length > context:
			return fmt.Errorf("segment %d makes a sequence of %d tokens, but the model's context is %d", i, int(prefix.Len)+length, context)
		}
		p.segments = append(p.segments, b.AddSegment(length, prefix))
	}
	return nil
}
