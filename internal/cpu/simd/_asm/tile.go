package main

import (
	"fmt"
	"strings"
)

const (
	tileParams = "c, addend []F, ldc int, a []F, rowStride, stepStride int, b []F, ldb, steps int, " +
		"fetch uintptr, fetchStep int"
	cacheLine = 64

	// stepsAhead is how early a tile of several vectors fetches a packed b from the second cache.
	stepsAhead = 4

	// rowsPerBase is how many rows of a are addressed from one register.
	rowsPerBase = 6
)

// rows holds the addresses of some rows of a matrix in few registers.
type rows struct{ bases, offsets []gpr }

func (g *generator) rows(name, stride string, n, perBase int) rows {
	r := rows{[]gpr{g.param(name)}, []gpr{0, g.stride(stride)}}
	for i := 2; i < min(n, perBase); i++ {
		r.offsets = append(r.offsets, g.sum(r.offsets[i-1], r.offsets[1]))
	}
	for len(r.bases)*perBase < n {
		next := g.sum(r.bases[len(r.bases)-1], r.offsets[perBase-1])
		g.Advance(next, r.offsets[1])
		r.bases = append(r.bases, next)
	}
	return r
}

func (r rows) row(i int) addr {
	return addr{base: r.bases[i/len(r.offsets)], index: r.offsets[i%len(r.offsets)]}
}

// tiles emits the tiles of every width, and returns their table as Go source.
func (g *generator) tiles(elementBytes int) string {
	table := fmt.Sprintf("[][]Tile[float%d]{\n", 8*elementBytes)
	for vectors := 1; vectors <= g.tileVectors; vectors++ {
		table += g.everyHeight(elementBytes, vectors) + ",\n"
	}
	return table + "}"
}

// everyHeight emits the tiles of one width that the registers hold.
func (g *generator) everyHeight(elementBytes, vectors int) string {
	var list strings.Builder
	for _, rows := range []int{12, 6, 2, 1} {
		if (rows+1)*vectors+2 <= g.registers {
			stem := fmt.Sprintf("tile%dx%dF%d", rows, vectors*g.vectorBytes/elementBytes, 8*elementBytes)
			name := g.function(g.stem(stem), elementBytes, tileParams, func() { g.tile(rows, vectors) })
			fmt.Fprintf(&list, "{%d, %s},", rows, name)
		}
	}
	return "{" + list.String() + "}"
}

func (g *generator) tile(rows, vectors int) {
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

	a := g.rows("a", "rowStride", rows, rowsPerBase)
	stepStride, b, ldb := g.stride("stepStride"), g.param("b"), g.stride("ldb")
	fetch, fetchStep := g.param("fetch"), g.param("fetchStep")
	g.repeat(g.param("steps"), func() {
		for j, v := range row {
			g.Load(v, addr{base: b, offset: j * g.vectorBytes}, whole)
		}
		for i := range rows {
			g.tileStep(sums[i], row, a.row(i), tmp[i%2])
		}
		for offset := 0; vectors > 1 && offset < vectors*g.vectorBytes; offset += cacheLine {
			g.Prefetch(addr{base: b, offset: stepsAhead*vectors*g.vectorBytes + offset}, true)
		}
		g.Prefetch(at(fetch), false)
		g.Advance(fetch, fetchStep)
		g.Advance(b, ldb)
		for _, base := range a.bases {
			g.Advance(base, stepStride)
		}
	})

	g.storeSums(sums, tmp[0])
}

// storeSums ends a tile: it adds the addend, if there is one, and stores the rows of c.
func (g *generator) storeSums(sums [][]vec, tmp vec) {
	ldc := g.stride("ldc")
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
		g.Load(tmp, a, whole)
		g.Do(add, sum, sum, tmp)
	})
	g.Label("store")
	eachSum("c", func(sum vec, a addr) { g.Store(a, sum, whole) })
}

func (g *generator) spin(chains int) {
	sums := g.zeros(chains)
	x := g.zeros(1)[0]
	g.repeat(g.param("rounds"), func() {
		for _, sum := range sums {
			g.Do(mulAdd, sum, x, x)
		}
	})
}

// read prefetches, in several streams, since a core then gets the most from memory.
func (g *generator) read() {
	const ahead = 32 * cacheLine
	streams := []gpr{g.param("data")}
	stride := g.stride("stride")
	x := g.vec()
	for i := range 3 {
		streams = append(streams, g.sum(streams[i], stride))
	}
	g.repeat(g.param("count"), func() {
		for _, p := range streams {
			g.Load(x, at(p), whole)
			g.Prefetch(addr{base: p, offset: ahead}, false)
			g.AdvanceBy(p, cacheLine)
		}
	})
}
