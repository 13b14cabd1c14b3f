//go:build gpu

package cuda

import (
	"math/bits"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat norm.cu.
const (
	normThreads  = 256
	normHeld     = 16 // HELD·SHARE
	normGradRuns = 4
)

type normRuns struct {
	Count, PerRow, Width int
	Center               driver.Arg
	Eps                  float64
}

// normParams is Norm<Matrix, Matrix> in norm.cu.
type normParams struct {
	Y, X         matrix
	Weight, Bias driver.Ptr
	Runs         normRuns
	Subgroup     int
}

// normGradParams is NormGrad<Matrix, Matrix> in norm.cu.
type normGradParams struct {
	DX, Addend, DY, X, Rounded matrix
	Weight, Partial            driver.Ptr
	Runs                       normRuns
}

var normModule = kernels.Module{File: "norm.cu"}

func runsOf(x kernel.Matrix, width int, center bool, eps float64) normRuns {
	return normRuns{x.Rows * (x.Cols / width), x.Cols / width, width, driver.Bool(center), eps}
}

// Norm implements kernel.Layers.
func (b *Backend) Norm(job kernel.NormJob) error {
	runs := runsOf(job.X, job.Weight.Len, job.Center, job.Eps)
	subgroup := min(normThreads, 1<<bits.Len(uint(ceilDiv(runs.Width, normHeld)-1)))
	threads := max(subgroup, 64) // small blocks spread few rows over the card
	return b.do(func(c *driver.Call) {
		p := normParams{
			Y: b.either(c, job.Y), X: b.either(c, job.X),
			Weight: float32s(c, job.Weight), Bias: float32s(c, job.Bias), Runs: runs, Subgroup: subgroup,
		}
		grid := driver.Grid{X: ceilDiv(runs.Count*subgroup, threads), Threads: threads, Awaits: true}
		name := "normalize"
		if p.Y.IsBF16 != 0 && whole(runs.Width, p.Weight, p.Bias) && aligned(p.Y, p.X) {
			name += "_bfloat16_from_" + job.X.Type.String()
		}
		driver.LaunchStruct(c, normModule.Kernel(name), grid, p)
	})
}

// NormGrad implements kernel.Layers.
func (b *Backend) NormGrad(job kernel.NormGradJob) error {
	runs := runsOf(job.X, job.Weight.Len, job.Center, job.Eps)
	grid := driver.Grid{X: min(ceilDiv(runs.Count, normGradRuns), partialSums), Threads: 32 * normGradRuns}
	return b.do(func(c *driver.Call) {
		p := normGradParams{
			DX: b.either(c, job.DX), Addend: b.either(c, job.Addend), DY: b.either(c, job.DY), X: b.either(c, job.X),
			Rounded: operand(c, job.Rounded, kernel.BFloat16),
			Weight:  float32s(c, job.Weight), Partial: c.Scratch(partialSums * 4 * job.DWeight.Len)[0], Runs: runs,
		}
		name := "normalizeGrad"
		inFloat32 := p.DX.IsBF16 == 0 && p.X.IsBF16 == 0
		if inFloat32 && whole(runs.Width, p.Weight) && aligned(p.DX, p.Addend, p.DY, p.X, p.Rounded) {
			name += "_float32_from_" + job.DY.Type.String()
		}
		driver.LaunchStruct(c, normModule.Kernel(name), grid, p)
		addColumns(c, job.DWeight, p.Partial, grid.X)
	})
}
