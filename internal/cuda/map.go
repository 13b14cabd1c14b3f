//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat map.cu.
const mapRun = 8

// mapParams is Map<Matrix> in map.cu.
type mapParams struct {
	Y, X, Z           matrix
	Rows, Width, Func int
	Factor            float64
}

// mapGradParams is MapGrad in map.cu.
type mapGradParams struct {
	DX, DZ, DY, X, Z  matrix
	Rows, Width, Func int
}

var mapModule = kernels.Module{File: "map.cu"}

// Map implements kernel.Layers.
func (b *Backend) Map(job kernel.MapJob) error {
	return b.do(func(c *driver.Call) {
		p := mapParams{
			Y: b.either(c, job.Y), X: b.either(c, job.X), Z: b.either(c, job.Z),
			Rows: job.Y.Rows, Width: job.Y.Cols, Func: int(job.Func), Factor: job.Factor,
		}
		name := "map"
		allBF16 := p.Y.IsBF16 != 0 && p.X.IsBF16 != 0 && (p.Z.IsBF16 != 0 || p.Z.Start == 0)
		if allBF16 && whole(p.Width) && aligned(p.Y, p.X, p.Z) {
			name = "mapBf16"
		}
		driver.LaunchStruct(c, mapModule.Kernel(name), awaiting(cells(p.Rows, p.Width, mapRun)), p)
	})
}

// MapGrad implements kernel.Layers.
func (b *Backend) MapGrad(job kernel.MapGradJob) error {
	return b.do(func(c *driver.Call) {
		p := mapGradParams{
			b.either(c, job.DX), b.either(c, job.DZ), b.either(c, job.DY), b.either(c, job.X), b.either(c, job.Z),
			job.DY.Rows, job.DY.Cols, int(job.Func),
		}
		driver.LaunchStruct(c, mapModule.Kernel("mapGrad"), cells(p.Rows, p.Width, mapRun), p)
	})
}
