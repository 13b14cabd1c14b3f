package main

import "fmt"

// scores has four sums, since each must wait for its last step.
func (g *generator) scores() {
	sums := g.zeros(4)
	x := g.vec()
	y := g.vec()
	query := g.param("query")
	stride := g.stride("stride")
	var keys []gpr
	for i := range sums {
		keys = append(keys, g.param(fmt.Sprint("keys", i)))
	}
	g.repeat(g.Param("query", true), func() {
		g.Broadcast(x, at(query))
		g.AdvanceBy(query, g.elementBytes)
		for i, sum := range sums {
			g.Load(y, at(keys[i]), whole)
			g.Do(mulAdd, sum, x, y)
			g.Advance(keys[i], stride)
		}
	})
	out := g.param("out")
	for i, sum := range sums {
		g.Store(addr{base: out, offset: i * g.vectorBytes}, sum, whole)
	}
}

func (g *generator) addWeighted() {
	sums := g.vecs(min(8, 64/g.lanes()))
	x := g.vec()
	y := g.vec()
	out := g.param("sum")
	left := g.Param("sum", true)
	rows := g.column("rows", "stride")
	pass := func(sums []vec, e extent, n int) {
		g.consume(left, n, func() {
			for i, sum := range sums {
				g.Load(sum, addr{base: out, offset: i * g.vectorBytes}, e)
			}
			weights := g.param("weights")
			row := g.Copy(rows.p)
			g.repeat(g.Param("weights", true), func() {
				g.Broadcast(x, at(weights))
				for i, sum := range sums {
					g.Load(y, addr{base: row, offset: i * g.vectorBytes}, e)
					g.Do(mulAdd, sum, x, y)
				}
				g.AdvanceBy(weights, g.elementBytes)
				g.Advance(row, rows.stride)
			})
			for i, sum := range sums {
				g.Store(addr{base: out, offset: i * g.vectorBytes}, sum, e)
			}
			g.AdvanceBy(out, n*g.elementBytes)
			g.AdvanceBy(rows.p, n*g.elementBytes)
		})
	}
	for n := len(sums); n > 0; n /= 2 {
		pass(sums[:n], whole, n*g.lanes())
	}
	pass(sums[:1], single, 1)
}

func (g *generator) addOuter() {
	const unrolled = 4
	keep, scale := g.scalar("keep"), g.scalar("scale")
	x, y := g.vec(), g.vec()
	sums := g.vecs(unrolled)
	m, left := g.param("m"), g.param("left")
	g.repeat(g.Param("left", true), func() {
		g.Broadcast(x, at(left))
		g.Do(mul, x, x, scale)
		g.AdvanceBy(left, g.elementBytes)
		right, rest := g.param("right"), g.Param("right", true)
		pass := func(sums []vec, e extent, n int) {
			g.consume(rest, n, func() {
				for i, sum := range sums {
					g.Load(sum, addr{base: m, offset: i * g.vectorBytes}, e)
					g.Load(y, addr{base: right, offset: i * g.vectorBytes}, e)
					g.Do(mul, sum, sum, keep)
					g.Do(mulAdd, sum, x, y)
					g.Store(addr{base: m, offset: i * g.vectorBytes}, sum, e)
				}
				g.AdvanceBy(m, n*g.elementBytes)
				g.AdvanceBy(right, n*g.elementBytes)
			})
		}
		pass(sums, whole, unrolled*g.lanes())
		pass(sums[:1], whole, g.lanes())
		pass(sums[:1], single, 1)
	})
}
