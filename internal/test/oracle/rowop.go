package oracle

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// singleRows returns a float32 copy of row i of each matrix.
func singleRows(i int, matrices ...kernel.Matrix) (rows [][]float32) {
	for _, m := range matrices {
		rows = append(rows, kernel.View[float32](Rounded(kernel.Float32, Values(m.Row(i)))))
	}
	return rows
}

// runRowOp hands compute a row of zeros for each output, row after row, and stores what it leaves there.
func (o *Backend) runRowOp(
	op *kernel.RowOp, outputs []kernel.Matrix, compute func(i int, results [][]float32),
) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("oracle: op %q: %v", op.Name, cause)
		}
	}()
	for i := range outputs[0].Rows {
		var results [][]float32
		for _, m := range outputs {
			results = append(results, make([]float32, m.Cols))
		}
		compute(i, results)
		for j, m := range outputs {
			if err := o.store(m.Row(i), Values(kernel.Host(results[j]))); err != nil {
				return err
			}
		}
	}
	return nil
}

// RowOp implements kernel.Layers with the op's Go function.
func (o *Backend) RowOp(job kernel.RowOpJob) error {
	return o.runRowOp(job.Op, []kernel.Matrix{job.Y}, func(i int, y [][]float32) {
		job.Op.Forward(y[0], singleRows(i, job.X...))
	})
}

// RowOpGrad implements kernel.Layers with the op's Go function.
func (o *Backend) RowOpGrad(job kernel.RowOpGradJob) error {
	return o.runRowOp(job.Op, job.DX, func(i int, dx [][]float32) {
		job.Op.Backward(dx, singleRows(i, job.DY)[0], singleRows(i, job.X...))
	})
}
