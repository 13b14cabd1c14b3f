//go:build gpu

package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// keep says what the Hopper kernel stores of each logit.
type keep string

const (
	keepNothing      keep = "NOTHING"
	keepExponentials keep = "EXPONENTIALS"
	keepOffsets      keep = "OFFSETS"
)

// bandBytes is how much of X stays in the L2 cache while W streams past it.
const bandBytes = 16 << 20

// Score implements kernel.Heads.
func (b *Backend) Score(job *kernel.ScoreJob) error {
	return b.onHead(&job.Batch, kernel.ScorePass, func(h *head) {
		if !h.reserve() {
			return
		}
		// Several blocks are queued for each wait.
		run := mostRows / h.capacity * h.capacity
		for first := 0; first < len(job.Live); first += run {
			summaries, out := driver.Mapped[summary](h.c, min(run, len(job.Live)-first))
			for r := 0; r < len(summaries); r += h.capacity {
				count := min(h.capacity, len(summaries)-r)
				f := forward{h, h.loadBlock(first+r, count), job.Entropy, keepNothing}
				f.multiply(0, count)
				f.merge(0, count, out.Add(bytesOf[summary](r)), 0)
			}
			if !h.c.Sync() {
				return
			}
			for r, s := range summaries {
				job.Moments[first+r] = h.toMoments(first+r, s)
			}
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

func (f forward) partials() partials {
	base, array := f.scratch[partialsPiece], 4*f.capacity*f.parts()
	p := partials{Ref: base, Sum: base.Add(array), Target: base.Add(3 * array), Stride: f.capacity}
	if f.entropy {
		p.Dot = base.Add(2 * array)
	}
	return p
}

// multiply fills the Partials of count rows from row r of the block on. Only the
// Hopper kernel starts anywhere but at 0.
func (f forward) multiply(r, count int) {
	if f.fused {
		f.multiplyFused(r, count)
		return
	}
	for token := 0; token < f.Vocab; token += f.slab {
		l := f.logits(token)
		f.product(l, f.hidden, count)
		driver.LaunchStruct(f.c, typed("score.cu", f.narrow).Kernel("summarize"), segments(l, count), summarizeParams{l, f.partials()})
	}
}

func (f forward) multiplyFused(r, count int) {
	c := f.c
	p := fusedParams{
		X:        c.TensorMap(f.hidden.Add(2*r*f.H), count, f.H, f.H, tileRows),
		Partials: f.partials().from(r), Rows: f.scratch[rowsPiece].Add(bytesOf[rowInfo](r)),
		Bias: f.bias, Squash: f.squash, Count: count, Vocab: f.Vocab, Hidden: f.H, Band: bandBytes / (2 * f.H),
	}
	if f.Transposed {
		p.W = c.TensorMap(f.w, f.H, f.Vocab, f.V, 64)
	} else {
		p.W = c.TensorMap(f.w, f.Vocab, f.H, f.H, tileColumns/2)
	}
	if f.keep != keepNothing {
		p.Kept = c.TensorMap(f.scratch[blockPiece].Add(2*r*f.stride()), count, f.stride(), f.stride(), 16)
	}

	// Pairs share their loads of W, which is worth an idle tile only among many.
	down, cluster := ceilDiv(count, tileRows), 1
	if down%2 == 0 || down > 16 {
		cluster = 2
	}
	clusters := min(f.dev.Multiprocessors/cluster, ceilDiv(down, cluster)*f.parts())
	module := kernels.Module{
		File:    "hopper.cu",
		Defines: fmt.Sprintf("KEEP=%s CAPPED=%t ENTROPY=%t TRANSPOSED=%t", f.keep, f.squash != 0, f.entropy, f.Transposed),
	}
	driver.LaunchStruct(c, module.Kernel("fused"), driver.Grid{X: clusters * cluster, Threads: fusedThreads, Shared: fusedShared, Cluster: cluster}, p)
}

// merge writes the summaries of count rows from row r of the block on.
func (f forward) merge(r, count int, summaries, guesses driver.Ptr) {
	driver.LaunchStruct(f.c, typed("score.cu", f.narrow).Kernel("merge_parts"), driver.Grid{X: ceilDiv(count, 32), Threads: 1024}, mergeParams{
		f.partials().from(r), f.parts(), count,
		f.scratch[rowsPiece].Add(bytesOf[rowInfo](r)), summaries.Add(bytesOf[summary](r)), guesses.Add(4 * r),
	})
}
