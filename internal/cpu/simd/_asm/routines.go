package main

import "math"

// routines are the float32 fields of simd.Routines. Their Go forms say what they do.
var routines = []struct {
	field, params string
	emit          func(*generator)
}{
	{"Affine", "z []F, stride, count int, bias []F, biasStride int, scale, peak []F", (*generator).affine},
	{"Softcap", "z []F, stride, count int, scale, peak []F", (*generator).softcap},
	{"ExpSum", "dst []F, dstStride int, z []F, stride, count int, ref, sum, dot []F", (*generator).expSum},
	{"Sum", "z []F, stride, count int, ref, sum []F", (*generator).onlySum},
	{
		"LogitGrad", "dst []F, dstStride int, z []F, stride, count int, ref, constant, linear, invCap []F",
		(*generator).logitGrad,
	},
	{"Diverge", "dst, a, b []F, stride, count int, ref, shift, constant, linear, sum, dot []F", (*generator).diverge},
	{"SoftmaxGrad", "d, p []F, stride, count int, scale []F", (*generator).softmaxGrad},
	{"Add", "dst, a, b []F", (*generator).add},
	{"AddScaled", "dst, a []F, scale float32", (*generator).addScaled},
	{"Scale", "dst []F, scale float32", (*generator).scale},
	{"Multiply", "dst, a, b []F, scale float32", (*generator).multiply},
	{"NormGrad", "dx, dWeight, dy, x []F, scale, shrink float32", (*generator).normGrad},
	{"SwiGLU", "y, gate, up []F", (*generator).swiGLU},
	{"SwiGLUGrad", "dGate, dUp, dy, gate, up []F", (*generator).swiGLUGrad},
	{"Rotate", "cos, sin, a, b []F, stride, count int", (*generator).rotate},
	{"AdamW", "param, m, v, grad []F, gradScale, beta1, gain1, beta2, gain2, keep, rate, eps float32", (*generator).adamW},
	{"GELU", "y, x []F", (*generator).gelu},
	{"GELUGrad", "dx, dy, x []F", (*generator).geluGrad},
	{"GELUTanh", "y, x []F", (*generator).geluTanh},
	{"GELUTanhGrad", "dx, dy, x []F", (*generator).geluTanhGrad},
	{"SiLU", "y, x []F", (*generator).siLU},
	{"SiLUGrad", "dx, dy, x []F", (*generator).siLUGrad},
	{"ReLU", "y, x []F", (*generator).reLU},
	{"ReLUGrad", "dx, dy, x []F", (*generator).reLUGrad},
	{"Dots", "out, x, rows []F, stride int", (*generator).dots},
	{"Transpose4", "dst []F, dstStride int, src []F, srcStride, blocks int", (*generator).transpose4},
	{"TransposeLanes", "dst []F, dstStride int, src []F, srcStride, blocks int", (*generator).transposeLanes},
	{"Widen", fromBF16Params, (*generator).widen},
	{"Zip", fromBF16Params, (*generator).zip},
	{"Round", toBF16Params, (*generator).round},
	{"Scores", "out, query, keys0, keys1, keys2, keys3 []F, stride int", (*generator).scores},
	{"AddWeighted", "sum, weights, rows []F, stride int", (*generator).addWeighted},
	{"AddOuter", "m, left, right []F, keep, scale float32", (*generator).addOuter},
}

// column is a slice that a routine walks down.
type column struct{ p, stride gpr }

func (g *generator) column(name, stride string) column {
	return column{g.param(name), g.stride(stride)}
}

// down runs body for each of count vectors of the columns.
func (g *generator) down(body func(), columns ...column) {
	g.repeat(g.param("count"), func() {
		body()
		g.step(columns)
	})
}

func (g *generator) step(columns []column) {
	for _, c := range columns {
		g.Advance(c.p, c.stride)
	}
}

// downWithPeak is down for a body that leaves the new z in y. Two maxima take
// turns, since one would have to wait for itself.
func (g *generator) downWithPeak(y vec, body func(), columns ...column) {
	peaks := g.vecs(2)
	count := g.param("count")
	for _, peak := range peaks {
		g.Move(peak, g.constant(float32(math.Inf(-1))))
	}
	for n := len(peaks); n > 0; n-- {
		g.consume(count, n, func() {
			for _, peak := range peaks[:n] {
				body()
				g.Store(at(columns[0].p), y, whole)
				g.Do(maximum, peak, y, peak)
				g.step(columns)
			}
		})
	}
	g.Do(maximum, peaks[0], peaks[0], peaks[1])
	g.Store(at(g.param("peak")), peaks[0], whole)
}

func (g *generator) affine() {
	z, bias := g.column("z", "stride"), g.column("bias", "biasStride")
	scale := g.perLane("scale")
	y := g.vec()
	b := g.vec()
	g.downWithPeak(y, func() {
		g.Load(y, at(z.p), whole)
		g.Broadcast(b, at(bias.p))
		g.Do(add, y, y, b)
		g.Do(mul, y, y, scale)
	}, z, bias)
}

func (g *generator) softcap() {
	const saturated = 40
	z := g.column("z", "stride")
	e := g.exponential(expm1Terms)
	scale := g.perLane("scale")
	y := g.vec()
	forbidden := g.vec()
	low := g.constant(-saturated)
	high := g.constant(saturated)
	largest := g.constant(math.MaxFloat32)
	zero := g.constant(0)
	two := g.constant(2)
	g.downWithPeak(y, func() {
		g.Load(y, at(z.p), whole)
		// Only −Inf is still negative after this sum.
		g.Do(add, forbidden, y, largest)
		g.Do(minimum, forbidden, zero, forbidden)

		// tanh(y) = m/(m + 2), with m = e^2y − 1.
		g.Do(add, y, y, y)
		g.Do(maximum, y, low, y)
		g.Do(minimum, y, high, y)
		m := e.expm1(y)
		g.Do(add, y, m, two)
		g.Do(div, y, m, y)
		g.Do(horner, y, scale, forbidden)
	}, z)
}

func (g *generator) expSum() {
	dst := g.column("dst", "dstStride")
	z := g.column("z", "stride")
	e := g.exponential(expTerms)
	ref := g.perLane("ref")
	x := g.vec()
	sums := g.zeros(2)
	low := g.constant(-expLimit)
	g.down(func() {
		g.Load(x, at(z.p), whole)
		g.Do(sub, x, x, ref)
		g.Do(maximum, x, low, x)
		e.addExp(sums[0], x)
		g.Do(mul, e.poly, e.poly, e.power)
		g.Store(at(dst.p), e.poly, whole)
		g.Do(mulAdd, sums[1], e.poly, x)
	}, dst, z)
	g.Store(at(g.param("sum")), sums[0], whole)
	g.Store(at(g.param("dot")), sums[1], whole)
}

func (g *generator) onlySum() {
	z := g.column("z", "stride")
	e := g.exponential(expTerms)
	ref := g.perLane("ref")
	x := g.vec()
	sum := g.zeros(1)[0]
	low := g.constant(-expLimit)
	g.down(func() {
		g.Load(x, at(z.p), whole)
		g.Do(sub, x, x, ref)
		g.Do(maximum, x, low, x)
		e.addExp(sum, x)
	}, z)
	g.Store(at(g.param("sum")), sum, whole)
}

func (g *generator) logitGrad() {
	dst := g.column("dst", "dstStride")
	z := g.column("z", "stride")
	e := g.exponential(expTerms)
	ref, constant, linear, invCap := g.perLane("ref"), g.perLane("constant"), g.perLane("linear"), g.perLane("invCap")
	x, t, derivative := g.vec(), g.vec(), g.vec()
	low := g.constant(-expLimit)
	lowest := g.constant(-math.MaxFloat32)
	zero := g.constant(0)
	g.down(func() {
		g.Load(t, at(z.p), whole)
		g.Do(sub, x, t, ref)
		g.Do(maximum, x, low, x)

		g.Do(maximum, t, lowest, t)
		g.Do(mul, t, t, invCap)
		g.Move(derivative, g.constant(1))
		g.Do(mulSub, derivative, t, t)
		g.Do(maximum, derivative, zero, derivative)

		p := e.exp(x)
		g.Do(horner, x, linear, constant)
		g.Do(mul, x, x, derivative)
		g.Do(mul, x, x, p)
		g.Store(at(dst.p), x, whole)
	}, dst, z)
}

func (g *generator) diverge() {
	dst := g.column("dst", "stride")
	a := g.column("a", "stride")
	b := g.column("b", "stride")
	e := g.exponential(expTerms)
	ref, shift, constant, linear := g.perLane("ref"), g.perLane("shift"), g.perLane("constant"), g.perLane("linear")
	x := g.vec()
	gap := g.vec()
	sums := g.zeros(2)
	low := g.constant(-expLimit)
	g.down(func() {
		g.Load(x, at(a.p), whole)
		g.Load(gap, at(b.p), whole)
		g.Do(sub, gap, x, gap)
		g.Do(add, gap, gap, shift)
		g.Do(sub, x, x, ref)
		g.Do(maximum, x, low, x)
		p := e.exp(x)
		g.Do(add, sums[0], sums[0], p)
		g.Do(mulAdd, sums[1], p, gap)
		g.Do(horner, gap, linear, constant)
		g.Do(mul, gap, gap, p)
		g.Store(at(dst.p), gap, whole)
	}, dst, a, b)
	g.Store(at(g.param("sum")), sums[0], whole)
	g.Store(at(g.param("dot")), sums[1], whole)
}

func (g *generator) softmaxGrad() {
	mean := g.zeros(1)[0]
	scale := g.perLane("scale")
	x := g.vec()
	y := g.vec()
	pass := func(body func(d gpr)) {
		d, p := g.column("d", "stride"), g.column("p", "stride")
		g.down(func() {
			g.Load(x, at(d.p), whole)
			g.Load(y, at(p.p), whole)
			body(d.p)
		}, d, p)
	}
	pass(func(gpr) { g.Do(mulAdd, mean, x, y) })
	pass(func(d gpr) {
		g.Do(sub, x, x, mean)
		g.Do(mul, x, x, y)
		g.Do(mul, x, x, scale)
		g.Store(at(d), x, whole)
	})
}
