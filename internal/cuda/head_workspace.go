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

	// mostSlabRows keeps the portable Score's slabs of products about square.
	mostSlabRows = 2048
)

// The pieces of a pass's scratch.
const (
	rowsPiece     = iota
	hiddenPiece   // the block's rows of X
	partialsPiece // moments by part of the vocabulary
	picksPiece    // and Select's results
	productsPiece // float32
	blockPiece    // narrow: what the Hopper kernel keeps, and then the gradient of the logits
	dxPiece
	settingsPiece // logitGrads or choices
	searchPiece   // Select's states and histograms
	pieceCount
)

// route is one way to run a pass over a head.
type route struct {
	kernel.HeadShape
	pass   kernel.Pass
	narrow kernel.DType
	fused  bool // through the Hopper kernel
}

// route returns the fastest way that a shape allows.
func (b *Backend) route(shape kernel.HeadShape, pass kernel.Pass) route {
	const step = driver.TensorAlignment / 2
	r := route{HeadShape: shape, pass: pass, narrow: b.narrow}
	if shape.Identity {
		r.narrow = kernel.Float32
		return r
	}
	r.fused = b.hopper && shape.H%step == 0 && (!shape.Transposed || shape.V%step == 0)
	return r
}

func (r route) portable() route {
	r.fused = false
	return r
}

func (r route) name() string {
	if r.fused {
		return "hopper"
	}
	return "portable"
}

// stride pads a row of logits to whole cache lines. An odd one would put cuBLAS on a slow path.
func (r route) stride() int { return roundUp(r.Vocab, 64) }

// parts returns into how many parts the vocabulary is cut.
func (r route) parts() int {
	if r.fused {
		return ceilDiv(r.Vocab, tileColumns)
	}
	return ceilDiv(r.Vocab, segment)
}

// slabbed reports whether a block's products can be taken a few segments at a time.
func (r route) slabbed() bool { return r.pass == kernel.ScorePass && !r.fused && !r.Identity }

// sizes returns the least bytes of each piece for a block of that many rows.
func (r route) sizes(rows int) []int {
	sizes := make([]int, pieceCount)
	sizes[rowsPiece] = bytesOf[rowInfo](rows)
	sizes[partialsPiece] = 4 * rows * (3*r.parts() + 1)
	switch r.pass {
	case kernel.TrainPass:
		sizes[settingsPiece] = bytesOf[rowGrad](rows)
	case kernel.SelectPass:
		sizes[settingsPiece] = bytesOf[choice](rows)
		sizes[picksPiece] = rows * r.parts() * pickBytes
		sizes[searchPiece] = rows * r.searchBytes()
	}
	if r.Identity {
		return sizes
	}
	sizes[hiddenPiece] = rows * r.H * r.narrow.Size()
	if r.slabbed() {
		sizes[productsPiece] = 4 * rows * min(r.stride(), segment)
	} else if !r.fused {
		sizes[productsPiece] = 4 * rows * r.stride()
	}
	if r.pass == kernel.TrainPass {
		if r.fused {
			sizes[hiddenPiece] = 2 * rows * r.slottedWidth()
		}
		sizes[dxPiece] = 4 * rows * r.H
		if r.narrow == kernel.BFloat16 { // a float32 gradient replaces the products
			sizes[blockPiece] = 2 * rows * r.stride()
		}
	}
	return sizes
}

// searchBytes returns the size of a row's State and histogram.
func (r route) searchBytes() int {
	switch {
	case r.fused:
		return 0
	case r.parts() == 1:
		return stateBytes
	}
	return stateBytes + 8*keyBins
}

func (r route) bytes(rows int) int { return driver.ScratchSize(r.sizes(rows)...) }

// budget returns the bytes that the pass may use. They must allow for the
// portable route, which any head takes if its W turns out to be misaligned.
func (r route) budget(workspace int) (int, error) {
	least := max(r.bytes(1), r.portable().bytes(1))
	switch {
	case workspace == 0 && r.pass == kernel.TrainPass:
		return max(least, defaultTrainWorkspace), nil
	case workspace == 0:
		return max(least, defaultWorkspace), nil
	case workspace < least:
		return 0, fmt.Errorf("%w: %d bytes, where one row of this head needs %d", kernel.ErrWorkspace, workspace, least)
	}
	return workspace, nil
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
	if _, err := b.Narrow(shape.Wide); err != nil {
		return 0, err
	}
	r := b.route(shape, pass)
	budget, err := r.budget(workspace)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", b, err)
	}
	return r.rows(budget), nil
}
