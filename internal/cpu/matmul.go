package cpu

import "github.com/logitless/logitless/internal/kernel"

// laneRows is the most rows that are packed in place of the weights.
const laneRows = 128

// linear is a MatMulJob with its operands in view. Every path adds up an element
// in the same order: the first kBlockSteps products, the addend, each further
// k-block of products, and the bias.
type linear struct {
	*engine[float32]
	m, n, k         int
	a, b, c, addend matrix[float32]
	bias            []float32
	threads         int
}

// MatMul implements kernel.Layers.
func (b *Backend) MatMul(job kernel.MatMulJob) error {
	if job.Fused() {
		return job.InSteps(b)
	}
	return guarded("MatMul", func() {
		if job.A.Type == kernel.BFloat16 {
			bf16MatMul(&b.single, &job)
			return
		}
		l := newLinear(&b.single, &job)
		switch {
		case job.TransB && !job.TransA && l.thin(l.m, l.k):
			l.byColumns((*worker[float32]).multiplyThin, l.Lanes)
		case job.TransB && l.m <= laneRows && l.m < l.n:
			l.byLanes()
		case l.m <= slabRows:
			l.byColumns((*worker[float32]).multiply, l.panel)
		default:
			l.bySlabs()
		}
	})
}

func newLinear(e *engine[float32], job *kernel.MatMulJob) *linear {
	l := &linear{
		engine: e, a: view(job.A), b: view(job.B), c: view(job.C), addend: view(job.Addend), bias: floats(job.Bias),
	}
	l.m, l.n, l.k = job.Size()
	l.threads = threadsFor(cost(max(l.m, l.Lanes), l.n, l.k))
	if job.TransA {
		l.a = l.a.transposed()
	}
	if job.TransB {
		l.b = l.b.transposed()
	}
	return l
}

// partsFor returns into how many tasks to cut so many columns, in whole units, for each of some blocks of rows.
func partsFor(threads, cols, unit, blocks int) int {
	return max(1, min(ceilDiv(tasksEach*(threads-1), blocks), ceilDiv(cols, unit)))
}

// start returns the product for rows top to bottom and columns left to right, over all of k.
func (l *linear) start(top, bottom, left, right int) product[float32] {
	p := product[float32]{
		m: bottom - top, n: right - left, k: l.k, a: l.a.from(top, 0), b: l.b.from(0, left),
		c: l.c.from(top, left).data, ldc: l.c.rowStride,
	}
	if l.addend.data != nil {
		p.addend = l.addend.from(top, left).data
		if l.addend.rowStride != p.ldc {
			l.place(p.c, p.ldc, l.addend.from(top, left), p.m, p.n)
			p.addend = p.c
		}
	}
	return p
}

// finish adds the bias to rows top to bottom and columns left to right.
func (l *linear) finish(top, bottom, left, right int) {
	for i := top; i < bottom && l.bias != nil; i++ {
		c := l.c.from(0, left).row(i, right-left)
		l.Add(c, c, l.bias[left:right])
	}
}

// byColumns gives each task all rows of some columns.
func (l *linear) byColumns(multiply func(*worker[float32], *product[float32]), unit int) {
	parts := partsFor(l.threads, l.n, unit, 1)
	l.each(parts, l.threads, func(w *worker[float32], task int) {
		left, right := share(l.n, unit, parts, task)
		p := l.start(0, l.m, left, right)
		multiply(w, &p)
		l.finish(0, l.m, left, right)
	})
}

// byLanes gives each row a lane and computes cᵀ = bᵀ·aᵀ, as a head does, so that
// b, the weights of a decoding step, is read once and in place.
func (l *linear) byLanes() {
	scratch := l.borrow()
	defer l.giveBack(scratch)
	packed := scratch.packed.take(l.k * roundUp(l.m, l.Lanes))
	l.ranges(l.k, l.m*elementCost, func(w *worker[float32], lo, hi int) {
		for top := 0; top < l.m; top += l.panel {
			rows := min(l.panel, l.m-top)
			w.pack(packed[top*l.k+lo*roundUp(rows, l.Lanes):], l.a.from(top, lo).transposed(), hi-lo, rows)
		}
	})
	parts := partsFor(l.threads, l.n, tileRows, 1)
	l.each(parts, l.threads, func(w *worker[float32], task int) {
		left, right := share(l.n, tileRows, parts, task)
		for j := left; j < right; j += chunk {
			for top := 0; top < l.m; top += l.panel {
				l.lanesPatch(w, packed[top*l.k:], top, j, min(chunk, right-j))
			}
		}
		l.finish(0, l.m, left, right)
	})
}

// lanesPatch computes cols columns from j on, for the panel of rows that starts at top.
func (l *linear) lanesPatch(w *worker[float32], packed []float32, top, j, cols int) {
	rows := min(l.panel, l.m-top)
	weights := l.b.transposed().from(j, 0)
	width := roundUp(rows, l.Lanes)
	from, to := fetchShare(cols, top/l.panel, ceilDiv(l.m, l.panel))
	p := product[float32]{
		m: cols, n: width, k: l.k, a: weights, b: rowMajor(packed, width), packed: true, streamed: l.m <= l.panel,
		c: w.block.take(cols * width), ldc: width,
		next: window(weights.data, from*weights.rowStride, (to-from)*weights.rowStride),
	}
	if l.addend.data != nil {
		w.pack(p.c, l.addend.from(top, j).transposed(), cols, rows)
		p.addend = p.c
	}
	w.multiply(&p)
	w.place(l.c.from(top, j).data, l.c.rowStride, rowMajor(p.c, width).transposed(), rows, cols)
}
