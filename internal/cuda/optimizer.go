//go:build gpu

package cuda

import (
	"math"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// SumSquares implements kernel.Layers. It waits for the device.
func (b *Backend) SumSquares(x kernel.Buffer) (sum float64, err error) {
	err = b.do(func(c *driver.Call) {
		grid := cells(1, x.Len, 4)
		grid.X = min(grid.X, partialSums)
		sums, at := driver.Mapped[float64](c, grid.X)
		c.Launch(typed("optimizer.cu", b.operandType).Kernel("sumSquares"), grid, at, float32s(c, x), driver.Int(x.Len))
		if c.Sync() {
			for _, s := range sums {
				sum += s
			}
		}
	})
	return sum, err
}

// AdamW implements kernel.Layers.
func (b *Backend) AdamW(job kernel.AdamWJob) error {
	unbias := func(beta float64) float64 { return 1 / (1 - math.Pow(beta, float64(job.Step))) }
	return b.do(func(c *driver.Call) {
		c.Launch(typed("optimizer.cu", b.operandType).Kernel("adamw"), cells(1, job.Param.Len, 4),
			float32s(c, job.Param), float32s(c, job.M), float32s(c, job.V), float32s(c, job.Grad), pointer(c, job.Operand, b.operandType),
			driver.Int(job.Param.Len), driver.Float(job.GradScale),
			driver.Float(job.Beta1), driver.Float(1-job.Beta1), driver.Float(job.Beta2), driver.Float(1-job.Beta2),
			driver.Float(1-job.Rate*job.Decay), driver.Float(job.Rate*unbias(job.Beta1)), driver.Float(unbias(job.Beta2)),
			driver.Float(job.Eps))
	})
}
