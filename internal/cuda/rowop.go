//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

type rowOpRows struct {
	Start         driver.Ptr
	Stride, Width int
}

// rowOpParams is logitless::Job in rowop.cuh.
type rowOpParams struct {
	Y     rowOpRows
	X, DX [kernel.MaxRowOpInputs]rowOpRows
}

// RowOp implements kernel.Layers.
func (b *Backend) RowOp(job kernel.RowOpJob) error {
	return b.rowOp(job.Op, "logitlessForward", job.Y, job.X, nil)
}

// RowOpGrad implements kernel.Layers.
func (b *Backend) RowOpGrad(job kernel.RowOpGradJob) error {
	return b.rowOp(job.Op, "logitlessBackward", job.DY, job.X, job.DX)
}

func (b *Backend) rowOp(op *kernel.RowOp, name string, y kernel.Matrix, x, dx []kernel.Matrix) error {
	if op.CUDA == "" {
		return fmt.Errorf("op %q has no CUDA source, so it cannot run on %s", op.Name, b)
	}
	err := b.do(func(c *driver.Call) {
		rows := func(m kernel.Matrix) rowOpRows { return rowOpRows{float32s(c, m.Buffer), m.Stride, m.Cols} }
		p := rowOpParams{Y: rows(y)}
		for i := range x {
			p.X[i] = rows(x[i])
		}
		for i := range dx {
			p.DX[i] = rows(dx[i])
		}
		grid := driver.Grid{X: y.Rows, Threads: 256, Awaits: dx == nil}
		driver.LaunchStruct(c, kernels.RowOp(op.CUDA).Kernel(name), grid, p)
	})
	if err != nil {
		return fmt.Errorf("op %q: %w", op.Name, err)
	}
	return nil
}
