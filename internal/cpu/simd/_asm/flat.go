package main

// streamAhead is how many bytes early an elementwise routine fetches. The processor's
// own fetching falls behind where the arithmetic is long.
const streamAhead = 32 * cacheLine

// operand is a slice of an elementwise routine, with a register for its elements.
type operand struct {
	name        string
	v           vec
	load, store bool
	skip        gpr // bytes at its start, unless 0
}

func (g *generator) input(name string) operand  { return operand{name, g.vec(), true, false, 0} }
func (g *generator) output(name string) operand { return operand{name, g.vec(), false, true, 0} }
func (g *generator) update(name string) operand { return operand{name, g.vec(), true, true, 0} }

// along runs body on whole vectors and then on single elements, with the same
// arithmetic, for the length of the first operand.
func (g *generator) along(body func(), operands ...operand) {
	left := g.Param(operands[0].name, true)
	var pointers []gpr
	for _, o := range operands {
		p := g.param(o.name)
		if o.skip != 0 {
			g.Advance(p, o.skip)
		}
		pointers = append(pointers, p)
	}
	pass := func(e extent, n int) {
		g.consume(left, n, func() {
			for i, o := range operands {
				if o.load {
					g.Load(o.v, at(pointers[i]), e)
				}
				if e == whole {
					g.Prefetch(addr{base: pointers[i], offset: streamAhead}, true)
				}
			}
			body()
			for i, o := range operands {
				if o.store {
					g.Store(at(pointers[i]), o.v, e)
				}
				g.AdvanceBy(pointers[i], n*g.elementBytes)
			}
		})
	}
	pass(whole, g.lanes())
	pass(single, 1)
}

func (g *generator) add() {
	dst, a, b := g.output("dst"), g.input("a"), g.input("b")
	g.along(func() { g.Do(add, dst.v, a.v, b.v) }, dst, a, b)
}

func (g *generator) addScaled() {
	dst := g.update("dst")
	a := g.input("a")
	scale := g.scalar("scale")
	g.along(func() { g.Do(mulAdd, dst.v, a.v, scale) }, dst, a)
}

func (g *generator) scale() {
	dst := g.update("dst")
	scale := g.scalar("scale")
	g.along(func() { g.Do(mul, dst.v, dst.v, scale) }, dst)
}

func (g *generator) multiply() {
	dst := g.output("dst")
	a := g.input("a")
	b := g.input("b")
	scale := g.scalar("scale")
	g.along(func() {
		g.Do(mul, dst.v, a.v, scale)
		g.Do(mul, dst.v, dst.v, b.v)
	}, dst, a, b)
}

func (g *generator) normGrad() {
	dx, dWeight, dy, x := g.update("dx"), g.update("dWeight"), g.input("dy"), g.input("x")
	scale, shrink := g.scalar("scale"), g.scalar("shrink")
	g.along(func() {
		g.Do(mulSub, dx.v, x.v, shrink)
		g.Do(mul, x.v, x.v, scale)
		g.Do(mulAdd, dWeight.v, x.v, dy.v)
	}, dx, dWeight, dy, x)
}

func (g *generator) rotate() {
	a := g.update("a")
	b := g.update("b")
	cos := g.input("cos")
	sin := g.input("sin")
	t := g.vec()
	skip := column{g.Integer(0), g.stride("stride")}
	a.skip, b.skip = skip.p, skip.p
	g.down(func() {
		g.along(func() {
			g.Do(mul, t, a.v, sin.v)
			g.Do(mul, a.v, a.v, cos.v)
			g.Do(mulSub, a.v, b.v, sin.v)
			g.Do(horner, b.v, cos.v, t)
		}, cos, sin, a, b)
	}, skip)
}

func (g *generator) adamW() {
	param := g.update("param")
	m := g.update("m")
	v := g.update("v")
	grad := g.input("grad")
	t := g.vec()
	gradScale, keep, rate, eps := g.scalar("gradScale"), g.scalar("keep"), g.scalar("rate"), g.scalar("eps")
	beta1, gain1, beta2, gain2 := g.scalar("beta1"), g.scalar("gain1"), g.scalar("beta2"), g.scalar("gain2")
	g.along(func() {
		g.Do(mul, grad.v, grad.v, gradScale)
		g.Do(mul, m.v, m.v, beta1)
		g.Do(mulAdd, m.v, grad.v, gain1)
		g.Do(mul, t, grad.v, gain2)
		g.Do(mul, v.v, v.v, beta2)
		g.Do(mulAdd, v.v, t, grad.v)
		g.Sqrt(t, v.v)
		g.Do(add, t, t, eps)
		g.Do(div, t, m.v, t)
		g.Do(mul, param.v, param.v, keep)
		g.Do(mulSub, param.v, t, rate)
	}, param, m, v, grad)
}

func (g *generator) dots() {
	out := g.param("out")
	rows := g.column("rows", "stride")
	start, length := g.param("x"), g.Param("x", true)
	a, b := g.vec(), g.vec()
	g.consume(g.Param("out", true), 1, func() {
		x := g.Copy(start)
		y := g.Copy(rows.p)
		left := g.Copy(length)
		sums := g.zeros(4)
		pass := func(sums []vec, e extent, n int) {
			g.consume(left, n, func() {
				for i, sum := range sums {
					g.Load(a, addr{base: x, offset: i * g.vectorBytes}, e)
					g.Load(b, addr{base: y, offset: i * g.vectorBytes}, e)
					g.Do(mulAdd, sum, a, b)
				}
				g.AdvanceBy(x, n*g.elementBytes)
				g.AdvanceBy(y, n*g.elementBytes)
			})
		}
		pass(sums, whole, len(sums)*g.lanes())
		pass(sums[:1], whole, g.lanes())
		pass(sums[1:2], single, 1)
		g.Do(add, sums[0], sums[0], sums[1])
		g.Do(add, sums[2], sums[2], sums[3])
		g.Do(add, sums[0], sums[0], sums[2])
		g.SumLanes(sums[0], a)
		g.Store(at(out), sums[0], single)
		g.AdvanceBy(out, g.elementBytes)
		g.Advance(rows.p, rows.stride)
	})
}
