package layer

import (
	"slices"

	"github.com/logitless/logitless/internal/program"
)

// NormOption changes a norm. The zero value changes nothing.
type NormOption int

// The options of [Builder.RMSNorm] and [Builder.HeadRMSNorm].
const (
	Weightless NormOption = iota + 1 // it has no weight
	OnePlus                          // it multiplies by 1 + weight, and the weight starts at 0, as in Gemma
	Float32                          // its result stays float32 on every device, as a residual stream should
)

// RMSNorm returns x/√(mean(x²) + eps)·NAME.weight for each row.
func (b *Builder) RMSNorm(name string, x Value, eps float64, opts ...NormOption) Value {
	return b.HeadRMSNorm(name, x, x.Width(), eps, opts...)
}

// HeadRMSNorm is RMSNorm for each head of headDim elements, with one weight for all heads.
func (b *Builder) HeadRMSNorm(name string, x Value, headDim int, eps float64, opts ...NormOption) Value {
	t := b.enter(name, x)
	for _, opt := range opts {
		t.Require(opt >= 0 && opt <= Float32, "it has the unknown option %d", opt)
	}
	n := program.Norm{Size: headDim, Eps: eps, Float32: slices.Contains(opts, Float32)}
	switch {
	case !isNorm(t, n, x):
	case slices.Contains(opts, Weightless):
		n.Offset = 1
	case slices.Contains(opts, OnePlus):
		n.Offset = 1
		n.Weight = t.Declare(".weight", b.scope().Init(Constant(0)), n.Size)
	default:
		n.Weight = t.Declare(".weight", b.scope().Init(Constant(1)), n.Size)
	}
	if t.Err != nil {
		return Value{}
	}
	return valueOf(t.Norm(x.get(), n))
}

// LayerNorm returns (x − mean(x))/√(variance(x) + eps)·NAME.weight + NAME.bias for each row.
func (b *Builder) LayerNorm(name string, x Value, eps float64) Value {
	t := b.enter(name, x)
	n := program.Norm{Size: x.Width(), Eps: eps}
	n.Weight = t.Declare(".weight", b.scope().Init(Constant(1)), n.Size)
	n.Bias = t.Declare(".bias", Constant(0), n.Size)
	if !isNorm(t, n, x) {
		return Value{}
	}
	return valueOf(t.Norm(x.get(), n))
}

func isNorm(t *program.Tracer, n program.Norm, x Value) bool {
	t.Require(n.Size > 0 && x.Width()%n.Size == 0, "heads of %d elements do not divide its input of %v", n.Size, x)
	return t.Require(isPositive(n.Eps), "eps is %v, want a positive, finite number", n.Eps)
}
