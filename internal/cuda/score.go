//go:build gpu

package cuda

import (
	"math"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// Score implements kernel.Heads.
func (b *Backend) Score(job *kernel.ScoreJob) error {
	return b.onHead(&job.Batch, kernel.ScorePass, func(h *head) {
		if !h.reserve() {
			return
		}
		f := forward{head: h, entropy: job.Entropy, total: job.Total}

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
				f.hidden = h.hiddenOf(first+r, count)
				f.multiply(0, count)
				f.merge(0, count, out.Add(bytesOf[summary](r)), 0)
			}
			if last > 0 && h.c.SyncToMark() {
				f.toMoments(job.Moments[first:], first, summaries[:last])
			}
			if !h.c.Sync() {
				return
			}
			f.toMoments(job.Moments[first+last:], first+last, summaries[last:])
			h.c.Recycle()
		}
	})
}

// keep says what a fused kernel stores of each logit: see hopper_head.cu.
type keep int

const (
	keepNothing keep = iota
	keepExponentials
	keepOffsets
	keepLogits
)

// forward takes a loaded block to its summaries.
type forward struct {
	*head
	hidden         driver.Ptr
	entropy, total bool
	keep           keep
	draws          draws
}

// multiply fills the Partials of count rows from row r of the block on. Only the
// fused route starts anywhere but at 0.
func (f forward) multiply(r, count int) {
	switch {
	case f.onHopper():
		f.fuseOnHopper(r, count)
	case f.fused:
		f.fuseWithMMA(r, count)
	default:
		f.multiplyBySlabs(count)
	}
}

func (f forward) hiddenFrom(r int) driver.Matrix {
	return f.byRow(f.hidden.Add(r * f.H * f.operandType.Size()))
}

func (f forward) rowsFrom(r int) driver.Ptr { return f.scratch[rowsPiece].Add(bytesOf[rowInfo](r)) }

// keptFrom returns where a fused kernel stores what it keeps, from row r of the block on.
func (f forward) keptFrom(r int) driver.Matrix {
	if f.keep == keepLogits {
		return floatMatrix(f.scratch[productsPiece].Add(4*r*f.stride()), f.stride())
	}
	return driver.Matrix{Ptr: f.scratch[blockPiece].Add(2 * r * f.stride()), Type: f.operandType, Stride: f.stride()}
}

func (f forward) multiplyBySlabs(count int) {
	for token := 0; token < f.Vocab; token += f.slab {
		l := f.logits(token)
		if !f.Identity {
			// Not cuBLAS, which orders its sums by the size of the block.
			f.backend.orderedProduct(f.c, driver.Gemm{
				M: count, N: l.End - l.First, K: f.H,
				A: f.byRow(f.hidden), B: f.byToken(f.w, f.operandType, token).T(),
				C: floatMatrix(l.Products, l.Stride),
			})
		}
		p := summarizeParams{l, f.partials(), f.draws, count, driver.Bool(f.keepsLogits)}
		const rowsEach = 8
		tiles := ceilDiv(l.End-l.First, tileColumns)
		grid := driver.Grid{X: tiles, Y: ceilDiv(count, rowsEach), Threads: 32 * rowsEach}
		driver.LaunchStruct(f.c, typed("score.cu", f.operandType).Kernel("summarize"), grid, p)
	}
}

func (f forward) partials() partials {
	base := f.scratch[partialsPiece]
	array := 4 * f.capacity * f.tiles()
	p := partials{
		Ref: base, Sum: base.Add(array), Target: base.Add(3 * array),
		Stride: f.capacity, Tiles: f.tiles(), Total: driver.Bool(f.total),
	}
	if f.entropy || f.total || f.keep == keepOffsets {
		p.Dot = base.Add(2 * array)
	}
	return p
}

// merge writes the summaries of count rows from row r of the block on.
func (f forward) merge(r, count int, summaries, guesses driver.Ptr) {
	p := mergeParams{f.partials().from(r), count, f.rowsFrom(r), summaries.Add(bytesOf[summary](r)), guesses.Add(4 * r)}
	grid := driver.Grid{X: ceilDiv(count, 32), Threads: 1024}
	driver.LaunchStruct(f.c, typed("score.cu", f.operandType).Kernel("merge_tiles"), grid, p)
}

// toMoments takes the summaries of the live rows from first on from u to z.
func (f forward) toMoments(moments []kernel.Moments, first int, summaries []summary) {
	for r, invTemp := range f.batch.InvTemp[first:][:len(summaries)] {
		m := &moments[r]
		s := &summaries[r]
		gain := f.unit * invTemp
		*m = kernel.Moments{
			Ref: gain * float64(s.Moments.Ref), Sum: float64(s.Moments.Sum), Target: gain * float64(s.Target),
		}
		if f.total {
			m.Total = gain * float64(s.Moments.Dot)
		} else if f.entropy {
			m.Dot = math.Ln2 * float64(s.Moments.Dot)
		}
	}
}
