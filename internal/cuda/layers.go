//go:build gpu

package cuda

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/cuda/attentionplan"
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// partialSums bounds the blocks of a reduction's first stage. It is not taken
// from the GPU, so that the order of a sum is the same on all of them.
const partialSums = 1024

// layerState is host memory that the layers reuse, under the device's lock.
type layerState struct {
	scatter   scatterPlan
	attention attentionplan.Tiles
}

// matrix is Matrix in layers.cuh.
type matrix struct {
	Start  driver.Ptr
	Stride int
	IsBF16 driver.Arg
}

// operand describes a matrix that a kernel will read as type t.
func operand(c *driver.Call, m kernel.Matrix, t kernel.DType) matrix {
	if !m.Present() {
		return matrix{}
	}
	if max(m.Rows, m.Cols, m.Stride) > math.MaxInt32/2 {
		c.Failf("a matrix of %d rows of %d, %d apart, is too large", m.Rows, m.Cols, m.Stride)
	}
	return matrix{pointer(c, m.Buffer, t), m.Stride, driver.Bool(t == kernel.BFloat16)}
}

// either describes a matrix that may be in either precision.
func (b *Backend) either(c *driver.Call, m kernel.Matrix) matrix {
	if m.Type == kernel.Float32 {
		return operand(c, m, kernel.Float32)
	}
	return operand(c, m, b.operandType)
}

// aligned reports whether every row of some matrices starts on 16 bytes, whatever their type.
func aligned(matrices ...matrix) bool {
	for _, m := range matrices {
		if m.Start%16 != 0 || m.Stride%8 != 0 {
			return false
		}
	}
	return true
}

// whole reports whether rows of that width, and vectors as long, hold nothing but
// aligned chunks: see Whole in layers.cuh.
func whole(width int, vectors ...driver.Ptr) bool {
	return width%8 == 0 && !slices.ContainsFunc(vectors, func(p driver.Ptr) bool { return p%16 != 0 })
}

func float32s(c *driver.Call, buf kernel.Buffer) driver.Ptr { return pointer(c, buf, kernel.Float32) }

// cells returns a grid with one thread for every perThread elements of a row: see Cell in layers.cuh.
func cells(rows, width, perThread int) driver.Grid {
	const threads = 256
	return driver.Grid{X: ceilDiv(rows*ceilDiv(width, perThread), threads), Threads: threads}
}

// awaiting marks the grid of a kernel that calls awaitPrevious.
func awaiting(grid driver.Grid) driver.Grid {
	grid.Awaits = true
	return grid
}
