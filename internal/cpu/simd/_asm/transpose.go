package main

import (
	"fmt"
	"slices"
	"strings"
)

const thinParams = "c, addend []F, ldc int, a []F, lda int, b []F, ldb, blocks int, ahead uintptr"

// columns returns some quads of rows, and what loads their next four columns as a vector each.
func (g *generator) columns(name, stride string, quads int) (rows, func() []vec) {
	src := g.rows(name, stride, 4*quads, 4)
	loaded := g.vecs(4)
	zipped := g.vecs(4)
	return src, func() []vec {
		for i, v := range loaded {
			g.Load(v, src.row(i), quad)
			for q := 1; q < quads; q++ {
				g.InsertQuad(v, q, src.row(4*q+i))
			}
		}
		for _, base := range src.bases {
			g.AdvanceBy(base, 4*g.elementBytes)
		}
		// Two perfect shuffles transpose the 4×4 block in each quad.
		for _, step := range [][]vec{slices.Concat(zipped, loaded), slices.Concat(loaded, zipped)} {
			to, from := step[:4], step[4:]
			for i := range 2 {
				g.Do(zipLow, to[2*i], from[i], from[i+2])
				g.Do(zipHigh, to[2*i+1], from[i], from[i+2])
			}
		}
		return loaded
	}
}

func (g *generator) transpose4()     { g.transpose(1, quad) }
func (g *generator) transposeLanes() { g.transpose(g.lanes()/4, whole) }

func (g *generator) transpose(quads int, e extent) {
	dst := g.column("dst", "dstStride")
	_, next := g.columns("src", "srcStride", quads)
	g.repeat(g.param("blocks"), func() {
		for _, v := range next() {
			g.Store(at(dst.p), v, e)
			g.Advance(dst.p, dst.stride)
		}
	})
}

// thinTiles emits one for each height, and returns their table as Go source.
func (g *generator) thinTiles(stem string, widening bool) string {
	var names []string
	for rows := 1; rows <= g.thinRows; rows++ {
		names = append(names, g.function(g.stem(fmt.Sprint(stem, rows)), 4, thinParams, func() {
			g.thinTile(rows, widening)
		}))
	}
	return "[]ThinTile[float32]{" + strings.Join(names, ", ") + "}"
}

// thinTile takes, if it is widening, each element of b as a pair of bfloat16.
func (g *generator) thinTile(rows int, widening bool) {
	const perBase = 4 // all the registers that b leaves
	var sums [][]vec
	for range rows {
		sums = append(sums, g.zeros(1))
	}
	b, next := g.columns("b", "ldb", g.lanes()/4)
	tmp := g.vec()
	a := g.rows("a", "lda", rows, perBase)
	ahead := g.param("ahead")
	taken := 0 // bytes of each row of a
	step := func(column vec) {
		for i := range rows {
			element := a.row(i)
			element.offset = taken
			g.tileStep(sums[i], []vec{column}, element, tmp)
		}
		taken += g.elementBytes
	}
	var first, upperHalf vec
	if widening {
		first = g.vec()
		upperHalf = g.bits(0xffff0000)
	}
	g.repeat(g.param("blocks"), func() {
		for _, column := range next() {
			if widening {
				g.Shift(first, column, 16)
				step(first)
				g.Do(and, column, column, upperHalf)
			}
			step(column)
		}
		for _, base := range a.bases {
			g.AdvanceBy(base, taken)
		}
		// Several streams get more of the memory's bandwidth than one.
		for _, base := range b.bases {
			g.Prefetch(addr{base: base, index: ahead}, false)
		}
		g.AdvanceBy(ahead, cacheLine-4*g.elementBytes) // the bases move on by the rest
	})
	g.storeSums(sums, tmp)
}
