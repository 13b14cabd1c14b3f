//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
)

// mmaTile holds the arguments of Shape in mma_tiles.cuh.
type mmaTile struct{ rows, columns, warpRows, warpColumns, depth, stages int }

// mmaTiles are those of matmul_mma.cu for whole matrices.
var mmaTiles = []mmaTile{
	{16, 32, 16, 16, 256, 4},
	{16, 64, 16, 16, 128, 4},
	{32, 32, 16, 16, 128, 6},
	{32, 64, 32, 16, 128, 4},
	{64, 64, 32, 32, 128, 3},
	{64, 128, 32, 32, 64, 4},
	{128, 128, 64, 64, 64, 3},
}

var raggedTile = mmaTile{64, 64, 32, 32, 64, 3}

func (t mmaTile) grid(blocks int) driver.Grid {
	warps := t.rows / t.warpRows * (t.columns / t.warpColumns)
	return driver.Grid{X: blocks, Threads: 32 * warps, Shared: 2 * (t.rows + t.columns) * t.depth * t.stages}
}

func (b *Backend) mmaTile(p product) mmaTile {
	return cheapest(mmaTiles, func(t mmaTile) int { return b.rounds(p, t.rows, t.columns) * (t.rows + t.columns) })
}

func (b *Backend) multiplyWithMMA(c *driver.Call, p product, t mmaTile) {
	grid := awaiting(t.grid(p.tiles(t.rows, t.columns)))
	if grid.X <= b.dev.Multiprocessors {
		// Two blocks must not fit one multiprocessor, or those that start early crowd onto the first that are free.
		grid.Shared = max(grid.Shared, b.dev.SharedPerBlock/2+1024)
	}
	defines := fmt.Sprintf("TILE=%d,%d,%d,%d,%d,%d,%t TRANS_B=%t",
		t.rows, t.columns, t.warpRows, t.warpColumns, t.depth, t.stages, p.whole(), p.TransB != 0)
	module := kernels.Module{File: "matmul_mma.cu", Defines: defines}
	driver.LaunchStruct(c, module.Kernel("multiply"), grid, p)
}
