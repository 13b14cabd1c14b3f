package conformance

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// attentionShape is the heads of an attention.
type attentionShape struct{ heads, kvHeads, headDim int }

func (s attentionShape) String() string {
	return fmt.Sprintf("D%d_Q%d_KV%d", s.headDim, s.heads, s.kvHeads)
}

// family gives the length of a prompt, and of each completion that follows it.
type family struct {
	prompt      int
	completions []int
}

func prompt(length int, completions ...int) family { return family{length, completions} }

// sequences is the queries, keys and values of some families. Every prompt and
// completion has its rows here once, and a job lists those that it takes.
type sequences struct {
	attentionShape
	qCols, kCols    int
	window          int
	scale           float64
	q, k, v, angles []float64
	prompts         [][]int
	completions     [][][]int // by prompt
	fused           bool      // Q, K and V are columns of one matrix
}

func (tr *trial) newSequences(shape attentionShape, rotated bool, families ...family) *sequences {
	s := &sequences{attentionShape: shape, qCols: shape.heads * shape.headDim, kCols: shape.kvHeads * shape.headDim}
	n, longest := 0, 0
	take := func(length int) []int {
		n += length
		return counting(n-length, length)
	}
	for _, f := range families {
		s.prompts = append(s.prompts, take(f.prompt))
		longest = max(longest, f.prompt)
		var completions [][]int
		for _, length := range f.completions {
			completions = append(completions, take(length))
			longest = max(longest, f.prompt+length)
		}
		s.completions = append(s.completions, completions)
	}
	s.q, s.k, s.v = tr.normal(n*s.qCols, 1), tr.normal(n*s.kCols, 1), tr.normal(n*s.kCols, 1)
	if rotated {
		s.angles = anglesFor(shape.headDim, longest)
	}
	return s
}

// whole returns each prompt joined to each of its completions, or alone if it has none.
func (s *sequences) whole() (all [][]int) {
	for i, p := range s.prompts {
		if s.completions[i] == nil {
			all = append(all, p)
		}
		for _, c := range s.completions[i] {
			all = append(all, slices.Concat(p, c))
		}
	}
	return all
}

// place returns writable matrices shaped like Q, K and V.
func (s *sequences) place(r *rig, prefix string, q, k, v []float64) (mq, mk, mv kernel.Matrix) {
	t := r.tr.operandType
	if !s.fused {
		return r.inOutMatrix(prefix+"Q", t, q, s.qCols), r.inOutMatrix(prefix+"K", t, k, s.kCols),
			r.inOutMatrix(prefix+"V", t, v, s.kCols)
	}
	var values []float64
	for i := range len(q) / s.qCols {
		values = append(values, slices.Concat(row(q, i, s.qCols), row(k, i, s.kCols), row(v, i, s.kCols))...)
	}
	all := r.inOutMatrix(prefix+"QKV", t, values, s.qCols+2*s.kCols)
	return all.Columns(0, s.qCols), all.Columns(s.qCols, s.qCols+s.kCols), all.Columns(s.qCols+s.kCols, all.Cols)
}

func (s *sequences) input(r *rig, rows []int, angles kernel.Buffer) kernel.AttentionInput {
	in := kernel.AttentionInput{Heads: s.heads, KVHeads: s.kvHeads, HeadDim: s.headDim, Angles: angles}
	in.Window = s.window
	in.Scale = s.scale
	q, k, v := rowsOf(s.q, s.qCols, rows), rowsOf(s.k, s.kCols, rows), rowsOf(s.v, s.kCols, rows)
	in.Q, in.K, in.V = s.place(r, "", q, k, v)
	return in
}

// packing is the rows of an AttentionJob.
type packing struct {
	rows     []int
	segments []kernel.Segment
}

// add appends a segment that follows prefix, which may be the zero Segment.
func (p *packing) add(rows []int, prefix kernel.Segment) kernel.Segment {
	s := kernel.Segment{First: int32(len(p.rows)), Len: int32(len(rows)), Prefix: prefix.First, PrefixLen: prefix.Len}
	p.rows = append(p.rows, rows...)
	p.segments = append(p.segments, s)
	return s
}

// packed has every row once, and in order.
func (s *sequences) packed() (p packing) {
	for i, rows := range s.prompts {
		prefix := p.add(rows, kernel.Segment{})
		for _, c := range s.completions[i] {
			p.add(c, prefix)
		}
	}
	return p
}

// interleaved has all the prompts first, and then takes their completions in turn.
func (s *sequences) interleaved() (p packing) {
	most := 0
	for i, rows := range s.prompts {
		p.add(rows, kernel.Segment{})
		most = max(most, len(s.completions[i]))
	}
	for turn := range most {
		for i, completions := range slices.Backward(s.completions) {
			if turn < len(completions) {
				p.add(completions[turn], p.segments[i])
			}
		}
	}
	return p
}

// cut packs whole sequences. Each has a prefix of its own, of the length that at gives, unless that is 0.
func cut(whole [][]int, at func(length int) int) (p packing) {
	for _, rows := range whole {
		var prefix kernel.Segment
		if n := at(len(rows)); n > 0 {
			prefix = p.add(rows[:n], prefix)
		}
		p.add(rows[prefix.Len:], prefix)
	}
	return p
}
