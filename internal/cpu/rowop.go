package cpu

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// userCost is a guess at what a loop in Go spends on one element.
const userCost = 16 * elementCost

// RowOp implements kernel.Layers.
func (b *Backend) RowOp(job kernel.RowOpJob) error {
	return b.runRowOp(job.Op, job.X, func(_ *worker[float32], i int, x [][]float32) {
		y := floats(job.Y.Row(i))
		clear(y) // what the op leaves unset must not depend on an earlier batch
		job.Op.Forward(y, x)
	})
}

// RowOpGrad implements kernel.Layers.
func (b *Backend) RowOpGrad(job kernel.RowOpGradJob) error {
	return b.runRowOp(job.Op, job.X, func(w *worker[float32], i int, x [][]float32) {
		dx := rowOfEach(w.opRows[1][:0], job.DX, i)
		for _, row := range dx {
			clear(row)
		}
		job.Op.Backward(dx, floats(job.DY.Row(i)), x)
	})
}

// runRowOp calls do with row i of each input, for every i.
func (b *Backend) runRowOp(
	op *kernel.RowOp, inputs []kernel.Matrix, do func(w *worker[float32], i int, x [][]float32),
) error {
	err := guarded("RowOp", func() {
		b.single.ranges(inputs[0].Rows, inputs[0].Cols*len(inputs)*userCost, func(w *worker[float32], lo, hi int) {
			defer clear(w.opRows[:]) // an idle worker must not keep the operands alive
			for i := lo; i < hi; i++ {
				do(w, i, rowOfEach(w.opRows[0][:0], inputs, i))
			}
		})
	})
	if err != nil {
		return fmt.Errorf("op %q: %w", op.Name, err)
	}
	return nil
}

func rowOfEach(rows [][]float32, matrices []kernel.Matrix, i int) [][]float32 {
	for _, m := range matrices {
		rows = append(rows, floats(m.Row(i)))
	}
	return rows
}
