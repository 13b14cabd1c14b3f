package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Norm is RMSNorm, or LayerNorm if it has a Bias, of each run of Size elements.
type Norm struct {
	Size         int
	Weight, Bias *params.Tensor
	Eps          float64
	Offset       float64 // if not 0, it multiplies by Offset + Weight, which may then be nil
	Float32      bool    // its result is not in operand precision
}

// Norm applies a norm.
func (t *Tracer) Norm(x *Value, n Norm) *Value {
	y := t.value(x.Width, t.operandType)
	if n.Float32 {
		y.dtype = kernel.Float32
	}
	y.float32Grad = true
	y.RotatedHeadDim = x.RotatedHeadDim
	t.emit(norm(n), []*Value{x}, y)
	return t.result(y)
}

type norm Norm

func (n norm) tensors() []*params.Tensor { return slices.Concat(listOf(n.Weight), listOf(n.Bias)) }

// gain names a vector offset + weight that a runner keeps. The weight may be nil.
type gain struct {
	weight *params.Tensor
	size   int
	offset float64
}

func (n norm) gain(r *Runner) kernel.Buffer {
	if n.Offset != 0 {
		return r.gains[gain{n.Weight, n.Size, n.Offset}]
	}
	return r.Weights.Of(n.Weight)
}

// takeGains makes room for the gains, and sets them to their offsets.
func (r *Runner) takeGains() error {
	r.gains = map[gain]kernel.Buffer{}
	for _, ins := range r.plan.forward {
		if n, ok := ins.op.(norm); ok && n.Offset != 0 {
			r.gains[gain{n.Weight, n.Size, n.Offset}] = kernel.Buffer{}
			r.gains[gain{nil, n.Size, n.Offset}] = kernel.Buffer{}
		}
	}
	for g := range r.gains {
		r.gains[g] = r.memory.Take(kernel.Float32, g.size)
		if !r.gains[g].Present() {
			return nil // the allocator reports it
		}
		offsets := slices.Repeat([]float32{float32(g.offset)}, g.size)
		if err := r.backend.Copy(r.gains[g], kernel.Host(offsets)); err != nil {
			return err
		}
	}
	return nil
}

// fillGains brings the gains up to date with their weights.
func (r *Runner) fillGains() error {
	for g, sum := range r.gains {
		if g.weight == nil {
			continue
		}
		err := r.backend.Map(kernel.MapJob{
			Func: kernel.Add, Y: kernel.Dense(sum, g.size),
			X: kernel.Dense(r.gains[gain{nil, g.size, g.offset}], g.size),
			Z: kernel.Dense(r.Weights.Of(g.weight), g.size),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n norm) run(r *Runner, in, out []kernel.Matrix) error {
	job := kernel.NormJob{Y: out[0], X: in[0], Weight: n.gain(r), Eps: n.Eps}
	if n.Bias != nil {
		job.Bias, job.Center = r.Weights.Of(n.Bias), true
	}
	return r.backend.Norm(job)
}

func (n norm) backward(d *differentiator, ins *instruction, dy *Value) {
	d.sumRows(listOf(n.Bias), dy)
	x := ins.in[0]
	trains := d.train(listOf(n.Weight))
	dx, earlier := d.replace(x)
	earlier = d.as(earlier, dx.dtype)
	grad := d.emit(normGrad{n, trains}, []*Value{dy, d.saved(x), earlier}, dx)
	grad.addend = earlier
	grad.trains = trains
}

// normGrad may have a second output, which is the first in bfloat16.
type normGrad struct {
	norm   norm
	trains bool
}

func (g normGrad) run(r *Runner, in, out []kernel.Matrix) (err error) {
	n := g.norm
	job := kernel.NormGradJob{
		DX: out[0], DY: in[0], X: in[1], Addend: in[2], Weight: n.gain(r), Center: n.Bias != nil, Eps: n.Eps,
	}
	if len(out) > 1 {
		job.Rounded = out[1]
	}
	if g.trains {
		if job.DWeight, err = r.gradients.Sum(n.Weight); err != nil {
			return err
		}
	}
	return r.backend.NormGrad(job)
}
