package layer

import (
	"math"

	"github.com/logitless/logitless/internal/params"
)

// RMSNorm returns x/√(mean(x²) + eps)·NAME.weight for each row.
func (b *Builder) RMSNorm(name string, x Value, eps float64) Value {
	return b.norm(name, x, x.Width(), eps, false)
}

// HeadRMSNorm is RMSNorm for each head of headDim elements, with one weight for all heads.
func (b *Builder) HeadRMSNorm(name string, x Value, headDim int, eps float64) Value {
	return b.norm(name, x, headDim, eps, false)
}

// LayerNorm returns (x − mean(x))/√(variance(x) + eps)·NAME.weight + NAME.bias for each row.
func (b *Builder) LayerNorm(name string, x Value, eps float64) Value {
	return b.norm(name, x, x.Width(), eps, true)
}

func (b *Builder) norm(name string, x Value, size int, eps float64, center bool) Value {
	t := b.enter(name, x)
	t.Require(size > 0 && x.Width()%size == 0, "heads of %d elements do not divide its input of %v", size, x)
	t.Require(float32(eps) > 0 && eps <= math.MaxFloat32, "eps is %v, want a positive, finite number", eps)
	weight := t.Declare(".weight", b.scope().Init(Constant(1)), size)
	var bias *params.Tensor
	if center {
		bias = t.Declare(".bias", Constant(0), size)
	}
	if t.Err != nil {
		return Value{}
	}
	return valueOf(t.Norm(x.get(), weight, bias, eps))
}
