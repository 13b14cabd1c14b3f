//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
)

// These repeat matmul_hopper.cu.
const (
	boxDepth         = 64
	mostBoxedColumns = 80
	boxRowBytes      = 2 * boxDepth
	mostStages       = 32
	widestNarrowTile = 160
)

// tiledProduct is Tiled in matmul_hopper.cu.
type tiledProduct struct {
	A, B          [2]driver.TensorMap
	Product       product
	Tiles, Rows   int
	Stages, Boxes int
	Policy        uint64
	_             [6]int // the struct is aligned to 64 bytes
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
	tiles := make([]hopperTile, 0, 16)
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
	grid := driver.Grid{X: min(params.Tiles, b.dev.Multiprocessors), Threads: tile.threads()}
	grid.Shared = params.fitRing(tile, ceilDiv(params.Tiles, grid.X), b.dev.SharedPerBlock)
	params.describeOperands(c, tile)
	defines := fmt.Sprintf("COLUMNS=%d TRANS_B=%d", tile.columns, p.TransB)
	module := kernels.Module{File: "matmul_hopper.cu", Defines: defines}
	driver.LaunchStruct(c, module.Kernel("multiplyTiles"), awaiting(grid), params)
}

func (t hopperTile) threads() int {
	loading := 64
	if t.columns > widestNarrowTile {
		loading = 128
	}
	return 128*ceilDiv(t.rows, 64) + loading
}

// fitRing sets the stages of a block that takes so many tiles, and returns its bytes of shared memory.
func (t *tiledProduct) fitRing(tile hopperTile, tiles, sharedPerBlock int) int {
	const alignment = 1024 // bytes
	const reserved = 4096  // for CUDA, the barriers, and a block of a norm beside this one
	const mostBoxes, mostStageBytes = 4, 28 << 10
	p := &t.Product
	columns := tile.columns
	if p.TransB == 0 {
		columns = roundUp(columns, 64)
	}
	boxBytes := (tile.rows + columns) * boxRowBytes
	room := (sharedPerBlock - alignment - reserved) / boxBytes
	t.Boxes = 1
	mayGroup := p.K%boxDepth == 0 && tile.columns <= mostBoxedColumns
	for mayGroup && t.Boxes < mostBoxes && 2*t.Boxes*boxBytes <= mostStageBytes {
		t.Boxes *= 2
	}
	steps := ceilDiv(p.K, t.Boxes*boxDepth) + ceilDiv(p.Rank, boxDepth)

	// Two stages hold the 64 rows that a warpgroup reads from the last box of A on.
	t.Stages = max(2, min(mostStages, steps*tiles, room/t.Boxes))
	return t.Stages*t.Boxes*boxBytes + alignment
}

func (t *tiledProduct) describeOperands(c *driver.Call, tile hopperTile) {
	p := &t.Product
	halves := 1
	if p.Gated.Start != 0 {
		halves = 2
	}
	t.A[0] = operandMap(c, p.A, p.M, p.K, operandBox{tile.rows, 1, t.Boxes})
	if p.TransB != 0 {
		t.B[0] = operandMap(c, p.B, p.N, p.K, operandBox{tile.columns, halves, t.Boxes})
	} else {
		t.B[0] = operandMap(c, p.B, p.K, p.N, operandBox{t.Boxes * boxDepth, 1, 1})
	}
	if p.Rank > 0 {
		t.A[1] = operandMap(c, p.Low, p.M, p.Rank, operandBox{tile.rows, 1, 1})
		t.B[1] = operandMap(c, p.Up, p.N, p.Rank, operandBox{tile.columns, halves, 1})
	}
}

// operandBox is what one instruction copies: so many boxes, whose rows come equally from so many parts of a matrix.
type operandBox struct{ rows, parts, boxes int }

// operandMap has the axes column, row, part and box. The last is of use only where an instruction copies several
// boxes, and the columns must then be whole boxes.
func operandMap(c *driver.Call, m matrix, rows, columns int, box operandBox) driver.TensorMap {
	boxes := driver.Axis{Size: 1, Stride: boxDepth, Box: box.boxes}
	if box.boxes > 1 {
		boxes.Size = columns / boxDepth
	}
	rows /= box.parts
	return c.NestedTensorMap(m.forDriver(false), columns/boxes.Size,
		driver.Axis{Size: rows, Stride: m.Stride, Box: box.rows / box.parts},
		driver.Axis{Size: box.parts, Stride: rows * m.Stride, Box: box.parts}, boxes)
}
