package conformance

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// attentionShape is the heads of an attention.
type attentionShape struct{ heads, kvHeads, headDim int }

func (s attentionShape) String() string {
	return fmt.Sprintf("D%d_Q%d_KV%d", s.headDim, s.heads, s.kvHeads)
}

// sequences is the queries, keys and values of some families.
type sequences struct {
	attentionShape
	*families
	qCols, kCols    int
	window          int
	scale           float64
	q, k, v, angles []float64
	fused           bool // Q, K and V are columns of one matrix
}

func (tr *trial) newSequences(shape attentionShape, rotated bool, list ...family) *sequences {
	s := &sequences{attentionShape: shape, qCols: shape.heads * shape.headDim, kCols: shape.kvHeads * shape.headDim}
	s.families = newFamilies(list...)
	n := s.rows
	s.q, s.k, s.v = tr.normal(n*s.qCols, 1), tr.normal(n*s.kCols, 1), tr.normal(n*s.kCols, 1)
	if rotated {
		s.angles = anglesFor(shape.headDim, s.longest)
	}
	return s
}

// place returns writable matrices shaped like Q, K and V.
func (s *sequences) place(r *rig, prefix string, q, k, v []float64) (mq, mk, mv kernel.Matrix) {
	t := r.tr.operandType
	if !s.fused {
		return r.inOutMatrix(prefix+"Q", t, q, s.qCols), r.inOutMatrix(prefix+"K", t, k, s.kCols),
			r.inOutMatrix(prefix+"V", t, v, s.kCols)
	}
	var values []float64
	for i := range len(q) / s.qCols {
		values = append(values, slices.Concat(row(q, i, s.qCols), row(k, i, s.kCols), row(v, i, s.kCols))...)
	}
	all := r.inOutMatrix(prefix+"QKV", t, values, s.qCols+2*s.kCols)
	return all.Columns(0, s.qCols), all.Columns(s.qCols, s.qCols+s.kCols), all.Columns(s.qCols+s.kCols, all.Cols)
}

func (s *sequences) input(r *rig, rows []int, angles kernel.Buffer) kernel.AttentionInput {
	in := kernel.AttentionInput{Heads: s.heads, KVHeads: s.kvHeads, HeadDim: s.headDim, Angles: angles}
	in.Window = s.window
	in.Scale = s.scale
	q, k, v := rowsOf(s.q, s.qCols, rows), rowsOf(s.k, s.kCols, rows), rowsOf(s.v, s.kCols, rows)
	in.Q, in.K, in.V = s.place(r, "", q, k, v)
	return in
}
