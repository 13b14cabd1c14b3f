package main

import "math"

const (
	// rounder leaves round(x) + 127, the exponent field of 2^round(x), in the low bits of x + rounder.
	rounder = 3<<22 + 127

	// expLimit rounds to an exponent field of 0 or 254: exp(−expLimit) is exactly 0, and exp(expLimit) is finite.
	expLimit = 88
)

// These are least-squares fits of (2^f − 1)/f at Chebyshev points of [−½, ½],
// highest power first. Before rounding, the first leaves 2^f with a relative
// error of 1.0e-7, and the second 2^f − 1 with one of 1.1e-8.
var (
	expTerms   = []float32{1.32186725e-3, 9.67169794e-3, 5.55089295e-2, 2.40222380e-1, 6.93146856e-1}
	expm1Terms = []float32{1.53952528e-4, 1.33907002e-3, 9.61826322e-3, 5.55035752e-2, 2.40226496e-1, 6.93147188e-1}
)

// exponential holds the registers for computing e^x as power·(1 + f·poly).
type exponential struct {
	*generator
	terms          []float32
	power, f, poly vec
}

// exponential must be called outside any loop.
func (g *generator) exponential(terms []float32) exponential {
	for _, c := range append([]float32{rounder, math.Log2E, 1}, terms...) {
		g.constant(c)
	}
	return exponential{g, terms, g.vec(), g.vec(), g.vec()}
}

// reduce sets the registers for an x within ±expLimit.
func (e exponential) reduce(x vec) {
	e.Move(e.power, e.constant(rounder))
	e.Do(mulAdd, e.power, x, e.constant(math.Log2E))
	e.Do(sub, e.f, e.constant(rounder), e.power)
	e.Do(mulAdd, e.f, x, e.constant(math.Log2E))
	e.Shift(e.power, e.power, 23)
	e.polynomial(e.poly, e.f, e.terms)
}

// polynomial evaluates terms, highest power first, at x.
func (g *generator) polynomial(dst, x vec, terms []float32) {
	g.Move(dst, g.constant(terms[0]))
	for _, c := range terms[1:] {
		g.Do(horner, dst, x, g.constant(c))
	}
}

// factor leaves e^x as power·poly.
func (e exponential) factor(x vec) {
	e.reduce(x)
	e.Do(horner, e.poly, e.f, e.constant(1))
}

// exp returns the register that holds e^x.
func (e exponential) exp(x vec) vec {
	e.factor(x)
	e.Do(mul, e.poly, e.poly, e.power)
	return e.poly
}

// addExp adds e^x to sum, and leaves it as power·poly.
func (e exponential) addExp(sum, x vec) {
	e.factor(x)
	e.Do(mulAdd, sum, e.poly, e.power)
}

// expm1 is exp for e^x − 1, and is accurate near 0.
func (e exponential) expm1(x vec) vec {
	e.reduce(x)
	e.Do(mul, e.poly, e.poly, e.f)
	e.Do(sub, e.f, e.power, e.constant(1))
	e.Do(mulAdd, e.f, e.poly, e.power)
	return e.f
}
