package cpu

import "github.com/logitless/logitless/internal/kernel"

const (
	// leftBytes is how much of the left operand stays in the second cache while the right one goes by.
	leftBytes = 512 << 10

	// A block of sums is finished when it is so wide, and at most so high.
	blockCols = 256
	blockRows = 192
)

// bf16Linear is a MatMulJob in bfloat16. Every path adds up an element in the same
// order: its products, the addend, and the bias.
//
// The right operand is packed once for all threads. For few rows the product is turned
// into cᵀ = bᵀ·aᵀ, so that the weights are the left operand, and are read once.
type bf16Linear struct {
	*engine[float32]
	m, n, k   int
	a, b      halves
	turned    bool
	c, addend operand[float32] // never turned
	bias      []float32
	packed    []float32 // b, as panels [steps,width]
	threads   int
}

func bf16Operand(m kernel.Matrix, transposed bool) halves {
	h := rowMajor(kernel.View[kernel.BF16](m.Buffer), m.Stride)
	if transposed {
		return h.transposed()
	}
	return h
}

func bf16MatMul(e *engine[float32], job *kernel.MatMulJob) {
	l := &bf16Linear{
		engine: e, a: bf16Operand(job.A, job.TransA), b: bf16Operand(job.B, job.TransB),
		c: operandOf(job.C), addend: operandOf(job.Addend), bias: floats(job.Bias),
	}
	l.m, l.n, l.k = job.Size()
	l.threads = threadsFor(cost(max(l.m, l.Lanes), l.n, l.k))
	if l.thinBF16(l.m, l.b.transposed(), l.k) {
		l.byColumns()
		return
	}
	if job.TransB && l.m <= laneRows && l.m < l.n {
		l.turned = true
		l.m, l.n = l.n, l.m
		l.a, l.b = l.b.transposed(), l.a.transposed()
	}
	scratch := l.borrow()
	defer l.giveBack(scratch)
	l.packed = scratch.packed.take(l.steps(l.k) * roundUp(l.n, l.Lanes))
	l.packRight()
	l.byBlocks()
}

// byColumns gives each task all of the few rows of some columns.
func (l *bf16Linear) byColumns() {
	parts := partsFor(l.threads, l.n, l.Lanes, 1)
	l.each(parts, l.threads, func(w *worker[float32], task int) {
		left, right := share(l.n, l.Lanes, parts, task)
		cols := right - left
		sums := rowMajor(w.block.take(l.m*cols), cols)
		w.multiplyThinBF16(sums, l.rowsOfA(w, 0, l.m), l.b.transposed().from(left, 0), l.m, cols, l.k)
		l.finish(w, sums, 0, left, l.m, cols)
	})
}

// rowsOfA returns them as a left operand, which a worker makes once for its consecutive tasks.
func (l *bf16Linear) rowsOfA(w *worker[float32], top, rows int) matrix[float32] {
	if w.hasPrepared(top) {
		a, _ := w.leftRoom(&w.extra, l.a.from(top, 0), rows, l.k)
		return a
	}
	return w.left(&w.extra, l.a.from(top, 0), rows, l.k)
}

func (l *bf16Linear) panelAt(j int) matrix[float32] {
	return rowMajor(l.packed[j*l.steps(l.k):], roundUp(min(l.panel, l.n-j), l.Lanes))
}

// packRight works in pieces that read along the rows of b as it is stored.
func (l *bf16Linear) packRight() {
	depth := l.k
	cols := l.panel
	if l.b.colStride == 1 {
		depth = 32
		cols = l.n // whole steps in every variant
	}
	across := ceilDiv(l.n, cols)
	l.ranges(ceilDiv(l.k, depth)*across, depth*cols*elementCost/2, func(w *worker[float32], lo, hi int) {
		for i := lo; i < hi; i++ {
			k, left := i/across*depth, i%across*cols
			for j := left; j < min(left+cols, l.n); j += l.panel {
				w.right(l.panelAt(j).from(l.steps(k), 0).data, l.b.from(k, j), min(depth, l.k-k), min(l.panel, l.n-j))
			}
		}
	})
}

// byBlocks gives each task a block of rows, and some of the panels.
func (l *bf16Linear) byBlocks() {
	unit := l.BF16.Tiles[0][0].Rows
	blocks := ceilDiv(l.m, max(unit, min(blockRows, leftBytes/(4*l.steps(l.k)))))
	if l.turned && l.paired() {
		blocks = max(blocks, partsFor(l.threads, l.m, unit, 1))
	} else if l.turned {
		blocks = ceilDiv(l.m, fetchAhead/unit*unit) // they are widened all at once, so all must have been fetched
	}
	blocks = min(blocks, ceilDiv(l.m, unit))
	parts := partsFor(l.threads, l.n, blockCols, blocks)
	l.each(blocks*parts, l.threads, func(w *worker[float32], task int) {
		top, bottom := share(l.m, unit, blocks, task/parts)
		left, right := share(l.n, l.panel, parts, task%parts)
		a := l.rowsOfA(w, top, bottom-top)
		for j := left; j < right; j += blockCols {
			l.block(w, a, top, j, bottom-top, min(blockCols, right-j))
		}
	})
}

// block computes rows×cols elements from (top, left) on, given their rows of a.
func (l *bf16Linear) block(w *worker[float32], a matrix[float32], top, left, rows, cols int) {
	stride := roundUp(cols, 16) | 16
	sums := rowMajor(w.block.take(rows*stride), stride)
	for j := 0; j < cols; j += l.panel {
		b := l.panelAt(left + j)
		w.multiplyBF16(&product[float32]{
			m: rows, n: b.rowStride, k: l.k, a: a, b: b, c: sums.data[j:], ldc: stride,
			next: l.next(top, rows, left+j), streamed: l.turned && l.n <= l.panel,
		})
	}
	if l.turned {
		byRow := rowMajor(w.spare.take(cols*rows), rows)
		w.transpose(byRow.data, rows, sums.data, stride, rows, cols)
		sums = byRow
		top, left = left, top
		rows, cols = cols, rows
	}
	l.finish(w, sums, top, left, rows, cols)
}

// next returns what to fetch while some rows take the panel at column j: further weights, or the next panel.
func (l *bf16Linear) next(top, rows, j int) []float32 {
	if !l.turned {
		size := l.panel * l.steps(l.k)
		return window(l.packed, (j/l.panel+1)*size, size)
	}
	from, to := fetchShare(rows, j/l.panel, ceilDiv(l.n, l.panel))
	return bf16Window[float32](l.a.data, (top+from)*l.a.rowStride, (to-from)*l.a.rowStride)
}

// finish takes the sums of products to c, from (top, left) on.
func (l *bf16Linear) finish(w *worker[float32], sums matrix[float32], top, left, rows, cols int) {
	if l.addend.isBF16() || l.addend.full.data != nil {
		addend := l.addend.from(top, left)
		for i := range rows {
			sum := sums.row(i, cols)
			w.Add(sum, sum, w.readRow(&w.staged[0], &addend, i, cols))
		}
	}
	for i := 0; i < rows && l.bias != nil; i++ {
		sum := sums.row(i, cols)
		w.Add(sum, sum, l.bias[left:][:cols])
	}
	w.save(l.c.from(top, left), sums, rows, cols)
}
