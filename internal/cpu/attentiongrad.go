package cpu

import "github.com/logitless/logitless/internal/kernel"

const (
	// Cutting a group of queries changes the order of a sum, so the backward pass
	// plans for a fixed number of threads, and cuts only where a task is long.
	plannedThreads = 16
	longTask       = 64 * threadCost

	// positionsEach is how many consecutive positions a task of collect takes at a time.
	positionsEach = 4
)

// attentionGrad is an AttentionGradJob with its operands in view. Where several
// tasks add to the gradient of a key and a value, each leaves its term in scratch.
type attentionGrad struct {
	*attention
	dq, dOut     operand[float32]
	dk, dv       matrix[float32] // in float32 until all their terms are in
	parts, width int             // width is that of K

	segments             []kernel.Segment // those at hand
	starts               []int            // the first row of each one's terms
	keyTerms, valueTerms matrix[float32]
}

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionGradJob) error {
	return guarded("AttentionGrad", func() {
		g := &attentionGrad{
			attention: b.attention(&job.AttentionInput), parts: 1, width: job.K.Cols,
			dq: operandOf(job.DQ), dOut: operandOf(job.DOut),
		}
		if work := g.effortOf(job.Segments); work.largest > longTask*int64(g.kvHeads) {
			g.parts = g.partsFor(work, plannedThreads)
		}
		scratch := g.borrow()
		defer g.giveBack(scratch)
		dk, dv := operandOf(job.DK), operandOf(job.DV)
		g.dk = room(&scratch.keyGrads, dk, job.K.Rows, g.width)
		g.dv = room(&scratch.valueGrads, dv, job.K.Rows, g.width)
		for rest := job.Segments; len(rest) > 0; rest = rest[len(g.segments):] {
			rows := g.take(scratch, rest, 3*job.K.Rows*g.parts)
			g.eachHeads(len(g.segments), g.parts, threadsFor(2*g.effortOf(g.segments).total), g.run)
			g.collect(rows)
		}
		g.eachRow(job.Segments, 2*g.width, func(w *worker[float32], i, position int) {
			g.turnBack(g.dk.row(i, g.width), position)
			w.writeRow(&dk, i, g.dk.row(i, g.width))
			w.writeRow(&dv, i, g.dv.row(i, g.width))
		})
	})
}

// termRows returns the rows of one part's terms, or 0 if a segment can write straight to the result.
func (g *attentionGrad) termRows(s kernel.Segment) int {
	s = g.trimmed(s)
	if s.PrefixLen == 0 && g.parts == 1 {
		return 0
	}
	return int(s.PrefixLen + s.Len)
}

// take makes room for the terms of as many of the first segments as fit in mostRows, and returns their rows.
func (g *attentionGrad) take(scratch *arena[float32], segments []kernel.Segment, mostRows int) (rows int) {
	g.starts = scratch.offsets.take(len(segments))[:0]
	for _, s := range segments {
		next := rows + g.parts*g.termRows(s)
		if next > mostRows {
			break
		}
		g.starts = append(g.starts, rows)
		rows = next
	}
	g.segments = segments[:len(g.starts)]
	terms := scratch.partial.take(2 * rows * g.width)
	g.keyTerms, g.valueTerms = rowMajor(terms, g.width), rowMajor(terms[rows*g.width:], g.width)
	return rows
}

func (g *attentionGrad) run(w *worker[float32], i int, h heads) {
	segment := g.segments[i]
	dk, dv, first := g.dk, g.dv, segment.First
	if rows := g.termRows(segment); rows > 0 {
		dk, dv, first = g.keyTerms, g.valueTerms, int32(g.starts[i]+h.part*rows)
	}
	s := g.sequence(w, segment, h)
	out := g.queryHeads(g.dq, segment.First, h)
	cols := s.heads * s.headDim
	dq := room(&w.staged[1], out, s.rows, cols)
	dOut := w.read(&w.staged[2], g.queryHeads(g.dOut, segment.First, h), s.rows, cols)
	s.attendGrad(dq, dk.from(int(first), h.kv*g.headDim), dv.from(int(first), h.kv*g.headDim), dOut)
	for t := range s.rows {
		g.turnBack(dq.row(t, cols), int(segment.PrefixLen)+t)
	}
	w.write(out, dq, s.rows, cols)
}

// collect adds up the terms in order. Those of one row have one position, and so one task.
func (g *attentionGrad) collect(rows int) {
	tasks := threadsFor(cost(rows, 4*g.width, elementCost))
	spread(tasks, tasks, func(task int) {
		for i, s := range g.segments {
			unseen := g.firstSeen(int(s.PrefixLen))
			s = g.trimmed(s)
			for t := range g.termRows(s) {
				if (unseen+t)/positionsEach%tasks == task {
					g.collectRow(g.dk, g.keyTerms.from(g.starts[i], 0), s, t)
					g.collectRow(g.dv, g.valueTerms.from(g.starts[i], 0), s, t)
				}
			}
		}
	})
}

// collectRow adds a segment's terms for row t of its sequence to its prefix, or sets its own row to their sum.
func (g *attentionGrad) collectRow(dst, terms matrix[float32], s kernel.Segment, t int) {
	var sum []float32
	if t < int(s.PrefixLen) {
		sum = dst.row(int(s.Prefix)+t, g.width)
	} else {
		sum = dst.row(int(s.First-s.PrefixLen)+t, g.width)
		clear(sum)
	}
	for part := range g.parts {
		g.Add(sum, sum, terms.row(part*g.termRows(s)+t, g.width))
	}
}
