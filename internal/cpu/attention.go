package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// queryPanel is the most queries that are taken together. Fewer waste less on
// the masked half of the diagonal block.
const queryPanel = 32

var negInf32 = float32(math.Inf(-1))

// attention is the work on some key-value heads of one sequence. Scores are held
// as [keys,queries], so that each query has a lane, like a row of a head.
type attention struct {
	*worker[float32]
	*kernel.AttentionJob
	angles   *rotary
	sequence int
	lo, hi   int // key-value heads
	group    int // queries for each of them
}

// eachSequence cuts a job into tasks: whole sequences, if there are enough.
func (b *Backend) eachSequence(job *kernel.AttentionJob, do func(attention)) {
	angles := rotaryFor(job.AttentionShape, job.T)
	threads := threadsFor(cost(job.B*job.T, job.T+4*elementCost, 2*job.OutWidth()))
	parts := min(job.KVHeads, ceilDiv(4*threads-3, job.B))
	b.single.each(job.B*parts, threads, func(w *worker[float32], task int) {
		lo, hi := share(job.KVHeads, 1, parts, task%parts)
		do(attention{w, job, angles, task / parts, lo, hi, job.Heads / job.KVHeads})
	})
}

// rows views the sequence's part of a buffer.
func (a *attention) rows(b kernel.Buffer, width int) matrix[float32] {
	return rowMajor(row(floats(b), a.sequence, a.T*width), width)
}

// turn rotates the queries and keys.
func (a *attention) turn(qkv matrix[float32], back bool) {
	q, k := qkv.from(0, a.lo*a.group*a.HeadDim), qkv.from(0, (a.Heads+a.lo)*a.HeadDim)
	width := (a.hi - a.lo) * a.HeadDim
	for t := range a.T {
		a.angles.turn(a.engine, q.from(t, 0).data[:a.group*width], t, back)
		a.angles.turn(a.engine, k.from(t, 0).data[:width], t, back)
	}
}

// queries is a panel of consecutive positions of one head.
type queries struct {
	top, rows         int
	width             int  // rows, padded to whole vectors
	seen              int  // keys that the last of them sees
	query, key, value int  // columns
	first             bool // no panel before it used this key
}

// panels calls do for all the queries, the last positions of each head first.
func (a *attention) panels(do func(queries)) {
	size := min(queryPanel, a.panel)
	for h := a.lo * a.group; h < a.hi*a.group; h++ {
		key := (a.Heads + h/a.group) * a.HeadDim
		q := queries{query: h * a.HeadDim, key: key, value: key + a.KVHeads*a.HeadDim, first: h%a.group == 0}
		for q.top = (a.T - 1) / size * size; q.top >= 0; q.top -= size {
			q.rows = min(size, a.T-q.top)
			q.width, q.seen = roundUp(q.rows, a.Lanes), q.top+q.rows
			do(q)
			q.first = false
		}
	}
}

// against returns [seen,width]: the dot products of the rows of left with the panel's rows of right.
func (a *attention) against(dst *buffer[float32], left, right matrix[float32], q *queries) []float32 {
	packed, c := a.extra.take(a.HeadDim*q.width), dst.take(q.seen*q.width)
	a.pack(packed, right.from(q.top, q.query).transposed(), a.HeadDim, q.rows)
	a.multiply(&product[float32]{m: q.seen, n: q.width, k: a.HeadDim, a: left, b: rowMajor(packed, q.width), packed: true, c: c, ldc: q.width})
	return c
}

// scoreScale returns 1/√headDim in every lane.
func scoreScale(w *worker[float32], headDim int) []float32 {
	scale := w.uniform[:w.Lanes]
	fill(scale, float32(1/math.Sqrt(float64(headDim))))
	return scale
}

// softmax returns [seen,width]: the weight that each query gives each key.
func (a *attention) softmax(qkv matrix[float32], q *queries) []float32 {
	p := a.against(&a.block, qkv.from(0, q.key), qkv, q)
	masked := a.discard[:q.rows]
	fill(masked, negInf32)
	for i := 1; i < q.rows; i++ {
		copy(p[(q.top+i)*q.width:], masked[:i])
	}
	scale, peak, sum := scoreScale(a.worker, a.HeadDim), a.peak[:a.Lanes], a.sum[:a.Lanes]
	for lane := 0; lane < q.width; lane += a.Lanes {
		a.Affine(p[lane:], q.width, q.seen, a.noBias[:], 0, scale, peak)
		a.ExpSum(p[lane:], q.width, p[lane:], q.width, q.seen, peak, sum, a.dot[:a.Lanes])
		for i, s := range sum {
			sum[i] = 1 / s
		}
		a.Affine(p[lane:], q.width, q.seen, a.noBias[:], 0, sum, peak)
	}
	return p
}

// toQueries sets the panel's rows of dst to the sums of the rows of src under weights[seen,width].
func (a *attention) toQueries(dst matrix[float32], weights []float32, src matrix[float32], q *queries) {
	a.multiply(&product[float32]{
		m: q.rows, n: a.HeadDim, k: q.seen, a: rowMajor(weights, q.width).transposed(), b: src,
		c: dst.from(q.top, q.query).data, ldc: dst.rowStride,
	})
}

// toKeys is the transpose of toQueries. It adds to dst, except for the first panel, which sees every key.
func (a *attention) toKeys(dst matrix[float32], weights []float32, src matrix[float32], q *queries) {
	p := product[float32]{
		m: q.seen, n: a.HeadDim, k: q.rows, a: rowMajor(weights, q.width), b: src.from(q.top, q.query), c: dst.data, ldc: dst.rowStride,
	}
	if !q.first {
		p.addend = p.c
	}
	a.multiply(&p)
}

// Attention implements kernel.Layers. It leaves the queries and keys rotated.
// Saved gets zeros: with whole columns of scores at hand, the softmax is cheap to repeat.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return guarded("Attention", func() {
		clear(floats(job.Saved))
		b.eachSequence(&job, func(a attention) {
			qkv, out := a.rows(job.QKV, job.QKVWidth()), a.rows(job.Out, job.OutWidth())
			a.turn(qkv, false)
			a.panels(func(q queries) { a.toQueries(out, a.softmax(qkv, &q), qkv.from(0, q.value), &q) })
		})
	})
}

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionJob, dQKV, dOut kernel.Buffer) error {
	return guarded("AttentionGrad", func() {
		b.eachSequence(&job, func(a attention) {
			qkv, grads, upstream := a.rows(job.QKV, job.QKVWidth()), a.rows(dQKV, job.QKVWidth()), a.rows(dOut, job.OutWidth())
			a.panels(func(q queries) {
				p, d := a.softmax(qkv, &q), a.against(&a.spare, qkv.from(0, q.value), upstream, &q)
				for lane := 0; lane < q.width; lane += a.Lanes {
					a.SoftmaxGrad(d[lane:], p[lane:], q.width, q.seen, scoreScale(a.worker, a.HeadDim))
				}
				a.toKeys(grads.from(0, q.value), p, upstream, &q)
				a.toKeys(grads.from(0, q.key), d, qkv, &q)
				a.toQueries(grads, d, qkv.from(0, q.key), &q)
			})
			a.turn(grads, true)
		})
	})
}
