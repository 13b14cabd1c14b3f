package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// State is something that ops keep for a sequence while it is generated. It is held in rows: a
// page for every kernel.PageSize positions, or else one row for the whole sequence. All the ops
// that keep the same kind share one State, and each has some of its columns.
type State struct {
	Fixed  bool // a sequence has one row, which every position changes
	Window int  // if not 0, a position reads only so many, its own included
	Type   kernel.DType
	Width  int // of a row
}

// Cache is where the spans of a batch have one State: see kernel.Span, or kernel.Sequences if it is Fixed.
type Cache struct {
	Rows      kernel.Matrix
	Spans     []kernel.Span
	PageTable []int32
}

// Add adds rows of the batch as a span, whose sequence has pages from the one numbered first on.
func (c *Cache) Add(span kernel.Span, first int, pages []int32) {
	span.Pages = int32(len(c.PageTable) - first)
	c.Spans = append(c.Spans, span)
	c.PageTable = append(c.PageTable, pages...)
}

// statePart is the columns that one op has in one of the program's States.
type statePart struct{ state, first, end int }

// keepPages declares that an op keeps so many elements of each position, for a window or, with 0, for good.
func (t *Tracer) keepPages(width, window int) statePart {
	return t.keep(State{Window: window, Type: t.operandType}, kernel.PageSize*width)
}

// keepFixed declares that an op keeps so many elements of a sequence, in float32.
func (t *Tracer) keepFixed(width int) statePart {
	return t.keep(State{Fixed: true, Type: kernel.Float32}, width)
}

func (t *Tracer) keep(kind State, width int) statePart {
	p := &t.Program
	i := slices.IndexFunc(p.States, func(s State) bool { return s.Fixed == kind.Fixed && s.Window == kind.Window })
	if i < 0 {
		i = len(p.States)
		p.States = append(p.States, kind)
	}
	first := p.States[i].Width
	p.States[i].Width += width
	return statePart{i, first, first + width}
}

// cacheOf returns an op's part of the batch's caches, and false for a batch of segments.
func (r *Runner) cacheOf(part statePart) (Cache, bool) {
	if len(r.batch.Caches) == 0 {
		return Cache{}, false
	}
	c := r.batch.Caches[part.state]
	c.Rows = c.Rows.Columns(part.first, part.end)
	return c, true
}

// sequencesOf returns the batch as an op with a Fixed state takes it.
func (r *Runner) sequencesOf(part statePart) kernel.Sequences {
	c, _ := r.cacheOf(part)
	return kernel.Sequences{Segments: r.batch.Segments, Spans: c.Spans, PageTable: c.PageTable, States: c.Rows}
}
