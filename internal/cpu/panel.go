package cpu

import "math"

// queryPanel is the most queries that are taken together. Fewer waste less on
// the masked half of the diagonal block.
const queryPanel = 32

var negInf32 = float32(math.Inf(-1))

// sequence is the attention of some consecutive positions to one key-value head.
// Scores are held as [keys,queries], so that each query has a lane, like a row of
// a head. Every sum then runs over the keys in order, and masked keys add exactly
// 0, so a query's result does not depend on the others.
type sequence struct {
	*worker[float32]
	scoring
	headDim, heads int             // heads are those in a row of q
	past, rows     int             // rows of k before the first row of q, and rows of q
	q, k, v        matrix[float32] // k and v start at the first position that q sees
}

// queries is a panel of consecutive rows of one head.
type queries struct {
	top, rows int
	column    int
	width     int  // rows, padded to whole vectors
	from      int  // the first key that any of them sees
	seen      int  // keys from there to the last that any sees
	sets      bool // it is the first panel, and sees every key
}

// seesAll reports whether the window hides nothing.
func (s *sequence) seesAll() bool { return s.past+s.rows <= int(s.window) }

// panels calls do for all the queries, the last rows of each head first.
func (s *sequence) panels(do func(queries)) {
	size := min(queryPanel, s.panel)
	q := queries{sets: s.seesAll()}
	for q.column = 0; q.column < s.heads*s.headDim; q.column += s.headDim {
		for q.top = (s.rows - 1) / size * size; q.top >= 0; q.top -= size {
			q.rows = min(size, s.rows-q.top)
			q.width = roundUp(q.rows, s.Lanes)
			q.from = s.firstSeen(s.past + q.top)
			q.seen = s.past + q.top + q.rows - q.from
			do(q)
			q.sets = false
		}
	}
}

// attend sets out, which is shaped like q.
func (s *sequence) attend(out operand[float32]) {
	sums := room(&s.staged[1], out, s.rows, s.heads*s.headDim)
	s.panels(func(q queries) { s.toQueries(sums, s.softmax(&q), s.v, &q) })
	s.write(out, sums, s.rows, s.heads*s.headDim)
}

// attendGrad sets dq, dk and dv. With whole columns of scores at hand, the softmax is cheap to repeat.
func (s *sequence) attendGrad(dq, dk, dv, dOut matrix[float32]) {
	if !s.seesAll() {
		for t := range s.past + s.rows {
			clear(dk.row(t, s.headDim))
			clear(dv.row(t, s.headDim))
		}
	}
	s.panels(func(q queries) {
		p := s.softmax(&q)
		d := s.against(&s.spare, s.v, dOut, &q)
		for lane := 0; lane < q.width; lane += s.Lanes {
			s.SoftmaxGrad(d[lane:], p[lane:], q.width, q.seen, s.scaleLanes(s.worker))
		}
		s.toKeys(dv, p, dOut, &q)
		s.toKeys(dk, d, s.q, &q)
		s.toQueries(dq, d, s.k, &q)
	})
}

// against returns [seen,width]: the dot products of the rows of left with the panel's rows of right.
func (s *sequence) against(dst *buffer[float32], left, right matrix[float32], q *queries) []float32 {
	packed := s.extra.take(s.headDim * q.width)
	c := dst.take(q.seen * q.width)
	s.pack(packed, right.from(q.top, q.column).transposed(), s.headDim, q.rows)
	s.multiply(&product[float32]{
		m: q.seen, n: q.width, k: s.headDim, a: left.from(q.from, 0), b: rowMajor(packed, q.width), packed: true,
		c: c, ldc: q.width,
	})
	return c
}

// softmax returns [seen,width]: the weight that each query gives each key.
func (s *sequence) softmax(q *queries) []float32 {
	p := s.against(&s.block, s.k, s.q, q)
	masked := s.discard[:q.rows]
	fill(masked, negInf32)
	for i := 1; i < q.rows; i++ {
		copy(p[(q.seen-q.rows+i)*q.width:], masked[:i])
		if first := s.firstSeen(s.past + q.top + i); first > q.from {
			copy(p[(first-1-q.from)*q.width+i:], masked[i:])
		}
	}
	scale := s.scaleLanes(s.worker)
	peak := s.peak[:s.Lanes]
	sum := s.sum[:s.Lanes]
	for lane := 0; lane < q.width; lane += s.Lanes {
		s.Affine(p[lane:], q.width, q.seen, s.noBias[:], 0, scale, peak)
		s.ExpSum(p[lane:], q.width, p[lane:], q.width, q.seen, peak, sum, s.dot[:s.Lanes])
		for i, total := range sum {
			sum[i] = 1 / total
		}
		s.Affine(p[lane:], q.width, q.seen, s.noBias[:], 0, sum, peak)
	}
	return p
}

// toQueries sets the panel's rows of dst to the sums of the rows of src under weights[seen,width].
func (s *sequence) toQueries(dst matrix[float32], weights []float32, src matrix[float32], q *queries) {
	s.multiply(&product[float32]{
		m: q.rows, n: s.headDim, k: q.seen, a: rowMajor(weights, q.width).transposed(), b: src.from(q.from, 0),
		c: dst.from(q.top, q.column).data, ldc: dst.rowStride, kBlock: s.kBlock(),
	})
}

// toKeys is the transpose of toQueries. It adds to dst, unless the panel sets it.
func (s *sequence) toKeys(dst matrix[float32], weights []float32, src matrix[float32], q *queries) {
	p := product[float32]{
		m: q.seen, n: s.headDim, k: q.rows, a: rowMajor(weights, q.width), b: src.from(q.top, q.column),
		c: dst.from(q.from, 0).data, ldc: dst.rowStride,
	}
	if !q.sets {
		p.addend = p.c
	}
	s.multiply(&p)
}
