//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
)

// These repeat matmul_hopper.cu.
const (
	boxDepth    = 64
	boxRowBytes = 2 * boxDepth
	mostStages  = 32
)

// tiledProduct is Tiled in matmul_hopper.cu.
type tiledProduct struct {
	A, B                [2]driver.TensorMap
	Product             product
	Tiles, Rows, Stages int
	Policy              uint64
	_                   [7]int // the struct is aligned to 64 bytes
}

// The policies of the L2 cache, as createpolicy encodes them.
const (
	evictNormal = 0x1000000000000000
	evictFirst  = 0x12F0000000000000
)

// hopperColumns are the widths of a tile. Among so many, one nearly fills the last round of multiprocessors.
var hopperColumns = []int{32, 48, 64, 80, 128, 160, 192, 256}

// hopperTile is the part of C that a block computes at a time.
type hopperTile struct{ rows, columns int }

func (b *Backend) hopperTile(p product) hopperTile {
	var tiles []hopperTile
	for _, most := range []int{64, 128} {
		rows := roundUp(ceilDiv(p.M, ceilDiv(p.M, most)), 8)
		for _, columns := range hopperColumns {
			// Few rows wait for memory. Narrow tiles end at different times, so the next kernel loads sooner.
			if p.M > 64 || columns <= 80 {
				tiles = append(tiles, hopperTile{rows, columns})
			}
		}
	}
	return cheapest(tiles, func(t hopperTile) int {
		return b.rounds(p, t.rows, t.columns) * (roundUp(t.rows, 64) + t.columns) // a warpgroup reads 64 rows
	})
}

// multiplyOnHopper gives a block a multiprocessor to itself, or else the blocks of a kernel that starts
// early would crowd onto the first few that are free.
func (b *Backend) multiplyOnHopper(c *driver.Call, p product, tile hopperTile) {
	params := tiledProduct{Product: p, Tiles: p.tiles(tile.rows, tile.columns), Rows: tile.rows, Policy: evictNormal}
	if b.recording != nil {
		params.Policy = evictFirst // decoding reads each weight once
	}
	params.describeOperands(c, tile)

	grid := driver.Grid{X: min(params.Tiles, b.dev.Multiprocessors), Threads: 128*ceilDiv(tile.rows, 64) + 64}
	terms := (p.K + p.Rank) * ceilDiv(params.Tiles, grid.X)
	params.Stages, grid.Shared = tile.ring(terms, p.TransB != 0, b.dev.SharedPerBlock)
	defines := fmt.Sprintf("COLUMNS=%d TRANS_B=%d", tile.columns, p.TransB)
	module := kernels.Module{File: "matmul_hopper.cu", Defines: defines}
	driver.LaunchStruct(c, module.Kernel("multiplyTiles"), awaiting(grid), params)
}

func (t *tiledProduct) describeOperands(c *driver.Call, tile hopperTile) {
	p := &t.Product
	t.A[0] = c.TensorMap(p.A.forDriver(false), p.M, p.K, tile.rows)
	if p.TransB != 0 {
		t.B[0] = c.TensorMap(p.B.forDriver(false), p.N, p.K, tile.columns/2)
	} else {
		t.B[0] = c.TensorMap(p.B.forDriver(false), p.K, p.N, boxDepth)
	}
	if p.Rank > 0 {
		t.A[1] = c.TensorMap(p.Low.forDriver(false), p.M, p.Rank, tile.rows)
		t.B[1] = c.TensorMap(p.Up.forDriver(false), p.N, p.Rank, tile.columns/2)
	}
}

// ring returns the stages of a block that sums so many terms, and its bytes of shared memory.
func (t hopperTile) ring(terms int, transB bool, sharedPerBlock int) (stages, bytes int) {
	const alignment, reserved = 1024, 2048 // bytes
	boxes, columns := 1, t.columns
	if t.columns <= 64 {
		boxes = 2
	}
	if !transB {
		columns = roundUp(columns, 64)
	}
	stageBytes := boxes * (t.rows + columns) * boxRowBytes
	room := sharedPerBlock - alignment - reserved

	// Two stages hold the 64 rows that a warpgroup reads from the last box of A on.
	stages = max(2, min(mostStages, ceilDiv(terms, boxes*boxDepth), room/stageBytes))
	return stages, stages*stageBytes + alignment
}
