package cpu

import (
	"cmp"
	"unsafe"

	"github.com/logitless/logitless/internal/kernel"
)

const (
	// A product goes over k in stretches, so that a panel of b stays in the
	// second cache: longer ones if b comes packed, shorter if it is packed here.
	packedSteps = 1024
	packSteps   = 512

	// unpackedRows is the most rows for which packing b costs more than it gains.
	unpackedRows = 64

	// pairWeights is the least size of a matrix that PairTiles are used for.
	pairWeights = 1 << 19

	// tileRows is a whole number of tiles in every variant.
	tileRows = 12
)

// product is c[m,n] = a[m,k]·b[k,n] + addend.
type product[F kernel.Float] struct {
	m, n, k   int
	a, b      matrix[F]
	c, addend []F // addend is absent, or laid out like c
	ldc       int
	packed    bool // b is row-major, and padded to whole vectors
	paired    bool // b is packed by packPairs
	stretch   int  // steps of k that are summed at a time, if not the usual number
	next      []F  // memory to fetch into the cache meanwhile
}

// multiply computes a product on the worker's own thread.
func (w *worker[F]) multiply(p *product[F]) {
	stretch := packSteps
	if p.packed {
		stretch = cmp.Or(p.stretch, packedSteps)
	}
	ahead := prefetch{at: address(p.next)}
	if len(p.next) > 0 {
		steps := ceilDiv(p.m, w.Tiles[min(ceilDiv(p.n, w.Lanes), len(w.Tiles))-1][0].Rows) * ceilDiv(p.n, w.panel) * p.k
		ahead.step = min(cacheLine, ceilDiv(len(p.next)*int(unsafe.Sizeof(p.next[0])), steps))
	}
	for j := 0; j < p.n; j += w.panel {
		cols := min(w.panel, p.n-j)
		width := roundUp(cols, w.Lanes)
		part := product[F]{m: p.m, n: width, c: p.c[j:], addend: tail(p.addend, j), ldc: p.ldc, paired: p.paired}
		if cols < width {
			part.c, part.ldc = w.edge.take(p.m*width), width
			if part.addend != nil {
				w.pack(part.c, rowMajor(part.addend, p.ldc), p.m, cols)
				part.addend = part.c
			}
		}
		inPlace := p.packed || p.b.colStride == 1 && cols == width && p.m <= unpackedRows
		for k := 0; k < p.k; k += stretch {
			part.k, part.a, part.b = min(stretch, p.k-k), p.a.from(0, k), p.b.from(k, j)
			if !inPlace {
				packed := w.packed.take(packSteps * w.panel)
				part.b = rowMajor(packed, w.pack(packed, part.b, part.k, cols))
			}
			w.tiles(&part, &ahead)
			part.addend = part.c
		}
		if cols < width {
			w.place(p.c[j:], p.ldc, rowMajor(part.c, width), p.m, cols)
		}
	}
}

// prefetch is an address that moves on by so many bytes with each step of a tile.
type prefetch struct {
	at   uintptr
	step int
}

// tiles computes a product that is one tile wide.
func (e *engine[F]) tiles(p *product[F], ahead *prefetch) {
	a, b, tiles, stride := p.a, p.b, e.Tiles[p.n/e.Lanes-1], 1
	if p.paired {
		tiles, stride = e.PairTiles, 2
	}
	a.data = span(a.data, a.rowStride, p.m, (p.k-1)*a.colStride+1)
	steps, stepStride, ldb := p.k/stride, a.colStride*stride, b.rowStride*stride
	b.data = span(b.data, ldb, steps, p.n)
	c, addend := span(p.c, p.ldc, p.m, p.n), p.addend
	if addend != nil {
		addend = span(addend, p.ldc, p.m, p.n)
	}
	i := 0
	for _, tile := range tiles {
		for ; i+tile.Rows <= p.m; i += tile.Rows {
			rows, fetch := a.data[i*a.rowStride:], *ahead
			if fetch.step == 0 && a.colStride > 1 {
				// The processor does not foresee a walk down columns.
				fetch = prefetch{address(rows) + 2*cacheLine, a.colStride * int(unsafe.Sizeof(rows[0]))}
			} else if fetch.step == 0 {
				fetch.at = address(rows)
			}
			tile.Multiply(c[i*p.ldc:], tail(addend, i*p.ldc), p.ldc, rows, a.rowStride, stepStride, b.data, ldb, steps, fetch.at, fetch.step)
			ahead.at += uintptr(ahead.step * p.k)
		}
	}
}

// pairs reports whether the product of a large [tokens,k] matrix with so few
// rows should use PairTiles. They round differently, so a small matrix, where
// little is gained, keeps a row's result independent of its batch.
func (e *engine[F]) pairs(rows, tokens, k int) bool {
	return e.PairTiles != nil && rows <= e.Lanes/2 && k%2 == 0 && cost(tokens, k, 1) >= pairWeights
}

// packPairs lays out k elements of each of a few rows for PairTiles.
func (e *engine[F]) packPairs(dst []F, k, rows int, row func(r int) matrix[F]) matrix[F] {
	clear(dst[:k/2*e.Lanes])
	for r := range rows {
		src := row(r)
		for i := range k {
			dst[i/2*e.Lanes+2*r+i%2] = src.data[i*src.colStride]
		}
	}
	return rowMajor(dst, e.Lanes/2)
}

// window returns as much as there is of the n elements of s from the given one on.
func window[E any](s []E, from, n int) []E { return s[min(from, len(s)):min(from+n, len(s))] }
