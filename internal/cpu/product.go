package cpu

import (
	"cmp"
	"unsafe"

	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/kernel"
)

const (
	// A product goes over k in blocks, called k-blocks, so that a panel of b stays in the second cache.
	kBlockSteps = 1024

	// unpackedRows is the most rows for which packing b costs more than it gains.
	unpackedRows = 64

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
	kBlock    int  // steps of k that are summed at a time, if not the usual number
	streamed  bool // a comes from memory, and next is a little further along it
	next      []F  // memory to fetch into the cache meanwhile
}

// multiply computes a product on the worker's own thread.
func (w *worker[F]) multiply(p *product[F]) { w.multiplyWith(w.Tiles, p) }

func (w *worker[F]) multiplyWith(tiles [][]simd.Tile[F], p *product[F]) {
	kBlock := cmp.Or(p.kBlock, kBlockSteps)
	rows := tiles[min(ceilDiv(p.n, w.Lanes), len(tiles))-1][0].Rows
	if !p.streamed || p.k <= kBlock {
		w.byKBlocks(tiles, p, kBlock, rows)
		return
	}
	// Each tile goes through all its k-blocks, so that a is read in the order in which it is fetched.
	for i := 0; i < p.m; i += rows {
		part := *p
		part.m = min(rows, p.m-i)
		part.a = p.a.from(i, 0)
		part.c = p.c[i*p.ldc:]
		part.addend = tail(p.addend, i*p.ldc)
		part.next = p.next[len(p.next)/p.m*i:][:len(p.next)/p.m*part.m]
		w.byKBlocks(tiles, &part, kBlock, rows)
	}
}

// byKBlocks takes all rows through one k-block of a panel after another. Its tallest tile has so many rows.
func (w *worker[F]) byKBlocks(tiles [][]simd.Tile[F], p *product[F], kBlock, rows int) {
	ahead := prefetch{at: address(p.next)}
	if len(p.next) > 0 {
		steps := ceilDiv(p.m, rows) * ceilDiv(p.n, w.panel) * p.k
		ahead.step = min(max(cacheLine, 4*rows), ceilDiv(len(p.next)*int(unsafe.Sizeof(p.next[0])), steps))
	}
	for j := 0; j < p.n; j += w.panel {
		cols := min(w.panel, p.n-j)
		width := roundUp(cols, w.Lanes)
		part := product[F]{m: p.m, n: width, c: p.c[j:], addend: tail(p.addend, j), ldc: p.ldc}
		if cols < width {
			part.c = w.edge.take(p.m * width)
			part.ldc = width
			if part.addend != nil {
				w.pack(part.c, rowMajor(part.addend, p.ldc), p.m, cols)
				part.addend = part.c
			}
		}
		inPlace := p.packed || p.b.colStride == 1 && cols == width && p.m <= unpackedRows
		for k := 0; k < p.k; k += kBlock {
			part.k = min(kBlock, p.k-k)
			part.a = p.a.from(0, k)
			part.b = p.b.from(k, j)
			if !inPlace {
				packed := w.packed.take(part.k * w.panel)
				part.b = rowMajor(packed, w.pack(packed, part.b, part.k, cols))
			}
			runTiles(tiles[width/w.Lanes-1], &part, &ahead)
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

// runTiles computes a product that is as wide as the tiles.
func runTiles[F kernel.Float](tiles []simd.Tile[F], p *product[F], ahead *prefetch) {
	a := p.a
	b := p.b
	a.data = span(a.data, a.rowStride, p.m, (p.k-1)*a.colStride+1)
	b.data = span(b.data, b.rowStride, p.k, p.n)
	c := span(p.c, p.ldc, p.m, p.n)
	addend := p.addend
	if addend != nil {
		addend = span(addend, p.ldc, p.m, p.n)
	}
	i := 0
	for _, tile := range tiles {
		for ; i+tile.Rows <= p.m; i += tile.Rows {
			rows := a.data[i*a.rowStride:]
			fetch := *ahead
			if fetch.step == 0 && a.colStride > 1 {
				// The processor does not foresee a walk down columns.
				fetch = prefetch{address(rows) + 2*cacheLine, a.colStride * int(unsafe.Sizeof(rows[0]))}
			} else if fetch.step == 0 {
				fetch.at = address(rows)
			}
			tile.Multiply(c[i*p.ldc:], tail(addend, i*p.ldc), p.ldc, rows, a.rowStride, a.colStride, b.data,
				b.rowStride, p.k, fetch.at, fetch.step)
			ahead.at += uintptr(ahead.step * p.k)
		}
	}
}

// fetchShare returns which rows of a matrix, counted from the start of a chunk of
// them, panel i should fetch while it takes that chunk. Panels share the next one.
func fetchShare(rows, i, panels int) (from, to int) {
	if panels == 1 {
		return fetchAhead, fetchAhead + rows
	}
	from, to = share(rows, 1, panels, i)
	return rows + from, rows + to
}

// window returns as much as there is of the n elements of s from the given one on.
func window[E any](s []E, from, n int) []E { return s[min(from, len(s)):min(from+n, len(s))] }
