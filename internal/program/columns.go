package program

import "github.com/logitless/logitless/internal/kernel"

// Split cuts x into columns of the given widths.
func (t *Tracer) Split(x *Value, widths []int) (parts []*Value) {
	for _, width := range widths {
		parts = append(parts, t.result(t.value(width, x.dtype)))
	}
	t.emit(split{}, []*Value{x}, parts...)
	return parts
}

// split does no work, since its outputs are placed within its input.
type split struct{ noTensors }

func (split) run(*Runner, []kernel.Matrix, []kernel.Matrix) error { return nil }

func (split) backward(d *differentiator, ins *instruction, _ *Value) {
	var parts []*Value
	for _, part := range ins.out {
		grad := d.grads[part]
		if grad == nil {
			grad = d.zeros(part.Width)
		}
		parts = append(parts, grad)
	}
	dx := d.gradOf(ins.in[0])
	d.emit(join{}, parts, dx)
	d.add(ins.in[0], dx)
}

// Join puts values side by side. The result is float32 if any of them is.
func (t *Tracer) Join(parts []*Value) *Value {
	y := t.value(0, t.operandType)
	for _, part := range parts {
		y.Width += part.Width
		y.dtype = wider(y, part)
	}
	// A part may have other readers, or come twice, so it is a copy that the join moves.
	var copies []*Value
	for _, part := range parts {
		copies = append(copies, t.copy(part, y.dtype))
	}
	t.emit(join{}, copies, y)
	return t.result(y)
}

// join puts its inputs side by side. Most were computed in their place already.
type join struct{ noTensors }

func (join) backward(d *differentiator, ins *instruction, dy *Value) {
	var grads []*Value
	for _, part := range ins.in {
		grads = append(grads, d.value(part.Width, dy.dtype))
	}
	d.emit(split{}, []*Value{dy}, grads...)
	for i, part := range ins.in {
		d.add(part, grads[i])
	}
}

func (join) run(r *Runner, in, out []kernel.Matrix) error {
	first := 0
	for _, part := range in {
		if place := out[0].Columns(first, first+part.Cols); place != part {
			if err := r.copy(place, part); err != nil {
				return err
			}
		}
		first += part.Cols
	}
	return nil
}

func (e *emitter) zeros(width int) *Value {
	y := e.value(width, e.operandType)
	e.emit(zero{}, nil, y)
	// Zero takes no stride, so it is a copy that a join may move.
	return e.copy(y, y.dtype)
}

type zero struct{}

func (zero) run(r *Runner, _, out []kernel.Matrix) error { return r.backend.Zero(out[0].Buffer) }
