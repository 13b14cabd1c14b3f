package cpu

import (
	"fmt"
	"unsafe"

	"github.com/logitless/logitless/internal/kernel"
)

const (
	// chunk is how many tokens are taken together. Their logits for one panel
	// fit in the first cache, and their weights in the second.
	chunk = 8 * tileRows

	// fetchAhead is how many tokens ahead a lone panel prefetches W: those of the tallest tile.
	fetchAhead = 32

	// sweepRows is the most rows that a task takes past a chunk of W.
	sweepRows = 512

	// backwardRows is the most rows of one backward product.
	backwardRows = 512

	// A split of the vocabulary has its own sums, which cost a merge. In the
	// forward pass it holds at least splitWeights elements of W.
	splitWeights      = 1 << 18
	maxForwardSplits  = 64
	maxBackwardSplits = 32
)

var defaultWorkspace = [...]int{kernel.ScorePass: 12 << 20, kernel.TrainPass: 240 << 20, kernel.SelectPass: 64 << 20}

// depth returns the length of the dot product behind a logit.
func depth(s *kernel.HeadShape) int {
	if s.Identity {
		return 0
	}
	return s.H
}

// logitCost returns what one logit costs, with its exponential.
func logitCost(s *kernel.HeadShape) int { return depth(s) + elementCost }

func forwardSplits(s *kernel.HeadShape) int {
	worthwhile := min(cost(s.Vocab, logitCost(s), 1)/splitWeights, maxForwardSplits)
	return max(1, min(int(worthwhile), s.Vocab/chunk))
}

// backwardSplits keeps the partial sums of dX to half the size of the logits.
func backwardSplits(s *kernel.HeadShape) int {
	return max(1, min(s.Vocab/max(2*depth(s), 4*chunk), maxBackwardSplits))
}

// rowBytes returns the workspace that one row takes. The rows that pad the last
// vector of a block are not counted.
func rowBytes(s *kernel.HeadShape, pass kernel.Pass) int {
	const moments, grad, index = int(unsafe.Sizeof(kernel.Moments{})), int(unsafe.Sizeof(kernel.LogitGrad{})), 4
	elements := depth(s) + 1
	bytes := (forwardSplits(s) + 1) * moments
	switch pass {
	case kernel.TrainPass:
		elements += s.Vocab + backwardSplits(s)*depth(s) + factorCount
		bytes += grad + 2*index + int(unsafe.Sizeof(source{}))
	case kernel.SelectPass:
		return max(sampleBytes(s), (elements+s.Vocab)*s.FullType.Size()+bytes)
	}
	return elements*s.FullType.Size() + bytes
}

// sampleBytes is rowBytes for a Select that keeps no logits.
func sampleBytes(s *kernel.HeadShape) int {
	return rowBytes(s, kernel.ScorePass) + forwardSplits(s)*int(unsafe.Sizeof(leader{})) + 8
}

// BlockRows implements kernel.Heads.
func (b *Backend) BlockRows(shape kernel.HeadShape, pass kernel.Pass, workspace int) (int, error) {
	if _, err := b.OperandType(shape.FullType); err != nil {
		return 0, err
	}
	least := rowBytes(&shape, pass)
	return rowsWithin(workspace, least, defaultWorkspace[pass])
}

func rowsWithin(workspace, bytesEach, byDefault int) (int, error) {
	budget, err := kernel.Budget(workspace, bytesEach, byDefault)
	if err != nil {
		return 0, fmt.Errorf("cpu: %w", err)
	}
	return budget / bytesEach, nil
}

// blockRows returns the length of the blocks into which a pass cuts a batch,
// and notes their size for Stats.
func (b *Backend) blockRows(batch *kernel.Batch, pass kernel.Pass) (int, error) {
	rows, err := b.BlockRows(batch.HeadShape, pass, batch.Workspace)
	if err != nil {
		return 0, err
	}
	return b.fit(batch, rows, rowBytes(&batch.HeadShape, pass)), nil
}

// fit trims a number of rows to the batch or to whole vectors.
func (b *Backend) fit(batch *kernel.Batch, rows, bytesEach int) int {
	if lanes := b.single.Lanes; rows > lanes && rows < len(batch.Live) {
		rows -= rows % lanes
	}
	rows = min(rows, len(batch.Live))
	b.workspace.Store(int64(rows * bytesEach))
	return rows
}
