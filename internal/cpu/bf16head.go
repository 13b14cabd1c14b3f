package cpu

import "github.com/logitless/logitless/internal/kernel"

// This file has the products of a head in bfloat16. Logits stay in float32, and their gradient is rounded.

// pickBF16 copies the listed rows of a row-major src.
func pickBF16(dst *buffer[kernel.BF16], src halves, rows []int32, cols int) halves {
	picked := rowMajor(dst.take(len(rows)*cols), cols)
	for i, r := range rows {
		copy(picked.row(i, cols), src.row(int(r), cols))
	}
	return picked
}

// packBF16Rows lays the block out as right operands, or a thin one as a left operand.
func (s *sweep[F]) packBF16Rows() {
	steps := s.steps(s.H)
	live := s.Live[s.first:][:s.rows]
	s.packed = s.scratch.packed.take(roundUp(s.rows, s.Lanes) * steps)
	s.ranges(ceilDiv(s.rows, s.panel), s.panel*s.H*elementCost, func(w *worker[F], lo, hi int) {
		for top := lo * s.panel; top < hi*s.panel; top += s.panel {
			rows := min(s.panel, s.rows-top)
			x := pickBF16(&w.rounded, s.x.bf16, live[top:][:rows], s.H)
			if s.isThin() {
				w.place(s.packed, steps, w.left(&w.extra, x, rows, s.H), rows, steps)
			} else {
				w.right(s.packed[top*steps:], x.transposed(), s.H, rows)
			}
		}
	})
}

// packBF16Rows lays the group's rows of X out as right operands, each for a panel of columns.
func (g *backward[F]) packBF16Rows() {
	rows := len(g.group)
	steps := g.steps(rows)
	g.packed = g.scratch.packed.take(steps * roundUp(g.H, g.Lanes))
	g.ranges(ceilDiv(g.H, g.panel), g.panel*rows*elementCost, func(w *worker[F], lo, hi int) {
		for j := lo * g.panel; j < hi*g.panel; j += g.panel {
			cols := min(g.panel, g.H-j)
			w.right(g.packed[j*steps:], pickBF16(&w.rounded, g.x.bf16.from(0, j), g.xRows, cols), rows, cols)
		}
	})
}

// bf16Grads is weightGrads and hiddenGrads.
func (g *backward[F]) bf16Grads(w *worker[F], p *patch[F], left, right int, add bool) {
	stride := roundUp(p.rows, 32) | 32
	dz := rowMajor(w.rounded.take(p.tokens*stride), stride)
	w.round(dz, rowMajor(p.z, p.width), p.tokens, p.rows)
	if g.dw != nil {
		g.bf16WeightGrads(w, p, w.left(&w.extra, dz, p.tokens, p.rows), left, right)
	}
	weights := w.left(&w.extra, g.w.bf16.from(p.token, left).transposed(), right-left, p.tokens)
	for top := 0; top < p.rows; top += g.panel {
		q := g.hiddenProduct(p, top, left, right, add)
		q.a = weights
		q.b = w.right(w.block.take(w.steps(p.tokens)*q.n), dz.from(0, top), p.tokens, min(g.panel, p.rows-top))
		w.multiplyBF16(&q)
	}
}

func (g *backward[F]) bf16WeightGrads(w *worker[F], p *patch[F], dz matrix[F], left, right int) {
	panels := ceilDiv(right-left, g.panel)
	for i := range panels {
		j := left + i*g.panel
		cols := min(g.panel, right-j)
		from, to := share(p.tokens, 1, panels, i)
		q := product[F]{
			m: p.tokens, n: cols, k: p.rows, a: dz, b: rowMajor(g.packed[j*g.steps(p.rows):], roundUp(cols, g.Lanes)),
			next: g.weights(p.token+from, to-from),
		}
		var turned matrix[F] // the part of a transposed dW
		if g.Transposed {
			turned = rowMajor(g.dw[j*g.V+p.token:], g.V)
			q.c = w.block.take(p.tokens * cols)
			q.ldc = cols
			w.place(q.c, cols, turned.transposed(), p.tokens, cols)
		} else {
			q.c = g.dw[p.token*g.H+j:]
			q.ldc = g.H
		}
		if g.written {
			q.addend = q.c
		}
		w.multiplyBF16(&q)
		if g.Transposed {
			w.transpose(turned.data, g.V, q.c, cols, p.tokens, cols)
		}
	}
}
