package main

import "math"

// sigmoid must be called outside any loop. It returns what emits dst = 1/(1 + e^−x).
func (g *generator) sigmoid() func(dst, x vec) {
	e := g.exponential(expTerms)
	zero := g.constant(0)
	low := g.constant(-expLimit)
	high := g.constant(expLimit)
	return func(dst, x vec) {
		g.Do(sub, dst, zero, x)
		g.Do(maximum, dst, low, dst)
		g.Do(minimum, dst, high, dst)
		g.Do(add, dst, e.exp(dst), g.constant(1))
		g.Do(div, dst, g.constant(1), dst)
	}
}

func (g *generator) swiGLU() {
	y := g.output("y")
	gate := g.input("gate")
	up := g.input("up")
	sigmoid := g.sigmoid()
	g.along(func() {
		sigmoid(y.v, gate.v)
		g.Do(mul, y.v, y.v, gate.v)
		g.Do(mul, y.v, y.v, up.v)
	}, y, gate, up)
}

func (g *generator) swiGLUGrad() {
	dGate := g.output("dGate")
	dUp := g.output("dUp")
	dy := g.input("dy")
	gate := g.input("gate")
	up := g.input("up")
	sigmoid := g.sigmoid()
	s := g.vec()
	silu := g.vec()
	g.along(func() {
		sigmoid(s, gate.v)
		g.Do(mul, silu, gate.v, s)
		g.Do(mul, dUp.v, dy.v, silu)
		g.Do(sub, dGate.v, g.constant(1), s)
		g.Do(horner, dGate.v, silu, s)
		g.Do(mul, dGate.v, dGate.v, up.v)
		g.Do(mul, dGate.v, dGate.v, dy.v)
	}, dGate, dUp, dy, gate, up)
}

func (g *generator) siLU() {
	y := g.output("y")
	x := g.input("x")
	sigmoid := g.sigmoid()
	g.along(func() {
		sigmoid(y.v, x.v)
		g.Do(mul, y.v, y.v, x.v)
	}, y, x)
}

func (g *generator) siLUGrad() {
	dx := g.output("dx")
	dy := g.input("dy")
	x := g.input("x")
	sigmoid := g.sigmoid()
	s := g.vec()
	g.along(func() {
		sigmoid(s, x.v)
		g.Do(mul, x.v, x.v, s)
		g.sigmoidGrad(dx.v, dy.v, s, x.v)
	}, dx, dy, x)
}

// sigmoidGrad emits dx = dy·(s + (1 − s)·t): the gradient of x·s, where s = sigmoid(u) and t = x·s·du/dx.
func (g *generator) sigmoidGrad(dx, dy, s, t vec) {
	g.Do(sub, dx, g.constant(1), s)
	g.Do(horner, dx, t, s)
	g.Do(mul, dx, dx, dy)
}

func (g *generator) reLU() {
	y := g.output("y")
	x := g.input("x")
	zero := g.zeros(1)[0]
	g.along(func() { g.Do(maximum, y.v, zero, x.v) }, y, x)
}

func (g *generator) reLUGrad() {
	dx, dy, x := g.output("dx"), g.input("dy"), g.input("x")
	g.along(func() {
		g.Move(dx.v, dy.v)
		g.KeepIfPositive(dx.v, x.v)
	}, dx, dy, x)
}

// With tanh, GELU is x·sigmoid(x·(geluLinear + geluCubic·x²)). At ±geluLimit the
// sigmoid is within 1e-28 of 1 or 0, and not yet a denormal, which would be slow.
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = 0.044715 * geluLinear
	geluLimit  = 9
)

// geluGate must be called outside any loop. It returns what raises x to −geluLimit,
// sets s to its sigmoid above, and sets limited to x lowered to geluLimit.
func (g *generator) geluGate() func(s, limited, x vec) {
	sigmoid := g.sigmoid()
	low := g.constant(-geluLimit)
	high := g.constant(geluLimit)
	linear, cubic := g.constant(geluLinear), g.constant(geluCubic)
	return func(s, limited, x vec) {
		g.Do(maximum, x, low, x)
		g.Do(minimum, limited, high, x)
		g.Do(mul, s, limited, cubic)
		g.Do(horner, s, limited, linear)
		g.Do(mul, s, s, limited)
		sigmoid(s, s)
	}
}

func (g *generator) geluTanh() {
	y := g.output("y")
	x := g.input("x")
	gate := g.geluGate()
	limited := g.vec()
	g.along(func() {
		gate(y.v, limited, x.v)
		g.Do(mul, y.v, y.v, x.v)
	}, y, x)
}

func (g *generator) geluTanhGrad() {
	dx := g.output("dx")
	dy := g.input("dy")
	x := g.input("x")
	gate := g.geluGate()
	s := g.vec()
	limited := g.vec()
	quadratic := g.constant(3 * geluCubic)
	g.along(func() {
		gate(s, limited, x.v)
		g.Do(mul, x.v, limited, quadratic)
		g.Do(horner, x.v, limited, g.constant(geluLinear))
		g.Do(mul, x.v, x.v, limited)
		g.Do(mul, x.v, x.v, s)
		g.sigmoidGrad(dx.v, dy.v, s, x.v)
	}, dx, dy, x)
}

// For 0 ≤ a ≤ tailLimit, the normal distribution has Φ(−a) = e^(−a²/2)·t·P(t), with
// t = 1/(1 + tailScale·a). tailTerms are a least-squares fit of P at Chebyshev
// points, highest power first, with a relative error of 1.5e-7 before rounding.
const (
	tailScale = 0.3015625
	tailLimit = 14 // where the exponential is exactly 0
)

var tailTerms = []float32{
	0.0364917687, -0.157816528, 0.202849107, -0.0511591102, 0.127342043, 0.100704379, 0.121333378, 0.120254974,
}

// normalTail must be called outside any loop. It returns what sets a = |x|, up to
// tailLimit, and ratio = Φ(−a)/bell, and returns the register of bell = e^(−a²/2).
func (g *generator) normalTail() func(a, ratio, x vec) (bell vec) {
	e := g.exponential(expTerms)
	t := g.vec()
	zero := g.constant(0)
	limit := g.constant(tailLimit)
	scale := g.constant(tailScale)
	half := g.constant(-0.5)
	low := g.constant(-expLimit)
	for _, c := range tailTerms {
		g.constant(c)
	}
	return func(a, ratio, x vec) vec {
		g.Do(sub, a, zero, x)
		g.Do(maximum, a, a, x)
		g.Do(minimum, a, limit, a)
		g.Move(t, g.constant(1))
		g.Do(mulAdd, t, a, scale)
		g.Do(div, t, g.constant(1), t)
		g.polynomial(ratio, t, tailTerms)
		g.Do(mul, ratio, ratio, t)
		g.Do(mul, t, a, half)
		g.Do(mul, t, t, a)
		g.Do(maximum, t, low, t)
		return e.exp(t)
	}
}

// gelu is max(x, 0) − |x|·Φ(−|x|), which keeps small results accurate.
func (g *generator) gelu() {
	y := g.output("y")
	x := g.input("x")
	tail := g.normalTail()
	a := g.vec()
	ratio := g.vec()
	g.along(func() {
		bell := tail(a, ratio, x.v)
		g.Do(mul, ratio, ratio, a)
		g.Do(maximum, y.v, g.constant(0), x.v)
		g.Do(mulSub, y.v, ratio, bell)
	}, y, x)
}

// geluGrad works out the derivative at −|x|. That at |x| is 1 less it.
func (g *generator) geluGrad() {
	dx := g.output("dx")
	dy := g.input("dy")
	x := g.input("x")
	tail := g.normalTail()
	a := g.vec()
	ratio := g.vec()
	density := g.constant(1 / (math.Sqrt2 * math.SqrtPi))
	g.along(func() {
		bell := tail(a, ratio, x.v)
		g.Do(mulSub, ratio, a, density)
		g.Do(mul, ratio, ratio, bell)
		g.Do(sub, dx.v, g.constant(1), ratio)
		g.Do(sub, dx.v, dx.v, ratio)
		g.KeepIfPositive(dx.v, x.v)
		g.Do(add, dx.v, dx.v, ratio)
		g.Do(mul, dx.v, dx.v, dy.v)
	}, dx, dy, x)
}
