package cpu

import (
	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/kernel"
)

// A product of bfloat16 is an ordinary one on simd.BF16Tiles, once its operands
// are in the form that those take: widened, or as pairs. Either has one F for each step.

type halves = matrix[kernel.BF16]

// pairSteps is the k-block of a product of pairs. A panel of b stays in the first cache for that long.
const pairSteps = 288

func (e *engine[F]) paired() bool { return e.BF16.Pairs > 0 }

// steps returns how many a tile takes over k elements. Zeros fill those beyond k.
func (e *engine[F]) steps(k int) int {
	if !e.paired() {
		return k
	}
	return roundUp(ceilDiv(k, 2), e.BF16.Pairs)
}

func (e *engine[F]) bf16KBlock() int {
	if e.paired() {
		return pairSteps
	}
	return kBlockSteps
}

// left returns a[m,k] as a row-major left operand: in place if it can, or else in dst.
func (w *worker[F]) left(dst *buffer[F], a halves, m, k int) matrix[F] {
	steps := w.steps(k)
	rows, ready := w.leftRoom(dst, a, m, k)
	switch {
	case ready:
	case a.colStride != 1:
		const band = 64 // steps, which stay in the cache until they are turned
		turned := rowMajor(w.turned.take(band*m), m)
		for first := 0; first < steps; first += band {
			count := min(band, steps-first)
			w.downSteps(turned, a.transposed(), k, first, count, m)
			w.transpose(rows.data[first:], rows.rowStride, turned.data, m, count, m)
		}
	case w.paired():
		for i := range m {
			to := simd.Halves(rows.row(i, steps))
			clear(to[copy(to, a.row(i, k)):])
		}
	default:
		w.widen(rows, a, m, k)
	}
	return rows
}

// leftRoom returns what left does, and whether that is a itself. Otherwise it has yet to be filled.
func (e *engine[F]) leftRoom(dst *buffer[F], a halves, m, k int) (rows matrix[F], ready bool) {
	steps := e.steps(k)
	if e.paired() && a.colStride == 1 && a.rowStride%2 == 0 && k == 2*steps {
		return rowMajor(simd.Pairs[F](a.data), a.rowStride/2), true
	}
	// An odd number of cache lines keeps the rows from crowding the cache's sets.
	stride := roundUp(steps, 16) | 16
	return rowMajor(dst.take(m*stride), stride), false
}

// downSteps fills dst with count steps, from the first on, of a row-major b[k,cols].
func (e *engine[F]) downSteps(dst matrix[F], b halves, k, first, count, cols int) {
	if !e.paired() {
		e.widen(dst, b.from(first, 0), count, cols)
		return
	}
	whole := max(0, min(count, k/2-first))
	if whole > 0 {
		e.zip(dst, b.from(2*first, 0), whole, cols)
	}
	for i := whole; i < count; i++ {
		pairs := simd.Halves(dst.row(i, cols))
		clear(pairs)
		if 2*(first+i) < k {
			for j, x := range b.row(k-1, cols) {
				pairs[2*j] = x
			}
		}
	}
}

// right packs b[k,cols], which is at most a panel wide, as a right operand.
func (w *worker[F]) right(dst []F, b halves, k, cols int) matrix[F] {
	steps := w.steps(k)
	width := roundUp(cols, w.Lanes)
	if b.colStride != 1 {
		w.pack(dst, w.left(&w.packed, b.transposed(), cols, k).transposed(), steps, cols)
		return rowMajor(dst, width)
	}
	if cols < width {
		clear(dst[:steps*width])
	}
	w.downSteps(rowMajor(dst, width), b, k, 0, steps, cols)
	return rowMajor(dst, width)
}

// multiplyBF16 is multiply for operands from left and right. p.k counts elements, not steps.
func (w *worker[F]) multiplyBF16(p *product[F]) {
	p.k = w.steps(p.k)
	p.kBlock = w.bf16KBlock()
	p.packed = true
	w.multiplyWith(w.BF16.Tiles, p)
}

// thinBF16 reports whether so few rows can take multiplyThinBF16 past the rows of weights[n,k].
func (e *engine[F]) thinBF16(rows int, weights halves, k int) bool {
	return rows <= len(e.BF16.Thin) && k%8 == 0 && (!e.paired() || k == 2*e.steps(k)) && weights.colStride == 1 &&
		weights.rowStride%2 == 0
}

// multiplyThinBF16 sets c[m,n] to a·weightsᵀ, for an a from left.
func (w *worker[F]) multiplyThinBF16(c, a matrix[F], weights halves, m, n, k int) {
	each := 2 // elements of a for each pair of weights
	if w.paired() {
		each = 1
	}
	w.multiplyThinWith(w.BF16.Thin[m-1], each, &product[F]{
		m: m, n: n, k: k / 2, a: a, b: rowMajor(simd.Pairs[F](weights.data), weights.rowStride/2).transposed(),
		c: c.data, ldc: c.rowStride, kBlock: w.bf16KBlock() / each,
	})
}

// bf16Window is window for bfloat16, as memory to prefetch.
func bf16Window[F kernel.Float](s []kernel.BF16, from, n int) []F {
	return simd.Pairs[F](window(s, from, n))
}
