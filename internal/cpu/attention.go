package cpu

import (
	"sort"

	"github.com/logitless/logitless/internal/kernel"
)

// attention is an AttentionInput with its operands in view.
type attention struct {
	rotation
	kvHeads, group int // group is the number of queries for each key
	q, k, v        matrix[float32]
}

func (b *Backend) attention(in *kernel.AttentionInput) *attention {
	return &attention{
		rotation{engine: &b.single, angles: floats(in.Angles), headDim: in.HeadDim},
		in.KVHeads, in.Heads / in.KVHeads, view(in.Q), view(in.K), view(in.V),
	}
}

// heads is a key-value head, and queries lo to hi of the group that uses it.
type heads struct{ kv, part, lo, hi int }

// queryHeads views those of a task, from a row on, in a matrix shaped like Q.
func (a *attention) queryHeads(m matrix[float32], row int32, h heads) matrix[float32] {
	return m.from(int(row), (h.kv*a.group+h.lo)*a.headDim)
}

// keyHead views head h, from a row on, in a matrix shaped like K.
func (a *attention) keyHead(m matrix[float32], row int32, h int) matrix[float32] {
	return m.from(int(row), h*a.headDim)
}

// turnSegments rotates every row of matrices shaped like Q and K.
func (a *attention) turnSegments(q, k matrix[float32], segments []kernel.Segment) {
	if a.angles == nil {
		return
	}
	last := segments[len(segments)-1]
	a.ranges(int(last.First+last.Len), a.kvHeads*(a.group+1)*a.headDim*elementCost, func(_ *worker[float32], lo, hi int) {
		at := sort.Search(len(segments), func(i int) bool { return int(segments[i].First) > lo }) - 1
		for i := lo; i < hi; i++ {
			if i == int(segments[at].First+segments[at].Len) {
				at++
			}
			position := i - int(segments[at].First-segments[at].PrefixLen)
			a.turn(q.row(i, a.kvHeads*a.group*a.headDim), position)
			a.turn(k.row(i, a.kvHeads*a.headDim), position)
		}
	})
}

// load is the cost of some sequences' attention, and that of the dearest.
type load struct{ total, largest int64 }

// add counts so many rows that follow past positions.
func (l *load) add(a *attention, past, rows int32) {
	c := cost(int(rows), int(2*past+rows)+4*elementCost, 2*a.kvHeads*a.group*a.headDim)
	l.total, l.largest = l.total+c, max(l.largest, c)
}

func (a *attention) loadOf(segments []kernel.Segment) (l load) {
	for _, s := range segments {
		l.add(a, s.PrefixLen, s.Len)
	}
	return l
}

// partsFor returns into how many parts to cut each group of queries, so that no task is more than a thread's share.
func (a *attention) partsFor(l load, threads int) int {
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
	return sequence{
		worker: w, headDim: a.headDim, heads: h.hi - h.lo, past: int(s.PrefixLen), rows: int(s.Len),
		q: a.queryHeads(a.q, s.First, h), k: a.joined(&w.keys, a.k, s, h.kv), v: a.joined(&w.values, a.v, s, h.kv),
	}
}

// joined returns head h of a segment's prefix and then of its own rows, as one matrix.
func (a *attention) joined(scratch *buffer[float32], m matrix[float32], s kernel.Segment, h int) matrix[float32] {
	if s.PrefixLen == 0 {
		return a.keyHead(m, s.First, h)
	}
	past, rows := int(s.PrefixLen), int(s.Len)
	all := scratch.take((past + rows) * a.headDim)
	a.place(all, a.headDim, a.keyHead(m, s.Prefix, h), past, a.headDim)
	a.place(all[past*a.headDim:], a.headDim, a.keyHead(m, s.First, h), rows, a.headDim)
	return rowMajor(all, a.headDim)
}

// Attention implements kernel.Layers. It leaves the queries and keys rotated, and zeros in Saved.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return guarded("Attention", func() {
		clear(floats(job.Saved))
		a, out, segments := b.attention(&job.AttentionInput), view(job.Out), job.Segments
		a.turnSegments(a.q, a.k, segments)
		work := a.loadOf(segments)
		threads := threadsFor(work.total)
		a.eachHeads(len(segments), a.partsFor(work, threads), threads, func(w *worker[float32], i int, h heads) {
			s := a.sequence(w, segments[i], h)
			s.attend(a.queryHeads(out, segments[i].First, h))
		})
	})
}
