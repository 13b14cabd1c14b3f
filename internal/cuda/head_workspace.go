//go:build gpu

package cuda

import (
	"fmt"
	"sort"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

const (
	defaultWorkspace      = 64 << 20
	defaultTrainWorkspace = 1 << 30

	// mostRows bounds a block, and with it the per-row data that is staged at once.
	mostRows = 16384

	// mostSlabRows keeps an unfused Score's slabs of products about square.
	mostSlabRows = 2048

	// slabStep divides the tokens in a slab.
	slabStep = 4 * tileColumns
)

// The pieces of a pass's scratch.
const (
	rowsPiece     = iota
	hiddenPiece   // the block's rows of X
	partialsPiece // moments by tile of the vocabulary
	picksPiece    // and each tile's draw
	productsPiece // float32
	blockPiece    // in operand precision: what a fused kernel keeps, and then the gradient of the logits
	dxPiece
	settingsPiece // logitGrads or choices
	pieceCount
)

// route is one way to run a pass over a head.
type route struct {
	kernel.HeadShape
	pass        kernel.Pass
	operandType kernel.DType
	hopper      bool // its kernels may be used
	fused       bool // one kernel multiplies and reduces
	keepsLogits bool // whole rows of float32 logits stay in productsPiece, for a later kernel
}

// route returns the fastest way that a shape allows.
func (b *Backend) route(shape kernel.HeadShape, pass kernel.Pass) route {
	const step = driver.TensorAlignment / 2
	r := route{HeadShape: shape, pass: pass, operandType: b.operandType, hopper: b.hopper}
	if shape.Identity {
		r.operandType = kernel.Float32
		return r
	}
	r.fused = b.operandType == kernel.BFloat16 && shape.H%step == 0 && (!shape.Transposed || shape.V%step == 0)
	return r
}

func (r route) unfused() route {
	r.fused = false
	return r
}

func (r route) onHopper() bool { return r.fused && r.hopper }

func (r route) name() string {
	if r.onHopper() {
		return "hopper"
	}
	return "portable"
}

// stride pads a row of logits to whole cache lines. An odd one would put cuBLAS on a slow path.
func (r route) stride() int {
	if r.keepsLogits {
		return r.tiles() * tileColumns
	}
	return roundUp(r.Vocab, 64)
}

func (r route) tiles() int { return ceilDiv(r.Vocab, tileColumns) }

// slabbed reports whether a block's products can be taken a few tiles at a time.
func (r route) slabbed() bool {
	return r.pass == kernel.ScorePass && !r.fused && !r.Identity && !r.keepsLogits
}

// sizes returns the least bytes of each piece for a block of that many rows.
func (r route) sizes(rows int) []int {
	sizes := make([]int, pieceCount)
	sizes[rowsPiece] = bytesOf[rowInfo](rows)
	sizes[partialsPiece] = 4 * rows * (3*r.tiles() + 1)
	switch r.pass {
	case kernel.TrainPass:
		sizes[settingsPiece] = bytesOf[rowGrad](rows)
	case kernel.SelectPass:
		sizes[settingsPiece] = bytesOf[choice](rows)
		sizes[picksPiece] = rows * r.tiles() * pickBytes
	}
	if r.Identity {
		return sizes
	}
	sizes[hiddenPiece] = rows * r.H * r.operandType.Size()
	if r.slabbed() {
		sizes[productsPiece] = 4 * rows * min(r.stride(), slabStep)
	} else if !r.fused || r.keepsLogits {
		sizes[productsPiece] = 4 * rows * r.stride()
	}
	if r.pass == kernel.TrainPass {
		if r.onHopper() {
			sizes[hiddenPiece] = 2 * rows * r.slottedWidth()
		}
		sizes[dxPiece] = 4 * rows * r.H
		if r.operandType == kernel.BFloat16 { // a float32 gradient replaces the products
			sizes[blockPiece] = 2 * rows * r.stride()
		}
	}
	return sizes
}

func (r route) bytes(rows int) int { return driver.ScratchSize(r.sizes(rows)...) }

// budget returns the bytes that the pass may use. They must allow for the
// unfused route, which any head takes if its W turns out to be misaligned, and
// for any job of the pass.
func (r route) budget(workspace int) (int, error) {
	r.keepsLogits = r.pass == kernel.SelectPass
	least := max(r.bytes(1), r.unfused().bytes(1))
	if r.pass == kernel.TrainPass {
		return kernel.Budget(workspace, least, defaultTrainWorkspace)
	}
	return kernel.Budget(workspace, least, defaultWorkspace)
}

// rows returns how many rows fit in budget, in whole pairs of tiles if it can.
func (r route) rows(budget int) int {
	most := mostRows
	if r.slabbed() {
		most = mostSlabRows
	}
	rows := largestFitting(most, func(rows int) bool { return r.bytes(rows) <= budget })
	for _, step := range []int{2 * tileRows, tileRows} {
		if rows >= step {
			return rows / step * step
		}
	}
	return rows
}

// largestFitting returns the largest n ≤ most that fits, or 0.
func largestFitting(most int, fits func(n int) bool) int {
	if fits(most) {
		return most
	}
	return sort.Search(most, func(n int) bool { return !fits(n + 1) })
}

// BlockRows implements kernel.Heads.
func (b *Backend) BlockRows(shape kernel.HeadShape, pass kernel.Pass, workspace int) (int, error) {
	if _, err := b.OperandType(shape.FullType); err != nil {
		return 0, err
	}
	r := b.route(shape, pass)
	budget, err := r.budget(workspace)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", b, err)
	}
	return r.rows(budget), nil
}
