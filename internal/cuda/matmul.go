//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// product is Product in matmul.cuh.
type product struct {
	A, B, C, Addend matrix
	Bias            driver.Ptr
	M, N, K         int
	TransA, TransB  driver.Arg
	Whole           driver.Arg
}

func (b *Backend) product(c *driver.Call, job kernel.MatMulJob) product {
	p := product{
		A: operand(c, job.A, b.operandType), B: operand(c, job.B, b.operandType), C: b.either(c, job.C),
		Addend: operand(c, job.Addend, job.C.Type), Bias: float32s(c, job.Bias),
		TransA: driver.Bool(job.TransA), TransB: driver.Bool(job.TransB),
	}
	p.M, p.N, p.K = job.Size()
	return p
}

// MatMul implements kernel.Layers. cuBLAS chooses the order of its sums by the
// size of the whole job, so it gets only those whose rows may depend on each other.
func (b *Backend) MatMul(job kernel.MatMulJob) error {
	if job.Fused() {
		var done bool
		if err := b.do(func(c *driver.Call) { done = b.fuse(c, job) }); err != nil || done {
			return err
		}
		return job.InSteps(b)
	}
	return b.do(func(c *driver.Call) {
		p := b.product(c, job)
		adds := p.Addend == p.C
		if !job.TransA && !job.AnyOrder || p.Bias != 0 || job.Addend.Present() && !adds {
			b.multiplyInOrder(c, p)
			return
		}
		c.Gemm(driver.Gemm{
			M: p.M, N: p.N, K: p.K, Beta: float32(driver.Bool(adds)),
			A: p.A.forDriver(job.TransA), B: p.B.forDriver(job.TransB), C: p.C.forDriver(false),
		})
	})
}

func (p *product) whole() bool { return whole(p.N, p.Bias) && aligned(p.C, p.Addend) }

func (m matrix) forDriver(trans bool) driver.Matrix {
	if m.IsBF16 != 0 {
		return driver.Matrix{Ptr: m.Start, Type: kernel.BFloat16, Stride: m.Stride, Trans: trans}
	}
	return driver.Matrix{Ptr: m.Start, Type: kernel.Float32, Stride: m.Stride, Trans: trans}
}

// orderedProduct is c.Gemm with rows that do not depend on each other. It takes
// no Alpha, Beta or Batch, and C is not transposed.
func (b *Backend) orderedProduct(c *driver.Call, g driver.Gemm) {
	describe := func(m driver.Matrix) matrix { return matrix{m.Ptr, m.Stride, driver.Bool(m.Type == kernel.BFloat16)} }
	b.multiplyInOrder(c, product{
		A: describe(g.A), B: describe(g.B), C: describe(g.C), M: g.M, N: g.N, K: g.K,
		TransA: driver.Bool(g.A.Trans), TransB: driver.Bool(g.B.Trans),
	})
}

// multiplyInOrder chooses a kernel by the types and the layout. The number of rows chooses only the tile.
func (b *Backend) multiplyInOrder(c *driver.Call, p product) {
	tiles := func(rows, columns int) int { return ceilDiv(p.M, rows) * ceilDiv(p.N, columns) }
	small := 4*tiles(128, 128) < b.dev.Multiprocessors || p.M <= 32
	grid := driver.Grid{X: tiles(128, 128), Threads: 256, Awaits: true}
	module := kernels.Module{File: "matmul_scalar.cu", Defines: fmt.Sprint("SMALL=", small)}
	switch {
	case p.A.IsBF16 == 0 || p.TransA != 0:
		if small {
			grid.X, grid.Threads = tiles(16, 32), 128
		}
	case b.suitsHopper(p):
		b.multiplyOnHopper(c, fusedProduct{product: p}, b.hopperTile(p))
		return
	default:
		const mmaShared = 80 << 10
		p.Whole = driver.Bool(p.whole())
		module = kernels.Module{File: "matmul_mma.cu", Defines: fmt.Sprintf("SMALL=%t TRANS_B=%t", small, p.TransB != 0)}
		if grid.Shared = mmaShared; small {
			grid.X, grid.Threads = tiles(32, 32), 128
		}
	}
	driver.LaunchStruct(c, module.Kernel("multiply"), grid, p)
}
