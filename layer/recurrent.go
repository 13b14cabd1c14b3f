package layer

import (
	"math"
	"math/rand/v2"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
)

// Convolution mixes each column of x with the same column of the positions before, so that it sees
// 2 to 4 taps in all. Its weight is NAME.weight [width, 1, taps], with the current position last,
// as in PyTorch's Conv1d with a group for each channel. Its one option is [Bias].
func (b *Builder) Convolution(name string, x Value, taps int, opts ...LinearOption) Value {
	t := b.enter(name, x)
	t.Require(taps >= 2 && taps <= kernel.MaxTaps, "it has %d taps, want 2 to %d", taps, kernel.MaxTaps)
	biased := false
	for _, opt := range opts {
		t.Require(opt == 0 || opt == Bias, "it has the option %d, but takes only Bias", opt)
		biased = biased || opt == Bias
	}
	weight := t.Declare(".weight", b.scope().Init(defaultInit), x.Width(), 1, taps)
	if t.Err != nil {
		return Value{}
	}
	y := valueOf(t.Convolution(x.get(), weight))
	if !biased {
		return y
	}
	return b.Add(y, b.Repeat(b.WithInit(Constant(0)).Param(name+".bias", x.Width())))
}

// Delta is the inputs of [Builder.DeltaRule].
type Delta struct {
	Q, K, V  Value
	KeyHeads int // of Q and K; each serves a group of neighbouring heads of V

	// These have an element for each head of V.
	Step, Write Value
}

// DeltaRule is the gated delta rule (arXiv 2412.06464), which remembers a sequence in a matrix S for each
// head of V. Heads have at most 128 elements, and those of Q and K are first scaled to length 1. At each position,
//
//	S ← S·exp(−exp(NAME.A_log)·softplus(Step + NAME.dt_bias))
//	S ← S + k·sigmoid(Write)·(v − Sᵀk)ᵀ
//
// and the result is Sᵀq, divided by the square root of the size of q.
func (b *Builder) DeltaRule(name string, in Delta) Value {
	t := b.enter(name, in.Q, in.K, in.V, in.Step, in.Write)
	shape, ok := in.shape(t)
	if !ok {
		return Value{}
	}
	rule := program.DeltaRule{
		DeltaShape: shape,
		StepBias:   t.Declare(".dt_bias", b.scope().Init(slowSteps), shape.Heads),
		LogRate:    t.Declare(".A_log", b.scope().Init(logRates), shape.Heads),
	}
	if t.Err != nil {
		return Value{}
	}
	return valueOf(t.DeltaRule(in.Q.get(), in.K.get(), in.V.get(), in.Step.get(), in.Write.get(), rule))
}

func (in Delta) shape(t *program.Tracer) (s kernel.DeltaShape, ok bool) {
	const mostHeads = 1 << 10
	s = kernel.DeltaShape{Heads: in.Step.Width(), KeyHeads: in.KeyHeads}
	t.Require(in.Q.Width() == in.K.Width(), "Q has %v and K has %v, want equal widths", in.Q, in.K)
	t.Require(in.Write.Width() == s.Heads, "Step has %v and Write has %v, want equal widths", in.Step, in.Write)
	t.Require(s.Heads <= mostHeads, "Step has %v, want at most %d heads", in.Step, mostHeads)
	if !t.Require(s.KeyHeads > 0 && s.Heads%s.KeyHeads == 0 && in.K.Width()%s.KeyHeads == 0,
		"KeyHeads is %d, want a divisor of K's %v and of Step's %v", s.KeyHeads, in.K, in.Step) {
		return s, false
	}
	t.Require(in.V.Width()%s.Heads == 0, "the %d heads of Step do not divide V of %v", s.Heads, in.V)
	s.KeyDim = in.K.Width() / s.KeyHeads
	s.ValueDim = in.V.Width() / s.Heads
	return s, t.Require(max(s.KeyDim, s.ValueDim) <= kernel.MaxDeltaDim,
		"its keys have %d elements and its values %d, want at most %d", s.KeyDim, s.ValueDim, kernel.MaxDeltaDim)
}

// As in the paper, the rates start between 1 and 16, and the steps between 0.001 and 0.1. The heads
// then remember from one position to a thousand.

func logRates(values []float32, random *rand.Rand) {
	for i := range values {
		values[i] = float32(math.Log(1 + 15*random.Float64()))
	}
}

func slowSteps(values []float32, random *rand.Rand) {
	for i := range values {
		step := math.Pow(10, -1-2*random.Float64())
		values[i] = float32(math.Log(math.Expm1(step)))
	}
}
