package cpu

import "github.com/logitless/logitless/internal/kernel"

// taskRows is the most rows of a task of MatMul.
const taskRows = 516

// linear is a MatMulJob with its operands in view. Every path adds up an element
// in the same order: the first packSteps products, the addend, each further
// stretch of products, and the bias.
type linear struct {
	*engine[float32]
	m, n, k         int
	a, b, c, addend matrix[float32]
	bias            []float32
}

// MatMul implements kernel.Layers.
func (b *Backend) MatMul(job kernel.MatMulJob) error {
	return guarded("MatMul", func() {
		l := linear{engine: &b.single, a: view(job.A), b: view(job.B), c: view(job.C), addend: view(job.Addend), bias: floats(job.Bias)}
		l.m, l.n, l.k = job.Size()
		if job.TransA {
			l.a = l.a.transposed()
		}
		if job.TransB {
			l.b = l.b.transposed()
		}
		if job.TransB && l.m <= l.panel && l.m < l.n {
			l.fewRows()
		} else {
			l.manyRows()
		}
	})
}

// manyRows gives each task one panel of columns of a block of rows.
func (l *linear) manyRows() {
	threads, panels := threadsFor(cost(max(l.m, l.Lanes), l.n, l.k)), ceilDiv(l.n, l.panel)
	blocks := ceilDiv(l.m, taskRows)
	if threads > 1 {
		blocks = max(blocks, min(ceilDiv(4*threads, panels), l.m/(4*tileRows)))
	}
	l.each(blocks*panels, threads, func(w *worker[float32], task int) {
		top, bottom := share(l.m, tileRows, blocks, task/panels)
		j := task % panels * l.panel
		p := product[float32]{
			m: bottom - top, n: min(l.panel, l.n-j), k: l.k, a: l.a.from(top, 0), b: l.b.from(0, j),
			c: l.c.from(top, j).data, ldc: l.c.rowStride,
		}
		if l.addend.data != nil {
			if p.addend = l.addend.from(top, j).data; l.addend.rowStride != p.ldc {
				w.place(p.c, p.ldc, l.addend.from(top, j), p.m, p.n)
				p.addend = p.c
			}
		}
		w.multiply(&p)
		l.addBias(top, bottom, j, p.n)
	})
}

// fewRows computes cᵀ = bᵀ·aᵀ as a head does, so that b, the weights of a
// decoding step, is read once and in place.
func (l *linear) fewRows() {
	scratch := l.borrow()
	defer l.giveBack(scratch)
	width := roundUp(l.m, l.Lanes)
	packed := rowMajor(scratch.packed.take(l.k*width), width)
	l.pack(packed.data, l.a.transposed(), l.k, l.m)
	l.each(ceilDiv(l.n, chunk), threadsFor(cost(width, l.n, l.k)), func(w *worker[float32], task int) {
		j := task * chunk
		cols, weights := min(chunk, l.n-j), l.b.transposed().from(j, 0)
		p := product[float32]{
			m: cols, n: width, k: l.k, a: weights, b: packed, packed: true, stretch: packSteps,
			c: w.block.take(cols * width), ldc: width, next: window(weights.data, fetchAhead*weights.rowStride, cols*weights.rowStride),
		}
		if l.addend.data != nil {
			w.pack(p.c, l.addend.from(0, j).transposed(), cols, l.m)
			p.addend = p.c
		}
		w.multiply(&p)
		w.transpose(l.c.data[j:], l.c.rowStride, p.c, width, cols, l.m)
		l.addBias(0, l.m, j, cols)
	})
}

// addBias finishes rows top to bottom of the columns from j on.
func (l *linear) addBias(top, bottom, j, cols int) {
	for i := top; i < bottom && l.bias != nil; i++ {
		c := l.c.from(0, j).row(i, cols)
		l.Add(c, c, l.bias[j:j+cols])
	}
}
