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

// queryHeads views the heads that use key-value head h, from a row on, in a matrix shaped like Q.
func (a *attention) queryHeads(m matrix[float32], row int32, h int) matrix[float32] {
	return m.from(int(row), h*a.group*a.headDim)
}

// keyHead is queryHeads for a matrix shaped like K.
func (a *attention) keyHead(m matrix[float32], row int32, h int) matrix[float32] {
	return m.from(int(row), h*a.headDim)
}

// turnRow rotates row i of matrices shaped like Q and K.
func (a *attention) turnRow(q, k matrix[float32], i, position int) {
	a.turn(q.row(i, a.kvHeads*a.group*a.headDim), position)
	a.turn(k.row(i, a.kvHeads*a.headDim), position)
}

// turnSegments is turnRow for every row.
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
			a.turnRow(q, k, i, i-int(segments[at].First-segments[at].PrefixLen))
		}
	})
}

// rowsCost returns the cost of so many rows that follow past positions.
func (a *attention) rowsCost(past, rows int32) int64 {
	return cost(int(rows), int(2*past+rows)+4*elementCost, 2*a.kvHeads*a.group*a.headDim)
}

// eachSequence calls do for each key-value head h of each segment i.
func (a *attention) eachSequence(segments []kernel.Segment, do func(s sequence, i, h int)) {
	var total int64
	for _, s := range segments {
		total += a.rowsCost(s.PrefixLen, s.Len)
	}
	a.each(len(segments)*a.kvHeads, threadsFor(total), func(w *worker[float32], task int) {
		i, h := task/a.kvHeads, task%a.kvHeads
		s := segments[i]
		do(sequence{
			worker: w, headDim: a.headDim, group: a.group, past: int(s.PrefixLen), rows: int(s.Len),
			q: a.queryHeads(a.q, s.First, h), k: a.joined(&w.keys, a.k, s, h), v: a.joined(&w.values, a.v, s, h),
		}, i, h)
	})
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
		a.eachSequence(segments, func(s sequence, i, h int) { s.attend(a.queryHeads(out, segments[i].First, h)) })
	})
}

// attentionGrad is an AttentionGradJob with its operands in view.
type attentionGrad struct {
	*attention
	dq, dk, dv, dOut matrix[float32]
}

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionGradJob) error {
	return guarded("AttentionGrad", func() {
		g := attentionGrad{b.attention(&job.AttentionInput), view(job.DQ), view(job.DK), view(job.DV), view(job.DOut)}
		for rest := job.Segments; len(rest) > 0; {
			rest = rest[g.someSegments(rest, 2*job.Q.Rows):]
		}
		g.back = true
		g.turnSegments(g.dq, g.dk, job.Segments)
	})
}

// someSegments does as many of the first segments as see mostRows rows of prefixes
// between them, and returns their number. Each leaves what it owes its prefix in
// scratch, from which it is added in order.
func (g *attentionGrad) someSegments(segments []kernel.Segment, mostRows int) int {
	scratch := g.borrow()
	defer g.giveBack(scratch)
	starts, rows, n := scratch.offsets.take(len(segments)), 0, 0
	for ; n < len(segments) && rows+int(segments[n].PrefixLen) <= mostRows; n++ {
		starts[n], rows = rows, rows+int(segments[n].PrefixLen)
	}
	segments = segments[:n]
	width := g.kvHeads * g.headDim
	owedKeys, owedValues := rowMajor(scratch.partial.take(rows*width), width), rowMajor(scratch.packed.take(rows*width), width)

	g.eachSequence(segments, func(s sequence, i, h int) {
		first := segments[i].First
		dq, dk, dv, dOut := g.queryHeads(g.dq, first, h), g.keyHead(g.dk, first, h), g.keyHead(g.dv, first, h), g.queryHeads(g.dOut, first, h)
		if s.past == 0 {
			s.attendGrad(dq, dk, dv, dOut)
			return
		}
		size := (s.past + s.rows) * s.headDim
		allKeys, allValues := rowMajor(s.dKeys.take(size), s.headDim), rowMajor(s.dValues.take(size), s.headDim)
		s.attendGrad(dq, allKeys, allValues, dOut)
		s.separate(g.keyHead(owedKeys, int32(starts[i]), h), dk, allKeys)
		s.separate(g.keyHead(owedValues, int32(starts[i]), h), dv, allValues)
	})
	if rows == 0 {
		return n
	}
	tasks := threadsFor(cost(rows, 2*width, elementCost))
	spread(tasks, tasks, func(task int) {
		for i, s := range segments {
			for t, end := share(int(s.PrefixLen), 1, tasks, task); t < end; t++ {
				dk, dv := g.dk.row(int(s.Prefix)+t, width), g.dv.row(int(s.Prefix)+t, width)
				g.Add(dk, dk, owedKeys.row(starts[i]+t, width))
				g.Add(dv, dv, owedValues.row(starts[i]+t, width))
			}
		}
	})
	return n
}

// separate is the inverse of joined.
func (s *sequence) separate(prefix, own, all matrix[float32]) {
	s.place(prefix.data, prefix.rowStride, all, s.past, s.headDim)
	s.place(own.data, own.rowStride, all.from(s.past, 0), s.rows, s.headDim)
}
