package formula

import (
	"math"
	"math/big"
	"math/cmplx"
)

// smooth are the functions that are computed in float64.
var smooth = map[string]func(complex128) complex128{
	`\sin`: cmplx.Sin, `\cos`: cmplx.Cos, `\tan`: cmplx.Tan, `\cot`: cmplx.Cot,
	`\arcsin`: cmplx.Asin, `\arccos`: cmplx.Acos, `\arctan`: cmplx.Atan,
	`\sinh`: cmplx.Sinh, `\cosh`: cmplx.Cosh, `\tanh`: cmplx.Tanh,
	`\exp`: cmplx.Exp, `\ln`: cmplx.Log,

	`\sec`: func(z complex128) complex128 { return 1 / cmplx.Cos(z) },
	`\csc`: func(z complex128) complex128 { return 1 / cmplx.Sin(z) },
}

func isFunction(name string) bool {
	return smooth[name] != nil || name == `\log` || name == `\abs` || name == `\floor` || name == `\ceil`
}

func (c *calculator) function(name string, x *number) *number {
	switch {
	case !c.afford(x):
		return nil
	case name == `\floor`:
		return floor(x)
	case name == `\ceil`:
		return floor(x.negative()).negative()
	case name == `\abs` && x.isReal():
		return &number{new(big.Rat).Abs(x.re), zero, x.err}
	case name == `\abs`:
		return c.squareRoot(c.multiply(x, &number{x.re, new(big.Rat).Neg(x.im), x.err}))
	case name == `\exp` && real(x.float()) < -700: // it would be taken for 0
		return nil
	}
	return c.approximate(smooth[name], x)
}

// approximate bounds the error of f(x) by how far f moves when x moves by its own.
func (c *calculator) approximate(f func(complex128) complex128, x *number) *number {
	if !c.afford(x) || !c.spend(60) {
		return nil
	}
	z := x.float()
	if z == 0 && !x.isZero() {
		return nil
	}
	y := f(z)
	if cmplx.IsNaN(y) || cmplx.IsInf(y) {
		return nil
	}
	step := complex(x.err+rounding*cmplx.Abs(z), 0)
	err := 2*cmplx.Abs(f(z+step)-y) + 4*rounding*cmplx.Abs(y)
	c.leftReals = c.leftReals || x.isReal() && imag(y) != 0
	return bounded(&number{new(big.Rat).SetFloat64(real(y)), new(big.Rat).SetFloat64(imag(y)), err})
}

// floor has no value for a number whose error reaches across an integer.
func floor(x *number) *number {
	if !x.isReal() {
		return nil
	}
	whole := new(big.Rat).SetInt(new(big.Int).Div(x.re.Num(), x.re.Denom()))
	if x.err > 0 {
		fraction, _ := new(big.Rat).Sub(x.re, whole).Float64()
		if min(fraction, 1-fraction) <= x.err {
			return nil
		}
	}
	return exact(whole)
}

func (c *calculator) power(base, exponent *number) *number {
	if !c.afford(base, exponent) {
		return nil
	}
	if n, ok := exponent.small(); ok {
		return c.integerPower(base, n)
	}
	if twice, ok := exact(times(exponent.re, big.NewRat(2, 1))).small(); ok && exponent.isRational() {
		return c.integerPower(c.squareRoot(base), twice)
	}
	return c.function(`\exp`, c.multiply(exponent, c.function(`\ln`, base)))
}

func (c *calculator) integerPower(base *number, n int) *number {
	switch {
	case base == nil || n == 0 && base.isZero():
		return nil
	case n < 0:
		return c.invert(c.integerPower(base, -n))
	case n == 0:
		return one
	case n == 1:
		return base
	}
	half := c.integerPower(base, n/2)
	result := c.multiply(half, half)
	if n%2 == 1 {
		return c.multiply(result, base)
	}
	return result
}

// root is the real one of a negative number, if the degree is odd.
func (c *calculator) root(x, degree *number) *number {
	if x == nil || degree == nil {
		return nil
	}
	if n, ok := degree.small(); ok && n%2 == 1 && x.isReal() && x.re.Sign() < 0 {
		return c.root(x.negative(), degree).negative()
	}
	return c.power(x, c.invert(degree))
}

func (c *calculator) squareRoot(x *number) *number {
	switch {
	case !c.afford(x) || !c.spend(100):
		return nil
	case !x.isReal():
		return c.approximate(cmplx.Sqrt, x)
	case x.re.Sign() < 0:
		c.leftReals = true
		return c.multiply(constants["i"], c.squareRoot(x.negative()))
	}
	// √(a/b) is √(ab·4ⁿ) / (b·2ⁿ), and is exact if that integer is a square.
	square := new(big.Int).Mul(x.re.Num(), x.re.Denom())
	square.Lsh(square, 2*rootBits)
	if !c.spend(square.BitLen() * square.BitLen() / 8192) {
		return nil
	}
	top := new(big.Int).Sqrt(square)
	root := exact(new(big.Rat).SetFrac(top, new(big.Int).Lsh(x.re.Denom(), rootBits)))
	if x.err > 0 || new(big.Int).Mul(top, top).Cmp(square) != 0 {
		root.err = math.Ldexp(root.size(), -rootBits) + min(x.err/root.size(), math.Sqrt(x.err))
	}
	return bounded(root)
}

// maxFactors bounds a factorial, or a binomial coefficient's lower index.
const maxFactors = 1000

func (c *calculator) factorial(x *number) *number {
	if x == nil || !x.isReal() {
		return nil
	}
	n, ok := x.small()
	if !ok { // at the points that stand for a variable
		return c.approximate(func(z complex128) complex128 { return complex(math.Gamma(real(z)+1), 0) }, x)
	}
	if n < 0 || n > maxFactors || !c.spend(2*n) {
		return nil
	}
	return exact(new(big.Rat).SetInt(new(big.Int).MulRange(1, int64(n))))
}

func (c *calculator) binomial(n, k *number) *number {
	if n == nil || k == nil {
		return nil
	}
	count, ok := k.small()
	if !ok || count < 0 || count > maxFactors {
		return c.divide(c.factorial(n), c.multiply(c.factorial(k), c.factorial(c.add(n, k.negative()))))
	}
	product := one
	for i := 0; i < count && product != nil; i++ {
		product = c.multiply(product, c.add(n, exact(big.NewRat(int64(-i), 1))))
	}
	return c.divide(product, c.factorial(k))
}
