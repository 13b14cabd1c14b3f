package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Norm is RMSNorm, or LayerNorm if it has a bias. A weight narrower than x applies to each head.
func (t *Tracer) Norm(x *Value, weight, bias *params.Tensor, eps float64) *Value {
	y := t.value(x.Width, t.operandType)
	y.float32Grad = true
	t.emit(norm{weight, listOf(bias), eps}, []*Value{x}, y)
	return t.result(y)
}

type norm struct {
	weight *params.Tensor
	bias   []*params.Tensor // one or none
	eps    float64
}

func (n norm) tensors() []*params.Tensor { return slices.Concat(listOf(n.weight), n.bias) }

func (n norm) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.Norm(kernel.NormJob{
		Y: out[0], X: in[0], Weight: r.Weights.Of(n.weight), Bias: r.Weights.Of(n.bias...), Center: n.bias != nil, Eps: n.eps,
	})
}

func (n norm) backward(d *differentiator, ins *instruction, dy *Value) {
	d.sumRows(n.bias, dy)
	x, trains := ins.in[0], d.trains(n.weight)
	dx, earlier := d.replace(x)
	earlier = d.as(earlier, dx.dtype)
	grad := d.emit(normGrad{n, trains}, []*Value{dy, d.saved(x), earlier}, dx)
	grad.addend, grad.trains = earlier, trains
}

// normGrad may have a second output, which is the first in bfloat16.
type normGrad struct {
	norm   norm
	trains bool
}

func (g normGrad) run(r *Runner, in, out []kernel.Matrix) (err error) {
	n := g.norm
	job := kernel.NormGradJob{DX: out[0], DY: in[0], X: in[1], Addend: in[2], Weight: r.Weights.Of(n.weight), Center: n.bias != nil, Eps: n.eps}
	if len(out) > 1 {
		job.Rounded = out[1]
	}
	if g.trains {
		if job.DWeight, err = r.gradients.Sum(n.weight); err != nil {
			return err
		}
	}
	return r.backend.NormGrad(job)
}
