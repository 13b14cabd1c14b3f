package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// queryPanel is the most queries that are taken together. Fewer waste less on
// the masked half of the diagonal block.
const queryPanel = 32

var negInf32 = float32(math.Inf(-1))

// attention is the work on one key-value head of one sequence. Scores are held
// as [keys,queries], so that each query has a lane, like a row of a head.
type attention struct {
	*worker[float32]
	job          *kernel.AttentionJob
	angles       *rotary
	sequence, kv int
}

// eachKeyHead calls do for every key-value head of every sequence.
func (b *Backend) eachKeyHead(job *kernel.AttentionJob, do func(attention)) {
	angles := rotaryFor(job.AttentionShape, job.T)
	threads := threadsFor(cost(job.B*job.T, job.T+4*elementCost, 2*job.OutWidth()))
	b.single.each(job.B*job.KVHeads, threads, func(w *worker[float32], task int) {
		do(attention{w, job, angles, task / job.KVHeads, task % job.KVHeads})
	})
}

// head views the sequence's rows of a buffer, from the given head on.
func (a attention) head(b kernel.Buffer, h int) matrix[float32] {
	return rowMajor(floats(b), b.Len/(a.job.B*a.job.T)).from(a.sequence*a.job.T, h*a.job.HeadDim)
}

func (a attention) keys(qkv kernel.Buffer) matrix[float32] { return a.head(qkv, a.job.Heads+a.kv) }

func (a attention) values(qkv kernel.Buffer) matrix[float32] {
	return a.head(qkv, a.job.Heads+a.job.KVHeads+a.kv)
}

// turn rotates the queries and keys.
func (a attention) turn(qkv kernel.Buffer, back bool) {
	group := a.job.Heads / a.job.KVHeads
	q, k := a.head(qkv, a.kv*group), a.keys(qkv)
	for t := range a.job.T {
		a.angles.turn(a.engine, q.from(t, 0).data[:group*a.job.HeadDim], t, back)
		a.angles.turn(a.engine, k.from(t, 0).data[:a.job.HeadDim], t, back)
	}
}

// queries is a panel of consecutive positions of one head.
type queries struct {
	head, top, rows int
	width           int       // rows, padded to whole vectors
	keys            int       // that the last of them sees
	logSumExp       []float32 // their part of Saved
}

// panels calls do for the queries that use this key-value head, the last positions first.
func (a attention) panels(do func(q queries, first bool)) {
	group, size := a.job.Heads/a.job.KVHeads, min(queryPanel, a.panel)
	first := true
	for h := a.kv * group; h < (a.kv+1)*group; h++ {
		saved := row(floats(a.job.Saved), a.sequence*a.job.Heads+h, a.job.T)
		for top := (a.job.T - 1) / size * size; top >= 0; top -= size {
			rows := min(size, a.job.T-top)
			do(queries{h, top, rows, roundUp(rows, a.Lanes), top + rows, saved[top:][:rows]}, first)
			first = false
		}
	}
}

// against sets dst[keys,width] to the dot products of the rows of left with the panel's rows of right.
func (a attention) against(dst []float32, left matrix[float32], right kernel.Buffer, q queries) {
	dim := a.job.HeadDim
	packed := a.extra.take(dim * q.width)
	a.pack(packed, a.head(right, q.head).from(q.top, 0).transposed(), dim, q.rows)
	a.multiply(&product[float32]{m: q.keys, n: q.width, k: dim, a: left, b: rowMajor(packed, q.width), packed: true, c: dst, ldc: q.width})
}

func attentionScale(shape kernel.AttentionShape) float32 {
	return float32(1 / math.Sqrt(float64(shape.HeadDim)))
}

// scores returns the scaled and masked scores, and leaves each query's largest in peak.
func (a attention) scores(q queries) []float32 {
	z := a.block.take(q.keys * q.width)
	a.against(z, a.keys(a.job.QKV), a.job.QKV, q)
	masked := a.discard[:q.rows]
	fill(masked, negInf32)
	for i := 1; i < q.rows; i++ {
		copy(z[(q.top+i)*q.width:], masked[:i])
	}
	scale := a.uniform[:a.Lanes]
	fill(scale, attentionScale(a.job.AttentionShape))
	for lane := 0; lane < q.width; lane += a.Lanes {
		a.Affine(z[lane:], q.width, q.keys, a.noBias[:], 0, scale, a.peak[lane:][:a.Lanes])
	}
	return z
}

// weighted sets the panel's rows of dst to the sums of the rows of src under weights[keys,width].
func (a attention) weighted(dst kernel.Buffer, weights []float32, src matrix[float32], q queries) {
	out := a.head(dst, q.head).from(q.top, 0)
	a.multiply(&product[float32]{
		m: q.rows, n: a.job.HeadDim, k: q.keys, a: rowMajor(weights, q.width).transposed(), b: src, c: out.data, ldc: out.rowStride,
	})
}

// Attention implements kernel.Layers. It leaves the queries and keys rotated,
// and saves the logarithm of each softmax's denominator.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return guarded("Attention", func() {
		b.eachKeyHead(&job, func(a attention) {
			a.turn(job.QKV, false)
			a.panels(func(q queries, _ bool) { a.forward(q) })
		})
	})
}

func (a attention) forward(q queries) {
	p := a.scores(q)
	for lane := 0; lane < q.width; lane += a.Lanes {
		end := lane + a.Lanes
		sum := a.sum[lane:end]
		a.ExpSum(p[lane:], q.width, p[lane:], q.width, q.keys, a.peak[lane:end], sum, a.dot[lane:end])
		for i, s := range sum {
			if lane+i < q.rows {
				q.logSumExp[lane+i] = a.peak[lane+i] + float32(math.Log(float64(s)))
			}
			sum[i] = 1 / s
		}
		a.Affine(p[lane:], q.width, q.keys, a.noBias[:], 0, sum, a.discard[:a.Lanes])
	}
	a.weighted(a.job.Out, p, a.values(a.job.QKV), q)
}

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionJob, dQKV, dOut kernel.Buffer) error {
	return guarded("AttentionGrad", func() {
		b.eachKeyHead(&job, func(a attention) {
			a.panels(func(q queries, first bool) { a.backward(q, dQKV, dOut, first) })
			a.turn(dQKV, true)
		})
	})
}

// backward sets the gradients of a panel's queries, and adds to those of the
// keys and values. The first panel sees every key, and sets them instead.
func (a attention) backward(q queries, dQKV, dOut kernel.Buffer, first bool) {
	job := a.job
	p, dp := a.scores(q), a.spare.take(q.keys*q.width)
	a.against(dp, a.values(job.QKV), dOut, q)

	ref, mean := a.ref[:q.width], a.sum[:q.width]
	clear(ref[copy(ref, q.logSumExp):])
	clear(mean)
	out, upstream := a.head(job.Out, q.head), a.head(dOut, q.head)
	for i := range q.rows {
		a.Dots(mean[i:i+1], out.from(q.top+i, 0).data[:job.HeadDim], upstream.from(q.top+i, 0).data[:job.HeadDim], 0)
	}
	for lane := 0; lane < q.width; lane += a.Lanes {
		end := lane + a.Lanes
		a.ExpSum(p[lane:], q.width, p[lane:], q.width, q.keys, ref[lane:end], a.discard[:a.Lanes], a.dot[:a.Lanes])
		a.SoftmaxGrad(dp[lane:], p[lane:], q.width, q.keys, mean[lane:end], attentionScale(job.AttentionShape))
	}

	spreadBack := func(dst matrix[float32], weights []float32, src matrix[float32]) {
		step := product[float32]{
			m: q.keys, n: job.HeadDim, k: q.rows, a: rowMajor(weights, q.width), b: src.from(q.top, 0), c: dst.data, ldc: dst.rowStride,
		}
		if !first {
			step.addend = step.c
		}
		a.multiply(&step)
	}
	spreadBack(a.values(dQKV), p, upstream)
	spreadBack(a.keys(dQKV), dp, a.head(job.QKV, q.head))
	a.weighted(dQKV, dp, a.keys(job.QKV), q)
}
