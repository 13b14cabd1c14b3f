package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Project implements kernel.Heads.
func (b *Backend) Project(job *kernel.ProjectJob) (err error) {
	rows := 0
	if job.IDs != nil {
		b.workspace.Store(0)
	} else if rows, err = b.blockRows(&job.Batch, kernel.ScorePass); err != nil {
		return err
	}
	return guarded("Project", func() { b.engine(job.Wide).project(job, rows) })
}

func (e *engine[F]) project(job *kernel.ProjectJob, rows int) {
	h, z := e.open(&job.Batch), kernel.View[F](job.Z)
	defer h.close()
	if len(job.Live)*job.K < len(z) {
		e.zero(job.Z)
	}
	if job.IDs == nil {
		h.sweeps(rows, func(s *sweep[F]) {
			s.visit = func(p patch[F]) {
				e.fromLanes(rowMajor(z[p.token:], job.K), job.Live[s.first+p.row:][:p.rows], p.z, p.width, p.tokens)
			}
			s.run()
		})
		return
	}
	// Going by the list first reads a shared token's weights once for many rows.
	e.ranges(len(job.Live), min(job.K*job.H*4, taskCost/16), func(w *worker[F], lo, hi int) {
		for k := range job.K {
			var weights []F
			last := int32(-1)
			for i := lo; i < hi; i++ {
				n := int(job.Live[i])
				out, id := z[n*job.K+k:][:1], listed(job, n)[k]
				if id < 0 {
					out[0] = F(math.Inf(-1))
					continue
				}
				if id != last {
					weights, last = h.token(w, int(id), 0, job.H), id
				}
				e.Dots(out, row(h.x.data, n, job.H), weights, 0)
				out[0] = F(h.logit(float64(out[0]), int(id), job.InvTemp[i]))
			}
		}
	})
}

// listed returns the ids of row n of X.
func listed(job *kernel.ProjectJob, n int) []int32 {
	if job.PerRow {
		return row(job.IDs, n, job.K)
	}
	return job.IDs
}

// token returns columns left to right of W_v, which may be a copy in w.block.
func (h *head[F]) token(w *worker[F], v, left, right int) []F {
	weights := h.w.from(v, left).data
	if !h.Transposed {
		return weights[:right-left]
	}
	column := w.block.take(right - left)
	for i := range column {
		column[i] = weights[i*h.V]
	}
	return column
}

// logit returns z for token v, given x·W_v.
func (h *head[F]) logit(y float64, v int, invTemp float64) float64 {
	if h.bias != nil {
		y += float64(h.bias[v])
	}
	y *= h.Batch.Scale
	if limit := h.Batch.Softcap; limit != 0 && !math.IsInf(y, -1) {
		y = limit * math.Tanh(y/limit)
	}
	return y * invTemp
}

// ProjectGrad implements kernel.Heads.
func (b *Backend) ProjectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) error {
	b.workspace.Store(0)
	return guarded("ProjectGrad", func() { b.engine(job.Wide).projectGrad(job, grads) })
}

// projectGrad shares out the columns of X, because rows collide in dW.
func (e *engine[F]) projectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) {
	h, dz := e.open(&job.Batch), kernel.View[F](job.Z)
	defer h.close()
	dx, dw, dbias := kernel.View[F](grads.DX), kernel.View[F](grads.DW), kernel.View[F](grads.DBias)
	bands := min(threadsFor(8*cost(len(job.Live), job.K, job.H)), ceilDiv(job.H, e.panel))
	e.each(bands, bands, func(w *worker[F], band int) {
		left, right := share(job.H, e.panel, bands, band)
		for k := range job.K {
			// Consecutive rows with one token sum its gradient in w.spare.
			var weights, sum []F
			var biasSum float64
			last := -1
			flush := func() {
				if last >= 0 && dw != nil {
					h.addToToken(dw, last, left, sum)
				}
				if last >= 0 && dbias != nil && band == 0 {
					dbias[last] += F(biasSum)
				}
			}
			for _, live := range job.Live {
				n := int(live)
				id := int(listed(job, n)[k])
				if id < 0 {
					continue
				}
				if id != last {
					flush()
					weights, sum, biasSum, last = h.token(w, id, left, right), w.spare.zeros(right-left), 0, id
				}
				d := dz[n*job.K+k]
				biasSum += float64(d)
				e.AddScaled(row(dx, n, job.H)[left:right], weights, d)
				if dw != nil {
					e.AddScaled(sum, row(h.x.data, n, job.H)[left:right], d)
				}
			}
			flush()
		}
	})
}

// addToToken adds to token v's part of dW, from the given column on.
func (h *head[F]) addToToken(dw []F, v, left int, sum []F) {
	if !h.Transposed {
		dst := dw[v*h.H+left:][:len(sum)]
		h.Add(dst, dst, sum)
		return
	}
	for i, d := range sum {
		dw[(left+i)*h.V+v] += d
	}
}
