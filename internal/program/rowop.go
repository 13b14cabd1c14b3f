package program

import "github.com/logitless/logitless/internal/kernel"

// RowOp applies a user's op, in float32.
func (t *Tracer) RowOp(op *kernel.RowOp, width int, inputs []*Value) *Value {
	var in []*Value
	for _, x := range inputs {
		in = append(in, t.as(x, kernel.Float32))
	}
	y := t.value(width, kernel.Float32)
	t.emit(rowOp{op: op}, in, y)
	return t.result(y)
}

type rowOp struct {
	noTensors
	op *kernel.RowOp
}

func (o rowOp) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.RowOp(kernel.RowOpJob{Op: o.op, Y: out[0], X: in})
}

func (o rowOp) backward(d *differentiator, ins *instruction, dy *Value) {
	in := []*Value{d.as(dy, kernel.Float32)}
	var grads []*Value
	for _, x := range ins.in {
		in = append(in, d.saved(x))
		grads = append(grads, d.gradOf(x))
	}
	d.emit(rowOpGrad{o.op}, in, grads...)
	for i, x := range ins.in {
		d.add(x, grads[i])
	}
}

// rowOpGrad takes dy, and then the inputs of its op.
type rowOpGrad struct{ op *kernel.RowOp }

func (g rowOpGrad) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.RowOpGrad(kernel.RowOpGradJob{Op: g.op, DY: in[0], X: in[1:], DX: out})
}
