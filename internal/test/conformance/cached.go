package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// generation is a series of calls of CachedAttention on one cache.
type generation struct {
	name  string
	calls []call
	pages int32 // handed out so far
}

// call is one CachedAttentionJob, and the pages that are copied before it.
type call struct {
	rows   []int
	spans  []kernel.Span
	table  []int32
	copies [][2]int32 // to, from
}

// within leaves out of the table the pages that lie before a window. In their place a span finds
// the pages of another, or the start of the table.
func (c call) within(window int) call {
	if window == 0 {
		return c
	}
	trimmed := call{rows: c.rows}
	for _, s := range c.spans {
		first := max(0, s.Position+1-int32(window)) / kernel.PageSize
		pages := c.table[s.Pages+first : s.Pages+(s.Position+s.Len-1)/kernel.PageSize+1]
		s.Pages = int32(len(trimmed.table)) - first
		trimmed.spans = append(trimmed.spans, s)
		trimmed.table = append(trimmed.table, pages...)
	}
	return trimmed
}

// stream is a sequence in the cache, and the rows that it has yet to take.
type stream struct {
	pages    []int32
	position int
	rest     []int
	source   []int32 // the page that its last one must first be copied from, if any
}

// newPage hands out pages out of order, and leaves every fourth unused.
func (g *generation) newPage() int32 {
	g.pages++
	return (g.pages-1)/3*4 + 2 - (g.pages-1)%3
}

// fork returns a stream that shares the whole pages of s, and goes on with rows.
func (g *generation) fork(s *stream, rows []int) *stream {
	shared := s.position / kernel.PageSize
	child := &stream{pages: slices.Clone(s.pages[:shared]), position: s.position, rest: rows, source: s.pages[shared:]}
	if len(child.source) > 0 {
		child.pages = append(child.pages, g.newPage())
	}
	return child
}

// run adds calls until the streams end. In each, a stream takes up to size() rows.
func (g *generation) run(streams []*stream, size func() int) {
	for {
		var c call
		for _, s := range streams {
			if len(s.rest) > 0 {
				g.advance(&c, s, min(size(), len(s.rest)))
			}
		}
		if c.rows == nil {
			return
		}
		g.calls = append(g.calls, c)
	}
}

func (g *generation) advance(c *call, s *stream, n int) {
	if len(s.source) > 0 {
		c.copies = append(c.copies, [2]int32{s.pages[len(s.pages)-1], s.source[0]})
		s.source = nil
	}
	for len(s.pages)*kernel.PageSize < s.position+n {
		s.pages = append(s.pages, g.newPage())
	}
	c.spans = append(c.spans, kernel.Span{
		First: int32(len(c.rows)), Len: int32(n), Position: int32(s.position), Pages: int32(len(c.table)),
	})
	c.rows = append(c.rows, s.rest[:n]...)
	c.table = append(c.table, s.pages...)
	s.position += n
	s.rest = s.rest[n:]
}

// rows lists the rows of all calls.
func (g *generation) rows() (rows []int) {
	for _, c := range g.calls {
		rows = append(rows, c.rows...)
	}
	return rows
}

func streamsOf(sequences [][]int) (streams []*stream) {
	for _, rows := range sequences {
		streams = append(streams, &stream{rest: rows})
	}
	return streams
}

func everything() int { return math.MaxInt }

func (tr *trial) anyChunk() int { return pick(tr.rng, 1, 2, 1+tr.rng.IntN(20), 1+tr.rng.IntN(90)) }

// prefilled takes whole sequences in one call.
func (s *sequences) prefilled() *generation {
	g := &generation{name: "prefilled"}
	g.run(streamsOf(s.whole()), everything)
	return g
}

// chunked mixes single rows and longer spans in its calls.
func (s *sequences) chunked(tr *trial) *generation {
	g := &generation{name: "chunked"}
	g.run(streamsOf(s.whole()), tr.anyChunk)
	return g
}

// decoded stores each prompt once, and then takes a row of every completion at a time.
func (s *sequences) decoded() *generation {
	g := &generation{name: "decoded"}
	prompts := streamsOf(s.prompts)
	g.run(prompts, everything)
	var completions []*stream
	for i, p := range prompts {
		for _, rows := range s.completions[i] {
			completions = append(completions, g.fork(p, rows))
		}
	}
	g.run(completions, func() int { return 1 })
	return g
}

// generate starts from a cache of NaN, to spoil a row that reads an unwritten
// slot. It leaves the inside of a page to the back end, and notes only which it wrote to.
func (s *sequences) generate(r *rig, g *generation) tensors {
	cache := r.outMatrix("Cache", r.tr.operandType, int(g.pages/3+1)*4, kernel.PageSize*2*s.kCols)
	angles := r.in("Angles", r.tr.fullType, s.angles)
	results := tensors{}
	for _, c := range g.calls {
		for _, pages := range c.copies {
			r.must(r.Copy(cache.Row(int(pages[0])), cache.Row(int(pages[1]))))
		}
		out := r.outMatrix("Out", r.tr.operandType, len(c.rows), s.qCols)
		c = c.within(s.window)
		r.must(r.CachedAttention(kernel.CachedAttentionJob{
			AttentionInput: s.input(r, c.rows, angles), Spans: c.spans, PageTable: c.table, Out: out, Cache: cache,
		}))
		results["Out"] = append(results["Out"], r.readMatrix(out)...)
	}
	written := make([]float64, cache.Rows)
	for i, x := range r.readMatrix(cache) {
		if !math.IsNaN(x) {
			written[i/cache.Cols] = 1
		}
	}
	results["pages written"] = written
	return results
}

func (s *sequences) checkGeneration(tr *trial, g *generation) {
	c := tr.both(func(r *rig) tensors { return s.generate(r, g) })
	c.expectType("Out", s.qCols, tr.operandType)
	c.absolute("pages written", 1, 0)
}

func testCachedAttention(s suite) {
	decode := func(name string, shape attentionShape, families ...family) {
		s.run(fmt.Sprint(shape, "_", name), func(tr *trial) {
			all := tr.anySequences(shape, families...)
			all.checkGeneration(tr, all.decoded())
		})
	}
	for _, shape := range attentionShapes() {
		decode("shared_pages", shape, prompt(1, 3, 2), prompt(15, 3, 1), prompt(32, 2, 3), prompt(37, 1, 2))
		s.run(fmt.Sprint(shape, "_chunks"), func(tr *trial) {
			all := tr.anySequences(shape, prompt(50), prompt(4), prompt(19))
			all.checkGeneration(tr, all.chunked(tr))
		})
	}
	for i, t := range edgesTo(257) {
		decode(fmt.Sprint("T", t), attentionShape{2, 1, headDims[1+i%(len(headDims)-1)]}, prompt(t, 2, 1))
	}
	s.eachWindow(func(tr *trial, all *sequences) {
		all.checkGeneration(tr, pick(tr.rng, all.decoded(), all.decoded(), all.chunked(tr)))
	})
	s.run("late_peak", func(tr *trial) {
		all := tr.latePeak()
		all.checkGeneration(tr, all.decoded())
	})
	if !testing.Short() {
		many := slices.Repeat([]int{2}, 50)
		decode("long_completions", attentionShape{2, 1, 64}, prompt(70, 66, 20))
		decode("many_sequences", attentionShape{4, 2, 32}, prompt(3, many...), prompt(8, many...), prompt(21, many...))
	}
}
