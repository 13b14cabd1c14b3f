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
	Direction         float64
}

// pairsPerThread is Pairs::COUNT in attention.cuh.
func (b *Backend) pairsPerThread() int { return 16 / b.operandType.Size() }

// Rotary implements kernel.Layers.
func (b *Backend) Rotary(job kernel.RotaryJob) error {
	return b.do(func(c *driver.Call) {
		p := rotaryParams{
			operand(c, job.Y, b.operandType), operand(c, job.X, b.operandType), float32s(c, job.Angles), driver.Table(c, job.Positions),
			job.X.Rows, job.X.Cols / job.HeadDim, job.HeadDim, 1,
		}
		if job.Back {
			p.Direction = -1
		}
		grid := awaiting(cells(p.Rows*p.Heads, p.Dim/2, b.pairsPerThread()))
		driver.LaunchStruct(c, typed("rotary.cu", b.operandType).Kernel("rotate"), grid, p)
	})
}
