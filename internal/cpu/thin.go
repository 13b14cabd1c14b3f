package cpu

import (
	"cmp"
	"unsafe"

	"github.com/logitless/logitless/internal/cpu/simd"
)

// thin reports whether a product of so few rows with a transposed b can use ThinTiles.
func (e *engine[F]) thin(rows, k int) bool { return rows <= len(e.ThinTiles) && k%4 == 0 }

// multiplyThin is multiply for a thin product whose a is row-major. It reads b once and in place.
func (w *worker[F]) multiplyThin(p *product[F]) { w.multiplyThinWith(w.ThinTiles[p.m-1], 1, p) }

// multiplyThinWith takes a tile that reads each elements of a for one of b.
func (w *worker[F]) multiplyThinWith(tile simd.ThinTile[F], each int, p *product[F]) {
	kBlock := cmp.Or(p.kBlock, kBlockSteps)
	lanes := w.Lanes
	lda := p.a.rowStride
	a := span(p.a.data, lda, p.m, each*p.k)
	for j := 0; j < p.n; j += lanes {
		cols := min(lanes, p.n-j)
		b := p.b.from(0, j).transposed()
		c := rowMajor(p.c[j:], p.ldc)
		addend := tail(p.addend, j)
		if cols < lanes {
			padded := w.packed.zeros(lanes * p.k)
			w.place(padded, p.k, b, cols, p.k)
			b = rowMajor(padded, p.k)
			c = rowMajor(w.edge.take(p.m*lanes), lanes)
			if addend != nil {
				w.pack(c.data, rowMajor(addend, p.ldc), p.m, cols)
				addend = c.data
			}
		}
		b.data = span(b.data, b.rowStride, lanes, p.k)
		c.data = span(c.data, c.rowStride, p.m, lanes)
		if addend != nil {
			addend = span(addend, c.rowStride, p.m, lanes)
		}
		for k := 0; k < p.k; k += kBlock {
			// The next rows of b are fetched in runs of four, and so four times as far along.
			ahead := uintptr(lanes*b.rowStride+3*k) * unsafe.Sizeof(a[0])
			tile(c.data, addend, c.rowStride, a[each*k:], lda, b.data[k:], b.rowStride, min(kBlock, p.k-k)/4, ahead)
			addend = c.data
		}
		if cols < lanes {
			w.place(p.c[j:], p.ldc, c, p.m, cols)
		}
	}
}
