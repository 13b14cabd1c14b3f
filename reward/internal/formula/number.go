package formula

import (
	"math"
	"math/big"
	"math/cmplx"
)

// number is a complex number with rational parts, and a bound on its distance from the true value,
// which is 0 until a root or another function has been taken. nil stands for no value, and spreads.
type number struct {
	re, im *big.Rat
	err    float64
}

const (
	rootBits = 160   // the precision of square roots, π and e
	rounding = 1e-15 // relative, of a function in float64
)

var (
	zero = new(big.Rat)
	one  = exact(big.NewRat(1, 1))

	constants = map[string]*number{
		`\pi`: decimal("3.14159265358979323846264338327950288419716939937510", 1e-50),
		"e":   decimal("2.71828182845904523536028747135266249775724709369995", 1e-50),
		"i":   {re: zero, im: big.NewRat(1, 1)},
	}
)

func exact(r *big.Rat) *number { return &number{re: r, im: zero} }

func decimal(text string, err float64) *number {
	r, _ := new(big.Rat).SetString(text)
	return &number{r, zero, err}
}

func (x *number) isReal() bool     { return x.im.Sign() == 0 }
func (x *number) isRational() bool { return x.isReal() && x.err == 0 }
func (x *number) isZero() bool     { return x.isReal() && x.re.Sign() == 0 }

// small returns the value of an integer that an int32 holds.
func (x *number) small() (n int, ok bool) {
	if !x.isRational() || !x.re.IsInt() || x.re.Num().BitLen() > 31 {
		return 0, false
	}
	return int(x.re.Num().Int64()), true
}

func (x *number) bits() int {
	return x.re.Num().BitLen() + x.re.Denom().BitLen() + x.im.Num().BitLen() + x.im.Denom().BitLen()
}

func (x *number) float() complex128 {
	re, _ := x.re.Float64()
	im, _ := x.im.Float64()
	return complex(re, im)
}

func (x *number) size() float64 { return cmplx.Abs(x.float()) }

func (x *number) negative() *number {
	if x == nil {
		return nil
	}
	return &number{new(big.Rat).Neg(x.re), new(big.Rat).Neg(x.im), x.err}
}

// calculator does arithmetic until it has done too much.
type calculator struct {
	work      int
	leftReals bool // a root or a function of a real number was not real
}

// spend counts work, and reports whether it is within the limit.
func (c *calculator) spend(work int) bool {
	c.work += work
	return c.work <= maxWork
}

// afford counts one operation on rationals, whose time is mostly that of a greatest common divisor.
func (c *calculator) afford(operands ...*number) bool {
	bits, parts := 0, 1
	for _, x := range operands {
		if x == nil {
			return false
		}
		bits += x.bits()
		if !x.isReal() {
			parts = 6
		}
	}
	words := bits / 64
	return bits <= maxBits && c.spend(parts*(12+8*words+words*words/16))
}

func (c *calculator) add(x, y *number) *number {
	if !c.afford(x, y) {
		return nil
	}
	sum := &number{new(big.Rat).Add(x.re, y.re), x.im, x.err + y.err}
	if !y.isReal() {
		sum.im = new(big.Rat).Add(x.im, y.im)
	}
	return sum
}

func times(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

func (c *calculator) multiply(x, y *number) *number {
	if !c.afford(x, y) {
		return nil
	}
	product := exact(times(x.re, y.re))
	if !x.isReal() || !y.isReal() {
		product.re.Sub(product.re, times(x.im, y.im))
		product.im = new(big.Rat).Add(times(x.re, y.im), times(x.im, y.re))
	}
	if x.err > 0 || y.err > 0 {
		product.err = x.size()*y.err + y.size()*x.err + x.err*y.err
	}
	return bounded(product)
}

func bounded(x *number) *number {
	if math.IsNaN(x.err) || math.IsInf(x.err, 0) {
		return nil
	}
	return x
}

func (c *calculator) invert(x *number) *number {
	if !c.afford(x) || x.isZero() || x.err > 0 && x.err > x.size()/2 {
		return nil
	}
	var inverse *number
	if x.isReal() {
		inverse = exact(new(big.Rat).Inv(x.re))
	} else {
		conjugate := &number{re: x.re, im: new(big.Rat).Neg(x.im)}
		inverse = c.divide(conjugate, c.multiply(conjugate, &number{re: x.re, im: x.im}))
	}
	if inverse == nil || x.err == 0 {
		return inverse
	}
	inverse.err = 2 * x.err / x.size() / x.size()
	return bounded(inverse)
}

func (c *calculator) divide(x, y *number) *number { return c.multiply(x, c.invert(y)) }

// equal reports whether two numbers agree within their errors, if those are small enough to tell.
func (c *calculator) equal(x, y *number) bool {
	if x == nil || y == nil {
		return false
	}
	if x.err == 0 && y.err == 0 {
		return c.spend(1+x.bits()/512) && identical(x.re, y.re) && identical(x.im, y.im)
	}
	difference := c.add(x, y.negative())
	if difference == nil || difference.size() > difference.err {
		return false
	}
	if x.isZero() && x.err == 0 || y.isZero() && y.err == 0 {
		return difference.err < 1e-12
	}
	return difference.err < 1e-9*min(x.size(), y.size())
}

func identical(a, b *big.Rat) bool { return a.Num().Cmp(b.Num()) == 0 && a.Denom().Cmp(b.Denom()) == 0 }
