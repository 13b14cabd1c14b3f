package cpu

import "github.com/logitless/logitless/internal/kernel"

// ProjectGrad implements kernel.Heads.
func (b *Backend) ProjectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) error {
	b.workspace.Store(0)
	return guarded("ProjectGrad", func() { b.engine(job.FullType).projectGrad(job, grads) })
}

// listGrads is the work of ProjectGrad for columns left to right of X. Tasks
// share out the columns, because rows collide in dW.
type listGrads[F kernel.Float] struct {
	*head[F]
	job               *kernel.ProjectJob
	dz, dx, dw, dbias []F
	left, right       int
}

func (e *engine[F]) projectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) {
	h := e.open(&job.Batch)
	defer h.close()
	bands := min(listThreads(job), ceilDiv(job.H, e.panel))
	e.each(bands, bands, func(w *worker[F], band int) {
		g := listGrads[F]{
			head: h, job: job, dz: kernel.View[F](job.Z), dx: kernel.View[F](grads.DX), dw: kernel.View[F](grads.DW),
		}
		g.left, g.right = share(job.H, e.panel, bands, band)
		if band == 0 {
			g.dbias = kernel.View[F](grads.DBias)
		}
		if !tiled(job) {
			for k := range job.K {
				g.addColumn(w, k)
			}
			return
		}
		for k := 0; k < job.K; k += listTokens {
			g.addPiece(w, k, window(job.IDs, k, listTokens))
		}
	})
}

// addColumn adds the gradients of entry k of every row's list. Consecutive rows
// with the same token sum its gradient before they add it.
func (g *listGrads[F]) addColumn(w *worker[F], k int) {
	var weights, sum []F
	var biasSum float64
	last := int32(-1)
	for _, live := range g.Live {
		n := int(live)
		id := listed(g.job, n)[k]
		if id < 0 {
			continue
		}
		if id != last {
			g.addToToken(last, sum, biasSum)
			weights = g.token(w, int(id), g.left, g.right)
			sum = w.spare.zeros(g.right - g.left)
			biasSum = 0
			last = id
		}
		d := g.dz[n*g.job.K+k]
		biasSum += float64(d)
		g.AddScaled(row(g.dx, n, g.H)[g.left:g.right], weights, d)
		if g.dw != nil {
			g.AddScaled(sum, w.read(&w.staged[0], g.x.from(n, g.left), 1, len(sum)).data[:len(sum)], d)
		}
	}
	g.addToToken(last, sum, biasSum)
}

// addPiece adds the gradients of the shared ids from entry k on.
func (g *listGrads[F]) addPiece(w *worker[F], k int, ids []int32) {
	tokens := len(ids)
	cols := g.right - g.left
	weights := w.pick(&w.extra, g.w.from(0, g.left), ids, cols)
	sums := w.sums.zeros(tokens * cols)
	var biasSums [listTokens]float64
	for top := 0; top < len(g.Live); top += listRows {
		live := window(g.Live, top, listRows)
		dz := w.pick(&w.block, operand[F]{full: rowMajor(g.dz[k:], g.job.K)}, live, tokens)
		for i := range live {
			d := row(dz.data, i, tokens)
			for t, id := range ids {
				if id < 0 {
					d[t] = 0
				}
				biasSums[t] += float64(d[t])
			}
		}
		if g.dw != nil {
			x := w.pick(&w.spare, g.x.from(0, g.left), live, cols)
			w.multiply(&product[F]{
				m: tokens, n: cols, k: len(live), a: dz.transposed(), b: x, c: sums, addend: sums, ldc: cols,
			})
		}
		dx := w.spare.take(len(live) * cols)
		w.multiply(&product[F]{m: len(live), n: cols, k: tokens, a: dz, b: weights, c: dx, ldc: cols})
		for i, n := range live {
			total := row(g.dx, int(n), g.H)[g.left:g.right]
			g.Add(total, total, row(dx, i, cols))
		}
	}
	for t, id := range ids {
		g.addToToken(id, row(sums, t, cols), biasSums[t])
	}
}

// addToToken adds to the gradients of a token's weights and bias, unless it is padding.
func (g *listGrads[F]) addToToken(id int32, sum []F, biasSum float64) {
	v := int(id)
	if v >= 0 && g.dbias != nil {
		g.dbias[v] += F(biasSum)
	}
	switch {
	case v < 0 || g.dw == nil:
	case g.Transposed:
		for i, d := range sum {
			g.dw[(g.left+i)*g.V+v] += d
		}
	default:
		total := row(g.dw, v, g.H)[g.left:g.right]
		g.Add(total, total, sum)
	}
}
