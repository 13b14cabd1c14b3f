//go:build gpu

package cuda

import (
	"cmp"
	"math"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// projector is a call of Project or ProjectGrad.
type projector struct {
	*head
	p   projectParams
	ids []int32 // the shared list, or the live rows' lists in order
}

func (b *Backend) onProjection(job *kernel.ProjectJob, f func(*projector)) error {
	return b.onHead(&job.Batch, kernel.ScorePass, func(h *head) {
		h.fused = false
		h.c.Record(h.name(), 0)
		pr := &projector{head: h, ids: job.IDs, p: projectParams{
			X: h.x, W: h.weight(), Bias: h.bias, Squash: h.squash, Hidden: h.H, Count: len(job.Live), K: job.K,
			Z: float32s(h.c, job.Z),
		}}
		if job.PerRow && job.IDs != nil {
			pr.p.IDStride = job.K
			pr.ids = b.liveLists(job)
		}
		if len(pr.ids) > math.MaxInt32 {
			h.c.Failf("%d candidates in all are too many: the most is %d", len(pr.ids), math.MaxInt32)
			return
		}
		f(pr)
	})
}

// liveLists returns the lists of the live rows, end to end.
func (b *Backend) liveLists(job *kernel.ProjectJob) []int32 {
	if job.Uniform || consecutive(job.Live) {
		return job.IDs[int(job.Live[0])*job.K:][:len(job.Live)*job.K]
	}
	b.ids = b.ids[:0]
	for _, row := range job.Live {
		b.ids = append(b.ids, job.IDs[int(row)*job.K:][:job.K]...)
	}
	return b.ids
}

// uploadRows does its work once, and as late as it can, so that a product hides it.
func (pr *projector) uploadRows() driver.Ptr {
	if pr.p.Rows == 0 {
		pr.p.Rows = driver.UploadFilled(pr.c, pr.p.Count, func(rows []rowInfo) { pr.describeRows(rows, 0) })
	}
	return pr.p.Rows
}

func (pr *projector) launch(name string, grid driver.Grid, p projectParams) {
	driver.LaunchStruct(pr.c, typed("project.cu", pr.operandType).Kernel(name), grid, p)
}

// Project implements kernel.Heads.
func (b *Backend) Project(job *kernel.ProjectJob) error {
	return b.onProjection(job, func(pr *projector) {
		if len(job.Live)*job.K < job.Z.Len {
			pr.c.Zero(pr.p.Z, job.Z.Size())
		}
		if pr.p.IDStride == 0 {
			pr.p.IDs = driver.Upload(pr.c, pr.ids)
			if !pr.hasFewShared() && pr.multiplyShared() {
				return
			}
		}
		if job.Uniform {
			pr.p.Gain = boundGain(pr.gain(0))
		} else {
			pr.uploadRows()
		}
		if pr.hasFewShared() {
			pr.launch("project_few", driver.Grid{X: ceilDiv(pr.p.Count, 16), Y: ceilDiv(job.K, 16), Threads: 256}, pr.p)
		} else {
			pr.projectEach()
		}
	})
}

// projectEach stages the rows' own lists a part at a time, while the device works on the part before.
func (pr *projector) projectEach() {
	const partLogits = 32 << 10
	p := pr.p
	var staged []int32
	if p.IDStride > 0 {
		staged, p.IDs = driver.Mapped[int32](pr.c, len(pr.ids))
	}
	for ; p.First < pr.p.Count; p.First = p.Count {
		p.Count = min(p.First+ceilDiv(partLogits, p.K), pr.p.Count)
		copy(staged[p.First*p.IDStride:p.Count*p.IDStride], pr.ids[p.First*p.IDStride:])
		pr.launch("project_each", driver.Grid{X: ceilDiv((p.Count-p.First)*p.K, 32), Threads: 256}, p)
	}
}

// hasFewShared reports whether project_few suits the job. It reads X again for every 16 tokens.
func (pr *projector) hasFewShared() bool {
	const mostTokens = 64
	return pr.p.IDStride == 0 && pr.p.K <= mostTokens && pr.operandType == kernel.BFloat16 && !pr.Transposed &&
		pr.H%8 == 0 && (pr.x|pr.w)%16 == 0
}

// multiplyShared takes a list that all rows share through cuBLAS, and reports
// false if the workspace has no room for that.
func (pr *projector) multiplyShared() bool {
	const mostColumns = 16384
	budget := cmp.Or(pr.batch.Workspace, defaultWorkspace)
	rowBytes := pr.H * pr.operandType.Size()
	listedBytes, gatheredBytes := rowBytes, rowBytes
	if pr.ids == nil {
		listedBytes = 0
	}
	inPlace := pr.hiddenInPlace(0, pr.p.Count)
	if inPlace != 0 {
		gatheredBytes = 0
	}
	columns := min(pr.p.K, mostColumns, max(1, budget/2/(listedBytes+4)))
	stride := roundUp(columns, 4)
	sizes := func(rows int) []int { return []int{columns * listedBytes, rows * gatheredBytes, 4 * rows * stride} }
	rows := largestFitting(pr.batch.X.Len/pr.H, func(rows int) bool {
		return driver.ScratchSize(sizes(rows)...) <= budget
	})
	if rows == 0 {
		return false
	}
	pr.c.Record(pr.name(), driver.ScratchSize(sizes(rows)...))
	scratch := pr.c.Scratch(sizes(rows)...)

	p := pr.p
	p.Listed = scratch[0]
	p.Products = scratch[2]
	p.Stride = stride
	for p.First = 0; p.First < p.K; p.First += columns {
		p.Columns = min(columns, p.K-p.First)
		w := pr.byToken(pr.w, pr.operandType, p.First)
		if pr.ids != nil {
			pr.launch("gather_listed", pr.backend.dev.Spread(p.Columns*pr.H), p)
			w = pr.byRow(p.Listed)
		}
		for r := 0; r < pr.p.Count; r += rows {
			p.Count = min(rows, pr.p.Count-r)
			x := inPlace.Add(r * rowBytes)
			if x == 0 {
				x = pr.gatherHidden(scratch[1], pr.uploadRows().Add(bytesOf[rowInfo](r)), p.Count)
			}
			pr.c.Gemm(driver.Gemm{
				M: p.Count, N: p.Columns, K: pr.H, A: pr.byRow(x), B: w.T(), C: floatMatrix(p.Products, stride),
			})
			p.Rows = pr.uploadRows().Add(bytesOf[rowInfo](r))
			pr.launch("finish_products", pr.backend.dev.Spread(p.Count*p.Columns), p)
		}
	}
	return true
}

// ProjectGrad implements kernel.Heads.
func (b *Backend) ProjectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) error {
	return b.onProjection(job, func(pr *projector) {
		pr.uploadRows()
		c := pr.c
		p := pr.p
		p.IDs = driver.Upload(c, pr.ids)
		p.DX, p.DW, p.DBias = float32s(c, grads.DX), float32s(c, grads.DW), float32s(c, grads.DBias)
		if p.DX != 0 {
			pr.launch("add_hidden_grad", driver.Grid{X: p.Count, Threads: min(256, roundUp(pr.H, 32))}, p)
		}
		if p.DW == 0 && p.DBias == 0 {
			return
		}
		starts, uses := b.groups.sort(pr.ids, pr.Vocab)
		p.Starts, p.Uses = driver.Upload(c, starts), driver.Upload(c, uses)

		// The bias comes after the weights, and a warp takes at least a few terms.
		end := pr.H
		tokens := len(starts) - 1
		terms := len(uses)
		if p.DW == 0 {
			p.First = pr.H
		}
		if p.DBias != 0 {
			end++
		}
		if p.IDStride == 0 {
			terms *= p.Count
		}
		warps := min(32, 1+terms/max(1, 8*tokens))
		grid := driver.Grid{X: tokens, Y: ceilDiv(end-p.First, 256), Threads: 32 * warps, Shared: 4 * 256 * warps}
		pr.launch("add_token_grad", grid, p)
	})
}

// tokenGroups is the memory that sort reuses.
type tokenGroups struct{ next, starts, uses []int32 }

// sort orders the places of ids by token, without padding. Each distinct token
// has a run uses[starts[g]:starts[g+1]].
func (g *tokenGroups) sort(ids []int32, vocab int) (starts, uses []int32) {
	clear(resize(&g.next, vocab))
	for _, id := range ids {
		if id >= 0 {
			g.next[id]++
		}
	}
	g.starts = append(g.starts[:0], 0)
	for id, count := range g.next {
		if count > 0 {
			g.next[id] = g.starts[len(g.starts)-1]
			g.starts = append(g.starts, g.next[id]+count)
		}
	}
	resize(&g.uses, int(g.starts[len(g.starts)-1]))
	for place, id := range ids {
		if id >= 0 {
			g.uses[g.next[id]] = int32(place)
			g.next[id]++
		}
	}
	return g.starts, g.uses
}
