package program

import (
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Convolution convolves each column of x with its row of weight [columns, 1, taps].
func (t *Tracer) Convolution(x *Value, weight *params.Tensor) *Value {
	y := t.value(x.Width, t.operandType)
	t.emit(convolution{weight, t.keepFixed(weight.Size() - x.Width)}, []*Value{x}, y)
	return t.result(y)
}

type convolution struct {
	weight *params.Tensor
	state  statePart
}

func (c convolution) tensors() []*params.Tensor { return listOf(c.weight) }

func (c convolution) job(r *Runner, x kernel.Matrix) kernel.ConvolutionJob {
	return kernel.ConvolutionJob{Sequences: r.sequencesOf(c.state), X: x, Weight: r.Weights.Of(c.weight)}
}

func (c convolution) run(r *Runner, in, out []kernel.Matrix) error {
	job := c.job(r, in[0])
	job.Y = out[0]
	return r.backend.Convolution(job)
}

func (c convolution) backward(d *differentiator, ins *instruction, dy *Value) {
	x := ins.in[0]
	dx := d.gradOf(x)
	trains := d.train(c.tensors())
	d.emit(convolutionGrad{c, trains}, []*Value{d.saved(x), dy}, dx).trains = trains
	d.add(x, dx)
}

// convolutionGrad takes x and dy.
type convolutionGrad struct {
	convolution convolution
	trains      bool
}

func (g convolutionGrad) run(r *Runner, in, out []kernel.Matrix) (err error) {
	job := kernel.ConvolutionGradJob{ConvolutionJob: g.convolution.job(r, in[0]), DY: in[1], DX: out[0]}
	if g.trains {
		if job.DWeight, err = r.gradients.Sum(g.convolution.weight); err != nil {
			return err
		}
	}
	return r.backend.ConvolutionGrad(job)
}
