package cpu

import (
	"cmp"
	"math"
	"sort"

	"github.com/logitless/logitless/internal/kernel"
)

// attention is an AttentionInput with its operands in view.
type attention struct {
	rotation
	kvHeads, group int // group is the number of queries for each key
	q, k, v        operand[float32]
	scoring
}

// scoring is which keys a query scores, and the factor of those scores.
type scoring struct {
	window int32 // the largest number stands for none
	scale  float32
}

// firstSeen returns the earliest position that a query at position t sees.
func (s scoring) firstSeen(t int) int { return max(0, t+1-int(s.window)) }

// kBlock returns how many weighted values are summed at a time. Under a window, whose
// start differs from query to query, they are summed in one go.
func (s scoring) kBlock() int {
	if s.window < math.MaxInt32 {
		return math.MaxInt32 / 2
	}
	return kBlockSteps
}

// scaleLanes returns the factor in every lane.
func (s scoring) scaleLanes(w *worker[float32]) []float32 {
	lanes := w.uniform[:w.Lanes]
	fill(lanes, s.scale)
	return lanes
}

// trimmed returns a segment without the start of its prefix, as far as none of its rows sees that.
func (s scoring) trimmed(segment kernel.Segment) kernel.Segment {
	unseen := int32(s.firstSeen(int(segment.PrefixLen)))
	segment.Prefix += unseen
	segment.PrefixLen -= unseen
	return segment
}

func (b *Backend) attention(in *kernel.AttentionInput) *attention {
	return &attention{
		rotation{engine: &b.single, angles: floats(in.Angles), headDim: in.HeadDim},
		in.KVHeads, in.Heads / in.KVHeads, operandOf(in.Q), operandOf(in.K), operandOf(in.V),
		scoring{int32(cmp.Or(min(in.Window, math.MaxInt32), math.MaxInt32)), float32(in.ScoreScale())},
	}
}

// heads is a key-value head, and queries lo to hi of the group that uses it.
type heads struct{ kv, part, lo, hi int }

// queryHeads views those of a task, from a row on, in a matrix shaped like Q.
func (a *attention) queryHeads(m operand[float32], row int32, h heads) operand[float32] {
	return m.from(int(row), (h.kv*a.group+h.lo)*a.headDim)
}

// keyHead views head h, from a row on, in a matrix shaped like K.
func (a *attention) keyHead(m operand[float32], row int32, h int) operand[float32] {
	return m.from(int(row), h*a.headDim)
}

// eachRow calls do for every row of the segments, which has so many elements to go through.
func (a *attention) eachRow(segments []kernel.Segment, elements int, do func(w *worker[float32], i, position int)) {
	last := segments[len(segments)-1]
	a.ranges(int(last.First+last.Len), elements*elementCost, func(w *worker[float32], lo, hi int) {
		at := sort.Search(len(segments), func(i int) bool { return int(segments[i].First) > lo }) - 1
		for i := lo; i < hi; i++ {
			if i == int(segments[at].First+segments[at].Len) {
				at++
			}
			do(w, i, i-int(segments[at].First-segments[at].PrefixLen))
		}
	})
}

// effort is the cost of some sequences' attention, and that of the dearest.
type effort struct{ total, largest int64 }

// add counts so many rows that follow past positions.
func (l *effort) add(a *attention, past, rows int32) {
	c := cost(int(rows), 2*int(min(past+rows/2, a.window))+4*elementCost, 2*a.kvHeads*a.group*a.headDim)
	l.total += c
	l.largest = max(l.largest, c)
}

func (a *attention) effortOf(segments []kernel.Segment) (l effort) {
	for _, s := range segments {
		l.add(a, s.PrefixLen, s.Len)
	}
	return l
}

// partsFor returns into how many parts to cut each group of queries, so that no task is more than a thread's share.
func (a *attention) partsFor(l effort, threads int) int {
	whole := l.total * int64(a.kvHeads)
	return int(min(int64(a.group), (l.largest*int64(threads)+whole-1)/whole))
}

// eachHeads calls do for each part of each group of each of n sequences.
func (a *attention) eachHeads(n, parts, threads int, do func(w *worker[float32], i int, h heads)) {
	a.each(n*a.kvHeads*parts, threads, func(w *worker[float32], task int) {
		h := heads{kv: task / parts % a.kvHeads, part: task % parts}
		h.lo, h.hi = share(a.group, 1, parts, h.part)
		do(w, task/parts/a.kvHeads, h)
	})
}

func (a *attention) sequence(w *worker[float32], s kernel.Segment, h heads) sequence {
	s = a.trimmed(s)
	return sequence{
		worker: w, scoring: a.scoring, headDim: a.headDim, heads: h.hi - h.lo, past: int(s.PrefixLen), rows: int(s.Len),
		q: w.read(&w.staged[0], a.queryHeads(a.q, s.First, h), int(s.Len), (h.hi-h.lo)*a.headDim),
		k: a.joined(&w.keys, a.k, s, h.kv), v: a.joined(&w.values, a.v, s, h.kv),
	}
}

// joined returns head h of a segment's prefix and then of its own rows, as one matrix.
func (a *attention) joined(scratch *buffer[float32], m operand[float32], s kernel.Segment, h int) matrix[float32] {
	past, rows := int(s.PrefixLen), int(s.Len)
	if past == 0 {
		return a.read(scratch, a.keyHead(m, s.First, h), rows, a.headDim)
	}
	all := rowMajor(scratch.take((past+rows)*a.headDim), a.headDim)
	a.load(all, a.keyHead(m, s.Prefix, h), past, a.headDim)
	a.load(all.from(past, 0), a.keyHead(m, s.First, h), rows, a.headDim)
	return all
}

// Attention implements kernel.Layers. It leaves the queries and keys rotated, and zeros in Saved.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return guarded("Attention", func() {
		clear(floats(job.Saved))
		a := b.attention(&job.AttentionInput)
		out := operandOf(job.Out)
		segments := job.Segments
		if a.angles != nil {
			queries, keys := job.Q.Cols, job.K.Cols
			a.eachRow(segments, queries+keys, func(w *worker[float32], i, position int) {
				a.turnRow(w, &a.q, i, queries, position)
				a.turnRow(w, &a.k, i, keys, position)
			})
		}
		work := a.effortOf(segments)
		threads := threadsFor(work.total)
		a.eachHeads(len(segments), a.partsFor(work, threads), threads, func(w *worker[float32], i int, h heads) {
			s := a.sequence(w, segments[i], h)
			s.attend(a.queryHeads(out, segments[i].First, h))
		})
	})
}
