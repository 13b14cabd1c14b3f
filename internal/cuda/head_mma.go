//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
)

// mmaFusedParams is Fused in mma_head.cu.
type mmaFusedParams struct {
	X, W, Kept           matrix
	Keep                 keep
	Partials             partials
	Rows, Bias           driver.Ptr
	Squash               float64
	Count, Vocab, Hidden int
	Tiles                int
	Draws                draws
}

// fuseWithMMA is multiply for the fused route off Hopper.
func (f forward) fuseWithMMA(r, count int) {
	p := mmaFusedParams{
		X: fromDriver(f.hiddenFrom(r)), W: fromDriver(f.byToken(f.w, f.operandType, 0)),
		Kept: fromDriver(f.keptFrom(r)), Keep: f.keep, Partials: f.partials().from(r), Rows: f.rowsFrom(r),
		Bias: f.bias, Squash: f.squash, Count: count, Vocab: f.Vocab, Hidden: f.H, Draws: f.draws,
	}
	rows := 128
	if count <= 16 {
		rows = 16
	} else if count <= 64 {
		rows = 64
	}
	tile := mmaTile{rows, tileColumns, min(rows, 64), 64, 32, 4}
	p.Tiles = ceilDiv(count, rows) * f.tiles()
	grid := tile.grid(p.Tiles)
	if rows == 128 { // a multiprocessor has registers for one such block, which then takes many tiles
		grid.X = min(grid.X, f.backend.dev.Multiprocessors)
	}
	defines := fmt.Sprintf("TILE_HEIGHT=%d TRANSPOSED=%t", rows, f.Transposed)
	module := kernels.Module{File: "mma_head.cu", Defines: defines}
	driver.LaunchStruct(f.c, module.Kernel("fused"), grid, p)
}
