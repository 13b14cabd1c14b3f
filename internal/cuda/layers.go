//go:build gpu

package cuda

import (
	"math"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat the constants of rmsnorm.cu.
const (
	normRows    = 4
	normThreads = 32 * normRows
	sumColumns  = 8
	sumThreads  = 1024
)

// partialSums bounds the blocks of a reduction's first stage. It is not taken
// from the GPU, so that the order of a sum is the same on all of them.
const partialSums = 1024

// layerState is what the layers keep between calls. The device's lock guards it.
type layerState struct {
	angles  map[rotation]kernel.Buffer
	scatter scatterPlan
}

// cells returns a grid with one thread for every perThread elements of a row: see Cell in layers.cuh.
func cells(rows, width, perThread int) driver.Grid {
	const threads = 256
	return driver.Grid{X: ceilDiv(rows*ceilDiv(width, perThread), threads), Threads: threads}
}

// perAccess returns the elements in the 16 bytes that a thread can move at once.
func perAccess(t kernel.DType) int { return 16 / t.Size() }

func wide(c *driver.Call, buf kernel.Buffer) driver.Ptr { return pointer(c, buf, kernel.Float32) }

// wideOrNarrow returns the type of a buffer that may be either.
func (b *Backend) wideOrNarrow(buf kernel.Buffer) kernel.DType {
	if buf.Type == kernel.Float32 {
		return kernel.Float32
	}
	return b.narrow
}

// MatMul implements kernel.Layers.
func (b *Backend) MatMul(job kernel.MatMulJob) error {
	return b.dev.Do(func(c *driver.Call) {
		operand := func(buf kernel.Buffer, rows, columns int, trans bool) driver.Matrix {
			if trans {
				columns = rows
			}
			return driver.Matrix{Ptr: pointer(c, buf, b.narrow), Type: b.narrow, Stride: max(columns, 1), Trans: trans}
		}
		t := b.wideOrNarrow(job.C)
		c.GemmPlus(driver.Gemm{
			M: job.M, N: job.N, K: job.K,
			A: operand(job.A, job.M, job.K, job.TransA),
			B: operand(job.B, job.K, job.N, job.TransB),
			C: driver.Matrix{Ptr: pointer(c, job.C, t), Type: t, Stride: job.N},
		}, pointer(c, job.Addend, t))
	})
}

// RMSNorm implements kernel.Layers.
func (b *Backend) RMSNorm(y, x, weight kernel.Buffer, eps float64) error {
	return b.dev.Do(func(c *driver.Call) {
		t, n := b.wideOrNarrow(y), x.Len/weight.Len
		c.Launch(typed("rmsnorm.cu", t).Kernel("rmsNorm"), driver.Grid{X: ceilDiv(n, normRows), Threads: normThreads},
			pointer(c, y, t), wide(c, x), wide(c, weight), driver.Int(n), driver.Int(weight.Len), driver.Float(eps))
	})
}

// RMSNormGrad implements kernel.Layers.
func (b *Backend) RMSNormGrad(job kernel.RMSNormGradJob) error {
	return b.dev.Do(func(c *driver.Call) {
		module, width := typed("rmsnorm.cu", b.narrow), job.Weight.Len
		n := job.X.Len / width
		blocks := min(ceilDiv(n, normRows), partialSums)
		partial := c.Scratch(blocks * job.Weight.Size())[0]
		c.Launch(module.Kernel("rmsNormGrad"), driver.Grid{X: blocks, Threads: normThreads},
			wide(c, job.DX), partial, wide(c, job.DY), wide(c, job.X), wide(c, job.Weight), wide(c, job.Addend),
			driver.Int(n), driver.Int(width), driver.Float(job.Eps))
		c.Launch(module.Kernel("sumColumns"), driver.Grid{X: ceilDiv(width, sumColumns), Threads: sumThreads},
			wide(c, job.DWeight), partial, driver.Int(blocks), driver.Int(width))
	})
}

// SwiGLU implements kernel.Layers.
func (b *Backend) SwiGLU(y, gateUp kernel.Buffer, width int) error {
	return b.dev.Do(func(c *driver.Call) {
		t, n := b.narrow, y.Len/width
		c.Launch(typed("swiglu.cu", t).Kernel("swiglu"), cells(n, width, perAccess(t)),
			pointer(c, y, t), pointer(c, gateUp, t), driver.Int(n), driver.Int(width))
	})
}

// SwiGLUGrad implements kernel.Layers.
func (b *Backend) SwiGLUGrad(dGateUp, dy, gateUp kernel.Buffer, width int) error {
	return b.dev.Do(func(c *driver.Call) {
		t, n := b.narrow, dy.Len/width
		c.Launch(typed("swiglu.cu", t).Kernel("swigluGrad"), cells(n, width, perAccess(t)),
			pointer(c, dGateUp, t), pointer(c, dy, t), pointer(c, gateUp, t), driver.Int(n), driver.Int(width))
	})
}

// SumSquares implements kernel.Layers. It waits for the device.
func (b *Backend) SumSquares(x kernel.Buffer) (sum float64, err error) {
	err = b.dev.Do(func(c *driver.Call) {
		grid := cells(1, x.Len, 4)
		grid.X = min(grid.X, partialSums)
		sums, at := driver.Mapped[float64](c, grid.X)
		c.Launch(typed("optimizer.cu", b.narrow).Kernel("sumSquares"), grid, at, wide(c, x), driver.Int(x.Len))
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
	return b.dev.Do(func(c *driver.Call) {
		c.Launch(typed("optimizer.cu", b.narrow).Kernel("adamw"), cells(1, job.Param.Len, 4),
			wide(c, job.Param), wide(c, job.M), wide(c, job.V), wide(c, job.Grad), pointer(c, job.Narrow, b.narrow),
			driver.Int(job.Param.Len), driver.Float(job.GradScale),
			driver.Float(job.Beta1), driver.Float(1-job.Beta1), driver.Float(job.Beta2), driver.Float(1-job.Beta2),
			driver.Float(1-job.Rate*job.Decay), driver.Float(job.Rate*unbias(job.Beta1)), driver.Float(unbias(job.Beta2)),
			driver.Float(job.Eps))
	})
}
