package cpu

import (
	"cmp"
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// Train implements kernel.Heads.
func (b *Backend) Train(job *kernel.TrainJob) error {
	most, err := b.BlockRows(job.HeadShape, kernel.TrainPass, job.Workspace)
	if err != nil {
		return err
	}
	rows := longestBlock(job.Ends)
	if rows > most {
		return fmt.Errorf("cpu: %w: a block has %d rows, and %d fit", kernel.ErrWorkspace, rows, most)
	}
	b.workspace.Store(int64(rows * rowBytes(&job.HeadShape, kernel.TrainPass)))
	failure := guarded("Train", func() { err = b.engine(job.FullType).train(job, min(most, job.X.Len/job.H, 2*rows)) })
	return cmp.Or(failure, err)
}

func longestBlock(ends []int) (rows int) {
	first := 0
	for _, end := range ends {
		rows = max(rows, end-first)
		first = end
	}
	return rows
}

// train makes room for so many rows, if it has too little for its blocks. Some to spare
// keep the next batch from leaving the workspace behind as garbage.
func (e *engine[F]) train(job *kernel.TrainJob, room int) error {
	h := e.open(&job.Batch)
	defer h.close()
	e.zero(job.Grads.DX)
	e.zero(job.Grads.DBias)
	g := newBackward(h, job.Grads)

	// Taking the largest size first spares the buffers from growing.
	longest := longestBlock(job.Ends)
	if len(h.scratch.logits) < longest*job.Vocab {
		h.scratch.logits.take(room * job.Vocab)
		groupRows := min(roundUp(room, e.Lanes), backwardRows)
		h.scratch.partial.take(backwardSplits(&job.HeadShape) * groupRows * depth(&job.HeadShape))
	}
	logits := h.scratch.logits.take(longest * job.Vocab)
	h.scratch.packed.take(roundUp(longest, e.Lanes) * depth(&job.HeadShape))

	first := 0
	for _, end := range job.Ends {
		rows := end - first
		s := &sweep[F]{
			head: h, first: first, rows: rows, moments: h.scratch.moments.take(rows), entropy: job.Entropy,
			total: job.Total, kept: logits,
		}
		if job.Replay == 0 || job.Replay != h.scratch.lastReplay {
			s.run()
			h.scratch.replay = job.Replay
		}
		grads := h.scratch.grads.zeros(rows)
		if err := job.Differentiate(first, s.moments, grads); err != nil {
			return err
		}
		g.block(s, grads)
		first = end
	}
	g.clearUnwritten(job.Grads.DW)
	return nil
}

// clearUnwritten zeroes the part of dW that no product has set.
func (g *backward[F]) clearUnwritten(dw kernel.Buffer) {
	switch {
	case !dw.Present():
	case !g.written:
		g.zero(dw)
	case g.Transposed:
		for i := range g.H {
			clear(row(g.dw, i, g.V)[g.Vocab:])
		}
	default:
		g.zero(dw.Slice(g.Vocab*g.H, dw.Len))
	}
}
