package program

import (
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Embed looks up each row's token in a table, or else its position.
func (t *Tracer) Embed(table *params.Tensor, byPosition bool) *Value {
	if byPosition {
		t.positions = append(t.positions, table)
	} else {
		t.Program.Vocab = table.Shape[0]
	}
	y := t.value(table.Shape[1], kernel.Float32)
	t.emit(embed{table, byPosition}, nil, y)
	return t.result(y)
}

type embed struct {
	table      *params.Tensor
	byPosition bool
}

func (e embed) tensors() []*params.Tensor { return []*params.Tensor{e.table} }

func (e embed) rows(r *Runner) []int32 {
	if e.byPosition {
		return r.batch.Positions
	}
	return r.batch.Tokens
}

func (e embed) run(r *Runner, _, out []kernel.Matrix) error {
	if drawn := r.batch.Drawn; drawn.Present() && !e.byPosition {
		return kernel.DecodingOf(r.backend).GatherDrawn(out[0].Buffer, r.Weights.Of(e.table), drawn, r.batch.Tokens,
			out[0].Cols)
	}
	return r.backend.GatherRows(out[0].Buffer, r.Weights.Of(e.table), e.rows(r), out[0].Cols)
}

func (e embed) backward(d *differentiator, _ *instruction, dy *Value) {
	// ScatterRows takes no stride, and dy may be some columns of another value.
	d.emit(embedGrad(e), []*Value{d.copy(dy, kernel.Float32)}).trains = true
}

type embedGrad embed

func (e embedGrad) run(r *Runner, in, _ []kernel.Matrix) error {
	sum, err := r.gradients.Sum(e.table)
	if err != nil {
		return err
	}
	return r.backend.ScatterRows(sum, in[0].Buffer, embed(e).rows(r), in[0].Cols)
}

// Repeat gives every row the elements of a vector.
func (t *Tracer) Repeat(vector *params.Tensor) *Value {
	y := t.value(vector.Size(), kernel.Float32)
	t.emit(repeat{vector}, nil, y)
	return t.result(y)
}

type repeat struct{ vector *params.Tensor }

func (p repeat) tensors() []*params.Tensor { return []*params.Tensor{p.vector} }

func (p repeat) run(r *Runner, _, out []kernel.Matrix) error {
	return r.copy(out[0], kernel.Matrix{Buffer: r.Weights.Of(p.vector), Rows: out[0].Rows, Cols: out[0].Cols})
}

func (p repeat) backward(d *differentiator, _ *instruction, dy *Value) { d.sumRows(p.tensors(), dy) }

// sumRows adds the rows of dy to the gradient of vectors, if they train.
func (d *differentiator) sumRows(vectors []*params.Tensor, dy *Value) {
	if d.train(vectors) {
		d.emit(sumRows{vectors}, []*Value{dy}).trains = true
	}
}

type sumRows struct{ vectors []*params.Tensor }

func (s sumRows) run(r *Runner, in, _ []kernel.Matrix) error {
	sum, err := r.gradients.Sum(s.vectors...)
	if err != nil {
		return err
	}
	return r.backend.SumRows(sum, in[0])
}
