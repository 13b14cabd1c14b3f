//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// rotaryParams is Rotary in rotary.cu.
type rotaryParams struct {
	Y, X              matrix
	Angles, Positions driver.Ptr
	Rows, Heads, Dim  int
	Turned            int
	Direction         float64
}

// pairsPerThread is Pairs::COUNT in attention.cuh.
func (b *Backend) pairsPerThread() int { return 16 / b.operandType.Size() }

// Rotary implements kernel.Layers.
func (b *Backend) Rotary(job kernel.RotaryJob) error {
	if job.Unturned > 0 && job.Y != job.X { // the kernel writes only what it turns
		if err := b.Map(kernel.MapJob{Func: kernel.Scale, Factor: 1, Y: job.Y, X: job.X}); err != nil {
			return err
		}
	}
	return b.do(func(c *driver.Call) {
		p := rotaryParams{
			Y: operand(c, job.Y, b.operandType), X: operand(c, job.X, b.operandType),
			Angles: float32s(c, job.Angles), Positions: driver.Table(c, job.Positions),
			Rows: job.X.Rows, Heads: job.X.Cols / job.HeadDim, Dim: job.HeadDim, Turned: job.HeadDim - job.Unturned,
			Direction: 1,
		}
		if job.Back {
			p.Direction = -1
		}
		grid := awaiting(cells(p.Rows*p.Heads, p.Turned/2, b.pairsPerThread()))
		driver.LaunchStruct(c, typed("rotary.cu", b.operandType).Kernel("rotate"), grid, p)
	})
}
