package program

import "github.com/logitless/logitless/internal/kernel"

// Map applies a function to each element of x, or of x and z. Arithmetic on a
// float32 value stays float32, which keeps the residual stream so.
func (t *Tracer) Map(f kernel.Func, factor float64, x, z *Value) *Value {
	dtype := t.operandType
	if f == kernel.Scale || f == kernel.Add || f == kernel.Multiply {
		dtype = wider(x, z)
	}
	y := t.elementwise(f, factor, dtype, x, z)
	if f == kernel.Scale || f == kernel.Multiply {
		y.RotatedHeadDim = x.RotatedHeadDim
	}
	return t.result(y)
}

func wider(x, z *Value) kernel.DType {
	if z != nil && z.dtype == kernel.Float32 {
		return z.dtype
	}
	return x.dtype
}

func (e *emitter) elementwise(f kernel.Func, factor float64, dtype kernel.DType, x, z *Value) *Value {
	y := e.value(x.Width, dtype)
	e.emit(elementwise{f: f, factor: factor}, []*Value{x, z}, y)
	return y
}

// scale returns factor·x.
func (e *emitter) scale(x *Value, factor float64) *Value {
	if factor == 1 {
		return x
	}
	return e.elementwise(kernel.Scale, factor, x.dtype, x, nil)
}

type elementwise struct {
	noTensors
	f      kernel.Func
	factor float64
}

func (e elementwise) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.Map(kernel.MapJob{Func: e.f, Factor: e.factor, Y: out[0], X: in[0], Z: in[1]})
}

func (r *Runner) copy(dst, src kernel.Matrix) error {
	return r.backend.Map(kernel.MapJob{Func: kernel.Scale, Factor: 1, Y: dst, X: src})
}

func (e elementwise) backward(d *differentiator, ins *instruction, dy *Value) {
	x, z := ins.in[0], ins.in[1]
	var dx, dz *Value
	switch e.f {
	case kernel.Scale:
		dx = d.scale(dy, e.factor)
	case kernel.Add:
		dx, dz = dy, dy
	case kernel.Multiply:
		dx = d.elementwise(kernel.Multiply, 0, d.gradType(x), dy, d.saved(z))
		dz = d.elementwise(kernel.Multiply, 0, d.gradType(z), dy, d.saved(x))
	default:
		dx, dz = d.gradOf(x), d.gradOf(z)
		d.emit(elementwiseGrad{e.f}, []*Value{dy, d.saved(x), d.saved(z)}, dx, dz)
	}
	d.add(x, dx)
	d.add(z, dz)
}

type elementwiseGrad struct{ f kernel.Func }

func (e elementwiseGrad) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.MapGrad(kernel.MapGradJob{Func: e.f, DX: out[0], DZ: out[1], DY: in[0], X: in[1], Z: in[2]})
}
