//go:build gpu

package cuda

import (
	"cmp"
	"fmt"
	"slices"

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

	Low, Up matrix
	Rank    int
	IsLow   driver.Arg
	Gated   matrix
}

func (b *Backend) product(c *driver.Call, job kernel.MatMulJob) product {
	t := b.operandType
	term := job.LowRank
	p := product{
		A: operand(c, job.A, t), B: operand(c, job.B, t), C: b.either(c, job.C),
		Addend: operand(c, job.Addend, job.C.Type), Bias: float32s(c, job.Bias),
		TransA: driver.Bool(job.TransA), TransB: driver.Bool(job.TransB),
		Low: operand(c, term.Low, t), Up: operand(c, term.Up, t), Rank: term.Low.Cols, Gated: operand(c, job.Gated, t),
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

// fuse queues a job with a low-rank term or a SwiGLU, and reports whether one kernel could take it.
func (b *Backend) fuse(c *driver.Call, job kernel.MatMulJob) bool {
	p, low := b.product(c, job), b.product(c, job.LowProduct())
	switch {
	case !p.onTensorCores() || !p.whole() || !job.TransB || !aligned(p.Up, p.Gated):
		return false
	case job.Gated.Present() && (p.C.IsBF16 == 0 || !whole(p.N/2)):
		return false
	case p.Rank > 0 && !low.whole():
		return false
	case p.Rank > 0:
		low.IsLow = 1
		b.multiplyInOrder(c, low)
	}
	if job.OnlyGated {
		p.C.Start = 0
	}
	b.multiplyInOrder(c, p)
	return true
}

func (p *product) onTensorCores() bool { return p.A.IsBF16 != 0 && p.TransA == 0 }

// whole reports whether every row of the matrices is aligned, and holds whole chunks.
func (p *product) whole() bool {
	return whole(p.K) && whole(p.N, p.Bias) && aligned(p.A, p.B, p.C, p.Addend)
}

func (p *product) tiles(rows, columns int) int { return ceilDiv(p.M, rows) * ceilDiv(p.N, columns) }

func (m matrix) forDriver(trans bool) driver.Matrix {
	if m.IsBF16 != 0 {
		return driver.Matrix{Ptr: m.Start, Type: kernel.BFloat16, Stride: m.Stride, Trans: trans}
	}
	return driver.Matrix{Ptr: m.Start, Type: kernel.Float32, Stride: m.Stride, Trans: trans}
}

func fromDriver(m driver.Matrix) matrix {
	return matrix{m.Ptr, m.Stride, driver.Bool(m.Type == kernel.BFloat16)}
}

// orderedProduct is c.Gemm with rows that do not depend on each other. It takes
// no Alpha, Beta or Batch, and C is not transposed.
func (b *Backend) orderedProduct(c *driver.Call, g driver.Gemm) {
	b.multiplyInOrder(c, product{
		A: fromDriver(g.A), B: fromDriver(g.B), C: fromDriver(g.C), M: g.M, N: g.N, K: g.K,
		TransA: driver.Bool(g.A.Trans), TransB: driver.Bool(g.B.Trans),
	})
}

// multiplyInOrder chooses a kernel by the types and the layout. The number of rows chooses only the tile.
func (b *Backend) multiplyInOrder(c *driver.Call, p product) {
	switch {
	case p.M == 0 || p.N == 0:
	case !p.onTensorCores():
		b.multiplyScalars(c, p)
	case !p.whole():
		b.multiplyWithMMA(c, p, raggedTile)
	case b.hopper:
		b.multiplyOnHopper(c, p, b.hopperTile(p))
	default:
		b.multiplyWithMMA(c, p, b.mmaTile(p))
	}
}

func (b *Backend) multiplyScalars(c *driver.Call, p product) {
	grid := driver.Grid{X: p.tiles(128, 128), Threads: 256, Awaits: true}
	small := 4*grid.X < b.dev.Multiprocessors || p.M <= 32
	if small {
		grid.X = p.tiles(16, 32)
		grid.Threads = 128
	}
	module := kernels.Module{File: "matmul_scalar.cu", Defines: fmt.Sprint("SMALL=", small)}
	driver.LaunchStruct(c, module.Kernel("multiply"), grid, p)
}

// rounds returns how many tiles of that shape the busiest multiprocessor gets. What it loads for them, and not
// the rate of the memory, limits a product with few tiles. So a tile costs its rounds times its rows and columns.
func (b *Backend) rounds(p product, rows, columns int) int {
	return ceilDiv(p.tiles(rows, columns), b.dev.Multiprocessors)
}

// cheapest returns the first of the tiles that cost least.
func cheapest[T any](tiles []T, cost func(T) int) T {
	return slices.MinFunc(tiles, func(a, b T) int { return cmp.Compare(cost(a), cost(b)) })
}
