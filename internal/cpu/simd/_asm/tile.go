package main

import (
	"fmt"
	"strings"
)

const (
	tileParams = "c, addend []F, ldc int, a []F, rowStride, stepStride int, b []F, ldb, steps int, fetch uintptr, fetchStep int"
	cacheLine  = 64

	// rowsPerBase is how many rows of a are addressed from one register.
	rowsPerBase = 6
)

// tiles emits the tiles of every width, and returns their table as Go source.
func (g *generator) tiles(elementBytes int) string {
	table := fmt.Sprintf("[][]Tile[float%d]{\n", 8*elementBytes)
	for vectors := 1; vectors <= g.tileVectors; vectors++ {
		table += g.everyHeight("tile", elementBytes, vectors, 1, g.MulAddScalar, func(_, _ vec) {}) + ",\n"
	}
	return table + "}"
}

func (g *generator) pairTiles(p pairer) string {
	return g.everyHeight("pairTile", 4, 1, 2, p.MulAddPair, p.SumPairs)
}

// everyHeight emits the tiles of one width that the registers hold.
func (g *generator) everyHeight(kind string, elementBytes, vectors, fetches int, step tileStep, finish func(sum, tmp vec)) string {
	var list strings.Builder
	for _, rows := range []int{12, 6, 2, 1} {
		if (rows+1)*vectors+2 <= g.registers {
			stem := fmt.Sprintf("%s%dx%dF%d", kind, rows, vectors*g.vectorBytes/elementBytes, 8*elementBytes)
			fmt.Fprintf(&list, "{%d, %s},", rows, g.function(stem, elementBytes, tileParams, func() { g.tile(rows, vectors, fetches, step, finish) }))
		}
	}
	return "{" + list.String() + "}"
}

// tileStep adds one step's products to the sums of one row.
type tileStep func(sums, b []vec, from addr, tmp vec)

func (g *generator) tile(rows, vectors, fetches int, step tileStep, finish func(sum, tmp vec)) {
	// The results are often cold, and can arrive during the loop.
	c, ldc := g.param("c"), g.stride("ldc")
	for range rows {
		for offset := 0; offset < vectors*g.vectorBytes; offset += cacheLine {
			g.Prefetch(addr{base: c, offset: offset}, true)
		}
		g.Advance(c, ldc)
	}
	var sums [][]vec
	for range rows {
		sums = append(sums, g.zeros(vectors))
	}
	row, tmp := g.vecs(vectors), g.vecs(2)

	bases, offsets := []gpr{g.param("a")}, []gpr{0, g.stride("rowStride")}
	for i := 2; i < min(rows, rowsPerBase); i++ {
		offsets = append(offsets, g.sum(offsets[i-1], offsets[1]))
	}
	if rows > rowsPerBase {
		bases = append(bases, g.sum(bases[0], offsets[rowsPerBase-1]))
		g.Advance(bases[1], offsets[1])
	}
	stepStride, b, ldb := g.stride("stepStride"), g.param("b"), g.stride("ldb")
	fetch, fetchStep := g.param("fetch"), g.param("fetchStep")
	g.repeat(g.param("steps"), func() {
		for j, v := range row {
			g.Load(v, addr{base: b, offset: j * g.vectorBytes}, whole)
		}
		for i := range rows {
			step(sums[i], row, addr{base: bases[i/rowsPerBase], index: offsets[i%rowsPerBase]}, tmp[i%2])
		}
		for range fetches {
			g.Prefetch(at(fetch), false)
			g.Advance(fetch, fetchStep)
		}
		g.Advance(b, ldb)
		for _, base := range bases {
			g.Advance(base, stepStride)
		}
	})

	for _, rowSums := range sums {
		finish(rowSums[0], tmp[0])
	}
	ldc = g.stride("ldc")
	eachSum := func(name string, do func(sum vec, a addr)) {
		p := g.param(name)
		for _, rowSums := range sums {
			for j, sum := range rowSums {
				do(sum, addr{base: p, offset: j * g.vectorBytes})
			}
			g.Advance(p, ldc)
		}
	}
	g.JumpIfBelow(g.Param("addend", true), 1, "store")
	eachSum("addend", func(sum vec, a addr) {
		g.Load(tmp[0], a, whole)
		g.Do(add, sum, sum, tmp[0])
	})
	g.Label("store")
	eachSum("c", func(sum vec, a addr) { g.Store(a, sum, whole) })
}

func (g *generator) spin(chains int) {
	sums, x := g.zeros(chains), g.zeros(1)[0]
	g.repeat(g.param("rounds"), func() {
		for _, sum := range sums {
			g.Do(mulAdd, sum, x, x)
		}
	})
}
