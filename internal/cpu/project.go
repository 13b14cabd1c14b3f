package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// A list is worked through in pieces of so many rows and tokens.
const (
	listRows   = 8 * tileRows
	listTokens = 64
)

// tiled reports whether a list is shared widely enough to repay gathering its operands for the tiles.
func tiled(job *kernel.ProjectJob) bool { return !job.PerRow && job.K >= 16 && len(job.Live) >= 8 }

func listThreads(job *kernel.ProjectJob) int {
	if tiled(job) {
		return threadsFor(cost(len(job.Live), job.K, job.H+8*elementCost))
	}
	return threadsFor(cost(len(job.Live), job.K, 4*job.H+64*elementCost))
}

// Project implements kernel.Heads.
func (b *Backend) Project(job *kernel.ProjectJob) (err error) {
	rows := 0
	if job.IDs != nil {
		b.workspace.Store(0)
	} else if rows, err = b.blockRows(&job.Batch, kernel.ScorePass); err != nil {
		return err
	}
	return guarded("Project", func() { b.engine(job.FullType).project(job, rows) })
}

func (e *engine[F]) project(job *kernel.ProjectJob, rows int) {
	h := e.open(&job.Batch)
	z := kernel.View[F](job.Z)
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
	blocks := ceilDiv(len(job.Live), listRows)
	pieces := ceilDiv(job.K, listTokens)
	e.each(blocks*pieces, listThreads(job), func(w *worker[F], task int) {
		top, left := task/pieces*listRows, task%pieces*listTokens
		live := window(job.Live, top, listRows)
		tokens := min(listTokens, job.K-left)
		var products []F
		if tiled(job) {
			products = h.listProducts(w, live, job.IDs[left:][:tokens])
		} else {
			products = h.listDots(w, job, live, left, tokens)
		}
		for i, n := range live {
			out := row(z, int(n), job.K)[left:]
			for k, id := range listed(job, int(n))[left:][:tokens] {
				out[k] = F(math.Inf(-1))
				if id >= 0 {
					out[k] = F(h.logit(float64(products[i*tokens+k]), int(id), job.InvTemp[top+i]))
				}
			}
		}
	})
}

// listProducts returns x·W_v for the given rows and tokens.
func (h *head[F]) listProducts(w *worker[F], live, ids []int32) []F {
	x := w.pick(&w.spare, h.x, live, h.H)
	weights := w.pick(&w.extra, h.w, ids, h.H)
	products := w.block.take(len(live) * len(ids))
	w.multiply(&product[F]{
		m: len(live), n: len(ids), k: h.H, a: x, b: weights.transposed(), c: products, ldc: len(ids),
	})
	return products
}

// listDots is listProducts for a part of any list, one token at a time.
func (h *head[F]) listDots(w *worker[F], job *kernel.ProjectJob, live []int32, left, tokens int) []F {
	products := w.block.take(len(live) * tokens)
	for k := range tokens {
		var weights []F
		last := int32(-1)
		for i, n := range live {
			id := listed(job, int(n))[left+k]
			if id < 0 {
				continue
			}
			if id != last {
				weights = h.token(w, int(id), 0, h.H)
				last = id
			}
			h.Dots(products[i*tokens+k:][:1], w.readRow(&w.staged[0], &h.x, int(n), h.H), weights, 0)
		}
	}
	return products
}

// pick copies the first columns of the listed rows of src, with zeros for padding.
func (e *engine[F]) pick(dst *buffer[F], src operand[F], rows []int32, cols int) matrix[F] {
	picked := dst.take(len(rows) * cols)
	for i, r := range rows {
		switch to := row(picked, i, cols); {
		case r < 0:
			clear(to)
		case src.full.colStride == 1 || src.bf16.colStride == 1:
			e.load(rowMajor(to, cols), src.from(int(r), 0), 1, cols)
		default: // a row of src is a column of its storage
			e.load(rowMajor(to, 1), src.from(int(r), 0).transposed(), cols, 1)
		}
	}
	return rowMajor(picked, cols)
}

// listed returns the ids of row n of X.
func listed(job *kernel.ProjectJob, n int) []int32 {
	if job.PerRow {
		return row(job.IDs, n, job.K)
	}
	return job.IDs
}

// token returns columns left to right of W_v, which may be a copy in w.extra.
func (h *head[F]) token(w *worker[F], v, left, right int) []F {
	if h.Transposed {
		return w.pick(&w.extra, h.w.from(0, left), []int32{int32(v)}, right-left).data
	}
	return w.read(&w.extra, h.w.from(v, left), 1, right-left).data[:right-left]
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
