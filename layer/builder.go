package layer

import (
	"fmt"
	"math/rand/v2"

	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/program"
)

// Architecture is a model without its weights.
type Architecture interface {
	Build(b *Builder) Output
}

// Func is an Architecture that is a plain function.
type Func func(b *Builder) Output

// Build calls f.
func (f Func) Build(b *Builder) Output { return f(b) }

// Output is the end of a model.
type Output struct {
	Hidden Value

	// Head [vocabulary, width of Hidden] and HeadBias [vocabulary] turn Hidden into
	// logits. Head may be the embedding. A model without one cannot generate.
	Head, HeadBias Param

	// The logits are multiplied by Scale, and then become Softcap·tanh(logit/Softcap),
	// in training and in generation alike. 0 leaves either step out.
	Scale, Softcap float64

	// EndTokens are the tokens that end a text, at which generation stops by default.
	EndTokens []int

	// Context is the most tokens in a sequence. A model that starts from
	// [Builder.Input] may leave it 0, for no limit.
	Context int
}

// Builder records the layers of a model. nn.Build makes one.
type Builder program.Scope

// Value is the result of a layer, with a row for each token.
type Value program.Handle[program.Value]

// Param is a parameter: a tensor of one to three axes that the model learns.
type Param program.Handle[params.Tensor]

func (v Value) get() *program.Value  { return program.Handle[program.Value](v).Get() }
func (p Param) get() *params.Tensor  { return program.Handle[params.Tensor](p).Get() }
func valueOf(v *program.Value) Value { return Value(program.HandleOf(v)) }

// Width returns the number of elements in a row. After a mistake it is 0.
func (v Value) Width() int {
	if v.get() == nil {
		return 0
	}
	return v.get().Width
}

// String gives the width and the layer that v comes from.
func (v Value) String() string {
	if v.get() == nil {
		return "no value"
	}
	return fmt.Sprintf("width %d (from %s)", v.Width(), v.get().From)
}

func (b *Builder) scope() *program.Scope { return (*program.Scope)(b) }

// enter starts a layer.
func (b *Builder) enter(name string, inputs ...Value) *program.Tracer {
	return b.scope().Enter(name, valuesOf(inputs)...)
}

func valuesOf(inputs []Value) (values []*program.Value) {
	for _, x := range inputs {
		values = append(values, x.get())
	}
	return values
}

// Block returns a builder for block i of a list, such as "model.layers". The names
// of its layers start with "model.layers.0." and so on. A block is what
// nn.Model.SetRecompute computes again, and what nn.Model.Apply applies.
func (b *Builder) Block(list string, i int) *Builder {
	return (*Builder)(b.scope().Block(fmt.Sprintf("%s.%d", list, i)))
}

// Sharing returns a builder whose layers may repeat the names of earlier ones, and then
// use the same parameters. Otherwise a name that is used twice is a mistake.
func (b *Builder) Sharing() *Builder { return (*Builder)(b.scope().Sharing()) }

// Errorf reports a mistake that the architecture has found, such as a bad size.
func (b *Builder) Errorf(format string, args ...any) { b.enter("").Require(false, format, args...) }

// Param declares a parameter. Most layers declare their own.
func (b *Builder) Param(name string, shape ...int) Param {
	return Param(program.HandleOf(b.enter(name).Declare("", b.scope().Init(defaultInit), shape...)))
}

// Init gives a parameter its first values. It must draw from random alone, so that
// a seed decides them.
type Init func(values []float32, random *rand.Rand)

var defaultInit = Normal(0.02) // as in GPT-2 and Llama

// WithInit returns a builder whose parameters start as init says. Without it they
// are Normal(0.02), and the weights of norms are 1. Biases always start at 0.
func (b *Builder) WithInit(init Init) *Builder { return (*Builder)(b.scope().WithInit(init)) }

// Normal draws from a normal distribution around 0.
func Normal(deviation float64) Init {
	return func(values []float32, random *rand.Rand) {
		for i := range values {
			values[i] = float32(deviation * random.NormFloat64())
		}
	}
}

// Constant sets every element to x.
func Constant(x float64) Init {
	return func(values []float32, _ *rand.Rand) {
		for i := range values {
			values[i] = float32(x)
		}
	}
}
