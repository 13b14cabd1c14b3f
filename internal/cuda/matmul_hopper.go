//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat matmul_hopper.cu.
const (
	boxDepth    = 64
	boxRowBytes = 2 * boxDepth
	mostStages  = 32
)

type tiledProduct struct {
	A, B                [2]driver.TensorMap
	Product             product
	Rank                int
	IsLow               driver.Arg
	Gated               matrix
	Tiles, Rows, Stages int
	Policy              uint64
	_                   [5]int // the struct is aligned to 64 bytes
}

// The policies of the L2 cache, as createpolicy encodes them.
const (
	evictNormal = 0x1000000000000000
	evictFirst  = 0x12F0000000000000
)

func (b *Backend) suitsHopper(p product) bool {
	return b.hopper && p.TransA == 0 && aligned(p.A, p.B) && p.whole()
}

// fusedProduct is a product with what the Hopper kernel can do besides.
type fusedProduct struct {
	product
	low, up, gated matrix
	rank           int
	isLow          bool
}

// fuse queues a job with a low-rank term or a SwiGLU, and reports whether the Hopper kernel could take it.
func (b *Backend) fuse(c *driver.Call, job kernel.MatMulJob) bool {
	t, term, low := b.operandType, job.LowRank, b.product(c, job.LowProduct())
	p := fusedProduct{product: b.product(c, job), low: low.C, up: operand(c, term.Up, t), gated: operand(c, job.Gated, t), rank: term.Low.Cols}
	switch {
	case !b.suitsHopper(p.product) || !job.TransB || !aligned(p.up, p.gated):
		return false
	case job.Gated.Present() && (p.C.IsBF16 == 0 || !whole(p.N/2)):
		return false
	case p.rank > 0 && !b.suitsHopper(low):
		return false
	case p.rank > 0:
		b.multiplyOnHopper(c, fusedProduct{product: low, isLow: true}, b.hopperTile(low))
	}
	b.multiplyOnHopper(c, p, b.hopperTile(p.product))
	return true
}

// productTile is the part of C that a block computes at a time, and how many blocks share a multiprocessor.
type productTile struct{ rows, columns, blocks int }

// hopperTile spreads a small product over many multiprocessors, since each loads only so
// fast. A block has its multiprocessor to itself where it can, or else the blocks of a
// kernel that starts early would crowd onto the first few that are free.
func (b *Backend) hopperTile(p product) productTile {
	rows, units := roundUp(ceilDiv(p.M, ceilDiv(p.M, 64)), 8), b.dev.Multiprocessors
	tiles := func(rows, columns int) int { return ceilDiv(p.M, rows) * ceilDiv(p.N, columns) }
	switch small := tiles(rows, 64); {
	case tiles(rows, 32) <= units || p.N <= 32:
		return productTile{rows, 32, 1}
	case small > units && small <= 2*units:
		return productTile{rows, 64, 2}
	case small <= 3*units || p.M <= 64 || p.N <= 64:
		return productTile{rows, 64, 1}
	case p.N >= 2048 && tiles(128, 256) >= 2*units:
		return productTile{128, 256, 1}
	}
	return productTile{128, 128, 1}
}

func (b *Backend) multiplyOnHopper(c *driver.Call, p fusedProduct, tile productTile) {
	params := tiledProduct{
		Product: p.product, Rank: p.rank, IsLow: driver.Bool(p.isLow), Gated: p.gated,
		Tiles: ceilDiv(p.M, tile.rows) * ceilDiv(p.N, tile.columns), Rows: tile.rows, Policy: evictNormal,
	}
	if b.recording != nil {
		params.Policy = evictFirst // decoding reads each weight once
	}
	mapped := func(m matrix, rows, columns, boxRows int) driver.TensorMap {
		return c.TensorMap(m.forDriver(false), rows, columns, boxRows)
	}
	boxes, bRows := 1, tile.columns
	if tile.columns <= 64 {
		boxes = 2
	}
	if params.A[0] = mapped(p.A, p.M, p.K, tile.rows); p.TransB != 0 {
		params.B[0] = mapped(p.B, p.N, p.K, tile.columns/2)
	} else {
		params.B[0], bRows = mapped(p.B, p.K, p.N, boxDepth), max(tile.columns, 64)
	}
	if p.rank > 0 {
		params.A[1], params.B[1] = mapped(p.low, p.M, p.rank, tile.rows), mapped(p.up, p.N, p.rank, tile.columns/2)
	}
	const alignment, reserved = 1024, 2048 // bytes of shared memory
	grid := driver.Grid{X: min(params.Tiles, tile.blocks*b.dev.Multiprocessors), Threads: 128*ceilDiv(tile.rows, 64) + 64, Awaits: true}

	// Two stages hold the 64 rows that a warpgroup reads from the last box of A on.
	stageBytes, steps := boxes*(tile.rows+bRows)*boxRowBytes, ceilDiv(p.K, boxes*boxDepth)+ceilDiv(p.rank, boxes*boxDepth)
	room := b.dev.SharedPerBlock/tile.blocks - alignment - reserved
	params.Stages = max(2, min(mostStages, steps*ceilDiv(params.Tiles, grid.X), room/stageBytes))
	grid.Shared = params.Stages*stageBytes + alignment
	module := kernels.Module{File: "matmul_hopper.cu", Defines: fmt.Sprintf("COLUMNS=%d TRANS_B=%d", tile.columns, p.TransB)}
	driver.LaunchStruct(c, module.Kernel("multiplyTiles"), grid, params)
}
