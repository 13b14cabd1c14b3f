//go:build gpu

package cuda

import (
	"math"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

func (b *Backend) updateKernel(name string) kernels.Kernel {
	return typed("optimizer.cu", b.operandType).Kernel(name)
}

// SumSquares implements kernel.Updates. It waits for the device.
func (b *Backend) SumSquares(x kernel.Buffer) (sum float64, err error) {
	err = b.do(func(c *driver.Call) {
		grid := cells(1, x.Len, 4)
		grid.X = min(grid.X, partialSums)
		sums, at := driver.Mapped[float64](c, grid.X)
		c.Launch(b.updateKernel("sumSquares"), grid, at, float32s(c, x), driver.Int(x.Len))
		if c.Sync() {
			for _, s := range sums {
				sum += s
			}
		}
	})
	return sum, err
}

// AdamW implements kernel.Updates.
func (b *Backend) AdamW(job kernel.AdamWJob) error {
	unbias := func(beta float64) float64 { return 1 / (1 - math.Pow(beta, float64(job.Step))) }
	return b.do(func(c *driver.Call) {
		c.Launch(b.updateKernel("adamw"), cells(1, job.Param.Len, 4),
			float32s(c, job.Param), float32s(c, job.M), float32s(c, job.V), float32s(c, job.Grad),
			pointer(c, job.Operand, b.operandType), driver.Int(job.Param.Len), driver.Float(job.GradScale),
			driver.Float(job.Beta1), driver.Float(1-job.Beta1), driver.Float(job.Beta2), driver.Float(1-job.Beta2),
			driver.Float(1-job.Rate*job.Decay), driver.Float(job.Rate*unbias(job.Beta1)),
			driver.Float(unbias(job.Beta2)), driver.Float(job.Eps))
	})
}

// These repeat optimizer.cu.
const combineRun = 8

// combineParams is Combine in optimizer.cu.
type combineParams struct {
	Y, X, Z           matrix
	Rows, Width, Func int
	A, B              float64
}

// Combine implements kernel.Updates.
func (b *Backend) Combine(job kernel.CombineJob) error {
	return b.do(func(c *driver.Call) {
		p := combineParams{
			Y: b.either(c, job.Y), X: b.either(c, job.X), Z: b.either(c, job.Z),
			Rows: job.Y.Rows, Width: job.Y.Cols, Func: int(job.Func), A: job.A, B: job.B,
		}
		driver.LaunchStruct(c, b.updateKernel("combine"), cells(p.Rows, p.Width, combineRun), p)
	})
}

// Products implements kernel.Updates.
func (b *Backend) Products(job kernel.ProductsJob) error {
	return b.do(func(c *driver.Call) {
		stack := func(buf kernel.Buffer, cols int, trans bool) driver.Matrix {
			return driver.Matrix{
				Ptr: pointer(c, buf, buf.Type), Type: buf.Type,
				Stride: cols, Trans: trans, BatchStride: buf.Len / job.Count,
			}
		}
		aCols, bCols := job.Widths()
		c.Gemm(driver.Gemm{
			M: job.M, N: job.N, K: job.K, Batch: job.Count,
			A: stack(job.A, aCols, job.TransA), B: stack(job.B, bCols, job.TransB), C: stack(job.C, job.N, false),
		})
	})
}
