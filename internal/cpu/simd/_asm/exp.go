package main

import "math"

const (
	// rounder leaves round(x) + 127, the exponent field of 2^round(x), in the low bits of x + rounder.
	rounder = 3<<22 + 127

	// expLimit rounds to an exponent field of 0 or 254: exp(−expLimit) is exactly 0, and exp(expLimit) is finite.
	expLimit = 88
)

// expTerms is a least-squares fit of (2^f − 1)/f at Chebyshev points of
// [−½, ½], highest power first. Its relative error is 1.1e-8 before rounding.
var expTerms = []float32{1.53952528e-4, 1.33907002e-3, 9.61826322e-3, 5.55035752e-2, 2.40226496e-1, 6.93147188e-1}

// exponential holds the registers for computing e^x as power·(1 + f·poly).
type exponential struct {
	*generator
	power, f, poly vec
}

// exponential must be called outside any loop.
func (g *generator) exponential() exponential {
	for _, c := range append([]float32{rounder, math.Log2E, 1}, expTerms...) {
		g.constant(c)
	}
	return exponential{g, g.vec(), g.vec(), g.vec()}
}

func (e exponential) reduce(x vec) {
	e.Move(e.power, e.constant(rounder))
	e.Do(mulAdd, e.power, x, e.constant(math.Log2E))
	e.Do(sub, e.f, e.constant(rounder), e.power)
	e.Do(mulAdd, e.f, x, e.constant(math.Log2E))
	e.ToExponent(e.power)
	e.Move(e.poly, e.constant(expTerms[0]))
	for _, c := range expTerms[1:] {
		e.Do(horner, e.poly, e.f, e.constant(c))
	}
}

// exp returns the register that holds e^x, for x within ±expLimit.
func (e exponential) exp(x vec) vec {
	e.reduce(x)
	e.Do(horner, e.poly, e.f, e.constant(1))
	e.Do(mul, e.poly, e.poly, e.power)
	return e.poly
}

// expm1 is exp for e^x − 1, and is accurate near 0.
func (e exponential) expm1(x vec) vec {
	e.reduce(x)
	e.Do(mul, e.poly, e.poly, e.f)
	e.Do(sub, e.f, e.power, e.constant(1))
	e.Do(mulAdd, e.f, e.poly, e.power)
	return e.f
}
