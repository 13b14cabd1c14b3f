package layer

import (
	"slices"

	"github.com/logitless/logitless/internal/program"
)

// LinearOption changes a linear layer. The zero value changes nothing.
type LinearOption int

// The options of [Builder.Linear].
const (
	Bias       LinearOption = iota + 1 // add the vector NAME.bias
	Transposed                         // store the weight as [inputs, outputs], as GPT-2 does
)

// Linear multiplies each row of x by the matrix NAME.weight [width, width of x].
//
// Linear layers of one input that are declared one after another, such as q, k and
// v, run as one product.
func (b *Builder) Linear(name string, x Value, width int, opts ...LinearOption) Value {
	t := b.enter(name, x)
	for _, opt := range opts {
		t.Require(opt >= 0 && opt <= Transposed, "it has the unknown option %d", opt)
	}
	if !isWidth(t, width) {
		return Value{}
	}
	l := program.Linear{Transposed: slices.Contains(opts, Transposed)}
	shape := []int{width, x.Width()}
	if l.Transposed {
		slices.Reverse(shape)
	}
	l.Weight = t.Declare(".weight", b.scope().Init(defaultInit), shape...)
	if slices.Contains(opts, Bias) {
		l.Bias = t.Declare(".bias", Constant(0), width)
	}
	if t.Err != nil {
		return Value{}
	}
	return valueOf(t.Linear(l, x.get()))
}
