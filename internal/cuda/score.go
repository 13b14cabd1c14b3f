//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// Score implements kernel.Heads.
func (b *Backend) Score(job *kernel.ScoreJob) error {
	return b.onHead(&job.Batch, kernel.ScorePass, func(h *head) {
		if !h.reserve() {
			return
		}
		// Several blocks are queued at once, and the host reads the others while the last one runs.
		run := mostRows / h.capacity * h.capacity
		for first := 0; first < len(job.Live); first += run {
			summaries, out := driver.Mapped[summary](h.c, min(run, len(job.Live)-first))
			last := (len(summaries) - 1) / h.capacity * h.capacity
			for r := 0; r <= last; r += h.capacity {
				if r == last && r > 0 {
					h.c.Mark()
				}
				count := min(h.capacity, len(summaries)-r)
				h.fetchRows(first+r, count, 0, 0)
				f := forward{h, h.hiddenOf(first+r, count), job.Entropy, keepNothing}
				f.multiply(0, count)
				f.merge(0, count, out.Add(bytesOf[summary](r)), 0)
			}
			if last > 0 && h.c.SyncToMark() {
				h.toMoments(job.Moments[first:], first, summaries[:last])
			}
			if !h.c.Sync() {
				return
			}
			h.toMoments(job.Moments[first+last:], first+last, summaries[last:])
			h.c.Recycle()
		}
	})
}

// forward takes a loaded block to its summaries.
type forward struct {
	*head
	hidden  driver.Ptr
	entropy bool
	keep    keep
}

// multiply fills the Partials of count rows from row r of the block on. Only the
// Hopper kernel starts anywhere but at 0.
func (f forward) multiply(r, count int) {
	if f.fused {
		f.launchFused(f.work(), f.fusedParams(r, count))
		return
	}
	for token := 0; token < f.Vocab; token += f.slab {
		l := f.logits(token)
		f.product(l, f.hidden, count)
		driver.LaunchStruct(f.c, typed("score.cu", f.narrow).Kernel("summarize"), segments(l, count), summarizeParams{l, f.partials(f.entropy)})
	}
}

// merge writes the summaries of count rows from row r of the block on.
func (f forward) merge(r, count int, summaries, guesses driver.Ptr) {
	driver.LaunchStruct(f.c, typed("score.cu", f.narrow).Kernel("merge_parts"), driver.Grid{X: ceilDiv(count, 32), Threads: 1024}, mergeParams{
		f.partials(f.entropy).from(r), f.parts(), count,
		f.scratch[rowsPiece].Add(bytesOf[rowInfo](r)), summaries.Add(bytesOf[summary](r)), guesses.Add(4 * r),
	})
}
