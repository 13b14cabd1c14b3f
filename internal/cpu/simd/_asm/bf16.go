package main

import (
	"fmt"
	"math"
)

const (
	fromBF16Params = "dst []F, dstStride int, src []kernel.BF16, srcStride, vectors, count int"
	toBF16Params   = "dst []kernel.BF16, dstStride int, src []F, srcStride, vectors, count int"
)

// bf16Column is column for a slice of bfloat16.
func (g *generator) bf16Column(name, stride string) column {
	c := column{g.param(name), g.param(stride)}
	g.ShiftLeft(c.stride, 1)
	return c
}

// across runs body for each of the vectors in each of count rows.
func (g *generator) across(floats, halves column, body func(floats, halves gpr)) {
	g.down(func() {
		w, n := g.Copy(floats.p), g.Copy(halves.p)
		g.repeat(g.param("vectors"), func() {
			body(w, n)
			g.AdvanceBy(w, g.vectorBytes)
			g.AdvanceBy(n, g.vectorBytes/2)
		})
	}, floats, halves)
}

func (g *generator) bits(value uint32) vec { return g.constant(math.Float32frombits(value)) }

func (g *generator) widen() {
	x := g.vec()
	g.across(g.column("dst", "dstStride"), g.bf16Column("src", "srcStride"), func(dst, src gpr) {
		g.LoadHalves(x, at(src))
		g.Shift(x, x, 16)
		g.Store(at(dst), x, whole)
	})
}

func (g *generator) round() {
	x := g.vec()
	y := g.vec()
	one := g.bits(1)
	belowHalf := g.bits(0x7fff)
	g.across(g.column("src", "srcStride"), g.bf16Column("dst", "dstStride"), func(src, dst gpr) {
		g.Load(x, at(src), whole)
		g.Shift(y, x, -16)
		g.Do(and, y, y, one)
		g.Do(addInteger, y, y, belowHalf)
		g.Do(addInteger, y, y, x)
		g.FillIfNaN(y, x)
		g.Shift(y, y, -16)
		g.StoreHalves(at(dst), y, x)
	})
}

func (g *generator) zip() {
	even := g.vec()
	odd := g.vec()
	rows := g.bf16Column("src", "srcStride")
	g.across(g.column("dst", "dstStride"), column{rows.p, g.sum(rows.stride, rows.stride)}, func(dst, src gpr) {
		g.LoadHalves(even, at(src))
		g.LoadHalves(odd, addr{base: src, index: rows.stride})
		g.Shift(odd, odd, 16)
		g.Do(addInteger, even, even, odd)
		g.Store(at(dst), even, whole)
	})
}

// pairDots emits AVX512-BF16's tiles, and returns a function that lists them, as Go source.
func (g *generator) pairDots() string {
	g.paired = true
	defer func() { g.paired = false }()
	return fmt.Sprintf(
		"\nfunc pairDots() BF16Tiles[float32] {\nreturn BF16Tiles[float32]{\nTiles: %s,\nThin: %s,\nPairs: 1,\n}\n}\n",
		g.tiles(4), g.thinTiles("thinTile", false))
}

// stem tells the tiles on pairs from the others.
func (g *generator) stem(name string) string {
	if g.paired {
		return name + "Pairs"
	}
	return name
}

// tileStep is MulAddScalar, or its like for pairs.
func (g *generator) tileStep(sums, b []vec, from addr, tmp vec) {
	if !g.paired {
		g.MulAddScalar(sums, b, from, tmp)
		return
	}
	g.Broadcast(tmp, from)
	for i, sum := range sums {
		g.Do(dotPairs, sum, tmp, b[i])
	}
}
