package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// factorCount is how many numbers describeRows gives each row.
const factorCount = 6

// source says where the kept logits of a row are: token v's is at offset + v·stride.
type source struct{ offset, stride int }

// backward takes the logits of a block to the gradients, for one group of the
// rows that have a gradient at a time. Each chunk of logits is read once, and its
// gradient feeds both products while it is in the cache.
type backward[F kernel.Float] struct {
	*head[F]
	dx        matrix[F]
	dw, dbias []F
	written   bool // dW holds the sum of earlier groups

	forward *sweep[F]
	grads   []kernel.LogitGrad // of the block
	addend  []F                // unless nil, laid out like the kept logits, and added to their gradient

	group   []int32 // rows of the block
	xRows   []int32 // the same rows, in X
	sources []source
	padded  int // len(group) in whole vectors

	ref, constant, linear, invCap, uniform, ones []F

	packed  []F // the group's rows of X: [H,rows] for a transposed head, else panels of columns [rows,width]
	partial []F // dXᵀ for each split, as panels of rows [H,width]
}

func newBackward[F kernel.Float](h *head[F], grads kernel.HeadGrads) *backward[F] {
	return &backward[F]{
		head: h, dx: rowMajor(kernel.View[F](grads.DX), h.H), dw: kernel.View[F](grads.DW),
		dbias: kernel.View[F](grads.DBias),
	}
}

func (g *backward[F]) block(forward *sweep[F], grads []kernel.LogitGrad) {
	g.forward, g.grads = forward, grads
	both := g.scratch.active.take(2 * len(grads))
	active := both[:0]
	xRows := both[len(grads):][:0]
	for r, s := range grads {
		if !s.IsZero() || g.addend != nil {
			active = append(active, int32(r))
			xRows = append(xRows, g.Live[forward.first+r])
		}
	}
	groups := ceilDiv(len(active), backwardRows)
	for i := range groups {
		lo, hi := share(len(active), g.panel, groups, i)
		g.group = active[lo:hi]
		g.xRows = xRows[lo:hi]
		g.padded = roundUp(hi-lo, g.Lanes)
		g.runGroup()
	}
}

func (g *backward[F]) runGroup() {
	g.describeRows()
	splits := backwardSplits(&g.HeadShape)
	h := depth(&g.HeadShape)
	g.partial = g.scratch.partial.take(splits * g.padded * h)
	if g.dw != nil && g.w.isBF16() {
		g.packBF16Rows()
	} else if g.dw != nil {
		g.packRows()
	}
	// With too few splits to go round, tasks also share out H, and each works
	// out the gradient of the logits for itself.
	threads := threadsFor(2 * cost(g.padded, g.Vocab, logitCost(&g.HeadShape)))
	bands := max(1, min(ceilDiv(2*(threads-1), splits), ceilDiv(h, g.panel)))
	g.each(splits*bands, threads, func(w *worker[F], task int) {
		left, right := share(h, g.panel, bands, task%bands)
		lo, hi := share(g.Vocab, chunk, splits, task/bands)
		for v := lo; v < hi; v += chunk {
			// The extra vector keeps a power of two from crowding the cache's sets.
			p := patch[F]{
				width: g.padded + g.Lanes, rows: len(g.group), token: v, tokens: min(chunk, hi-v), split: task / bands,
			}
			p.z = w.spare.take(chunk * p.width)
			g.logitGrads(&p)
			if g.dbias != nil && left == 0 {
				sums := w.block.take(p.tokens)
				dbias := g.dbias[v:][:p.tokens]
				g.Dots(sums, g.ones[:p.rows], p.z, p.width)
				g.Add(dbias, dbias, sums)
			}
			switch {
			case g.Identity:
				g.fromLanes(g.dx.from(0, v), g.xRows, p.z, p.width, p.tokens)
			case g.w.isBF16():
				g.bf16Grads(w, &p, left, right, v > lo)
			default:
				g.weightGrads(w, &p, left, right)
				g.hiddenGrads(w, &p, left, right, v > lo)
			}
		}
	})
	g.written = true
	g.sumSplits(splits, h)
}

// describeRows restates each kernel.LogitGrad in the terms of the routine of that name.
func (g *backward[F]) describeRows() {
	factors := g.scratch.factors.zeros(factorCount * g.padded)
	for i, s := range [factorCount]*[]F{&g.ref, &g.constant, &g.linear, &g.invCap, &g.uniform, &g.ones} {
		*s = row(factors, i, g.padded)
	}
	fill(g.ones, 1)
	g.sources = g.scratch.sources.take(len(g.group))
	for i, r := range g.group {
		top := int(r) / g.panel * g.panel
		g.sources[i] = source{top*g.Vocab + int(r) - top, min(g.panel, g.forward.rows-top)}

		s := g.grads[r]
		invTemp := g.InvTemp[g.forward.first+int(r)]
		if math.IsInf(s.LogSumExp, -1) {
			continue // every token is forbidden
		}
		// What rounding takes from LogSumExp goes into the factors.
		g.ref[i] = F(s.LogSumExp)
		lost := s.LogSumExp - float64(g.ref[i])
		scale := g.Batch.Scale * invTemp * math.Exp(-lost)
		g.constant[i] = F(scale * (s.Prob - s.LogProb*lost))
		g.linear[i] = F(scale * s.LogProb)
		g.uniform[i] = F(g.Batch.Scale * invTemp * s.Uniform)
		if g.Batch.Softcap != 0 {
			g.invCap[i] = F(1 / (g.Batch.Softcap * invTemp))
		}
	}
}

func (g *backward[F]) packRows() {
	rows := len(g.group)
	g.packed = g.scratch.packed.take(rows * roundUp(g.H, g.Lanes))
	g.ranges(ceilDiv(g.H, g.panel), g.panel*rows*elementCost, func(_ *worker[F], lo, hi int) {
		for j := lo * g.panel; j < hi*g.panel; j += g.panel {
			cols := min(g.panel, g.H-j)
			dst := g.packed[j*rows:]
			if g.Transposed {
				g.toLanes(dst, rows, g.x.full.from(0, j), g.xRows, cols)
				continue
			}
			width := roundUp(cols, g.Lanes)
			for i, n := range g.xRows {
				g.pack(dst[i*width:], g.x.full.from(int(n), j), 1, cols)
			}
		}
	})
}

// logitGrads fills p with the gradient with respect to x·W_v + Bias_v.
func (g *backward[F]) logitGrads(p *patch[F]) {
	kept := g.forward.kept
	for lane := 0; lane < p.rows; lane += g.Lanes {
		end := lane + g.Lanes
		dz := p.z[lane:]
		sources := g.sources[lane:min(end, p.rows)]
		z := dz
		stride := p.width
		first := sources[0]
		if len(sources) == g.Lanes && sources[g.Lanes-1] == (source{first.offset + g.Lanes - 1, first.stride}) {
			stride = first.stride
			z = span(kept[first.offset+p.token*stride:], stride, p.tokens, g.Lanes)
		} else {
			g.compact(dz, p, sources)
		}
		g.LogitGrad(dz, p.width, z, stride, p.tokens, g.ref[lane:end], g.constant[lane:end], g.linear[lane:end],
			g.invCap[lane:end])
	}
	g.addUniform(p)
	g.addKept(p)
	if g.Targets == nil {
		return
	}
	for i, r := range g.group {
		live := g.forward.first + int(r)
		if v := int(g.Targets[live]); uint(v-p.token) < uint(p.tokens) {
			z := kept[g.sources[i].offset+v*g.sources[i].stride]
			p.z[(v-p.token)*p.width+i] = F(g.targetGrad(float64(z), g.grads[r], g.InvTemp[live]))
		}
	}
}

// compact brings the logits of scattered rows together in one vector's lanes.
func (g *backward[F]) compact(dst []F, p *patch[F], sources []source) {
	if len(sources) < g.Lanes {
		for t := range p.tokens {
			clear(dst[t*p.width:][:g.Lanes])
		}
	}
	for lane, s := range sources {
		z := g.forward.kept[s.offset+p.token*s.stride:]
		for t := range p.tokens {
			dst[t*p.width+lane] = z[t*s.stride]
		}
	}
}

// targetGrad works in float64, because its terms cancel when the target is likely.
func (g *backward[F]) targetGrad(z float64, s kernel.LogitGrad, invTemp float64) float64 {
	dz := s.Target + s.Uniform
	if !math.IsInf(z, -1) {
		logProb := z - s.LogSumExp
		dz += math.Exp(logProb) * (s.Prob + s.LogProb*logProb)
	}
	if g.Batch.Softcap != 0 {
		t := z / float64(F(g.Batch.Softcap*invTemp))
		dz *= max(1-t*t, 0)
	}
	return dz * g.Batch.Scale * invTemp
}

// weightGrads adds a patch's part of dW, for columns left to right of X.
func (g *backward[F]) weightGrads(w *worker[F], p *patch[F], left, right int) {
	if g.dw == nil {
		return
	}
	dz := rowMajor(p.z, p.width)
	addTo := func(q *product[F]) {
		if g.written {
			q.addend = q.c
		}
		w.multiply(q)
	}
	if g.Transposed {
		addTo(&product[F]{
			m: right - left, n: p.tokens, k: p.rows, a: rowMajor(g.packed[left*p.rows:], p.rows), b: dz.transposed(),
			c: g.dw[left*g.V+p.token:], ldc: g.V,
		})
		return
	}
	panels := ceilDiv(right-left, g.panel)
	for i := range panels {
		j := left + i*g.panel
		cols := min(g.panel, right-j)
		from, to := share(p.tokens, 1, panels, i)
		addTo(&product[F]{
			m: p.tokens, n: cols, k: p.rows, a: dz,
			b: rowMajor(g.packed[j*p.rows:], roundUp(cols, g.Lanes)), packed: true,
			c: g.dw[p.token*g.H+j:], ldc: g.H, next: g.weights(p.token+from, to-from),
		})
	}
}

// hiddenGrads sets or adds a patch's part of its split's dXᵀ.
func (g *backward[F]) hiddenGrads(w *worker[F], p *patch[F], left, right int, add bool) {
	for top := 0; top < p.rows; top += g.panel {
		q := g.hiddenProduct(p, top, left, right, add)
		q.a = g.w.full.from(p.token, left).transposed()
		q.b = rowMajor(p.z[top:], p.width)
		q.packed = true
		w.multiply(&q)
	}
}

// hiddenProduct returns that of one panel of rows, without its operands. It fetches the logits of the next chunk.
func (g *backward[F]) hiddenProduct(p *patch[F], top, left, right int, add bool) product[F] {
	width := min(g.panel, g.padded-top)
	s := g.sources[top]
	q := product[F]{
		m: right - left, n: width, k: p.tokens, c: g.partial[(p.split*g.padded+top)*g.H+left*width:], ldc: width,
		next: window(g.forward.kept, s.offset+(p.token+chunk)*s.stride, chunk*s.stride),
	}
	if add {
		q.addend = q.c
	}
	return q
}

// sumSplits adds up the splits' dXᵀ in order, and writes it to the rows of dX.
func (g *backward[F]) sumSplits(splits, h int) {
	const band = 32
	bands := ceilDiv(h, band)
	g.ranges(ceilDiv(g.padded, g.panel)*bands, splits*g.panel*band*elementCost, func(_ *worker[F], lo, hi int) {
		for i := lo; i < hi; i++ {
			top, left := i/bands*g.panel, i%bands*band
			width := min(g.panel, g.padded-top)
			cols := min(band, h-left)
			at := top*h + left*width
			sum := g.partial[at:][:cols*width]
			for split := 1; split < splits; split++ {
				g.Add(sum, sum, g.partial[split*g.padded*h+at:][:len(sum)])
			}
			g.fromLanes(g.dx.from(0, left), window(g.xRows, top, width), sum, width, cols)
		}
	})
}
