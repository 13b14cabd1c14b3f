package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

var floats = kernel.View[float32]

// GatherRows implements kernel.Layers.
func (b *Backend) GatherRows(dst, src kernel.Buffer, rows []int32, width int) error {
	return guarded("GatherRows", func() { b.engine(dst.Type).gatherRows(dst, src, rows, width) })
}

func (e *engine[F]) gatherRows(dst, src kernel.Buffer, rows []int32, width int) {
	to, from := kernel.View[F](dst), kernel.View[F](src)
	e.ranges(len(rows), width*elementCost, func(_ *worker[F], lo, hi int) {
		for i := lo; i < hi; i++ {
			if rows[i] < 0 {
				clear(row(to, i, width))
			} else {
				copy(row(to, i, width), row(from, int(rows[i]), width))
			}
		}
	})
}

// ScatterRows implements kernel.Layers.
func (b *Backend) ScatterRows(dst, src kernel.Buffer, rows []int32, width int) error {
	return guarded("ScatterRows", func() { b.engine(dst.Type).scatterRows(dst, src, rows, width) })
}

// scatterRows gives each row of dst to one task, which adds to it in order.
func (e *engine[F]) scatterRows(dst, src kernel.Buffer, rows []int32, width int) {
	to, from := kernel.View[F](dst), kernel.View[F](src)
	tasks := threadsFor(cost(len(rows), width, elementCost))
	spread(tasks, tasks, func(task int) {
		for i, r := range rows {
			if r >= 0 && int(r)%tasks == task {
				sum := row(to, int(r), width)
				e.Add(sum, sum, row(from, i, width))
			}
		}
	})
}

func (w *worker[F]) dotOf(a, b []F) float64 {
	w.Dots(w.dot[:1], a, b[:len(a)], 0)
	return float64(w.dot[0])
}

func (w *worker[F]) inverseRMS(x []F, eps float64) float64 {
	return 1 / math.Sqrt(w.dotOf(x, x)/float64(len(x))+eps)
}

// RMSNorm implements kernel.Layers.
func (b *Backend) RMSNorm(y, x, weight kernel.Buffer, eps float64) error {
	return guarded("RMSNorm", func() {
		out, in, gain, width := floats(y), floats(x), floats(weight), weight.Len
		b.single.ranges(len(in)/width, 2*width*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				x := row(in, i, width)
				w.Multiply(row(out, i, width), x, gain, float32(w.inverseRMS(x, eps)))
			}
		})
	})
}

// RMSNormGrad implements kernel.Layers.
func (b *Backend) RMSNormGrad(job kernel.RMSNormGradJob) error {
	const leastRows, mostParts = 32, 64
	return guarded("RMSNormGrad", func() {
		e, width := &b.single, job.Weight.Len
		dxs, dys, xs, addends, gain := floats(job.DX), floats(job.DY), floats(job.X), floats(job.Addend), floats(job.Weight)
		rows := len(xs) / width
		parts := min(ceilDiv(rows, leastRows), mostParts)
		scratch := e.borrow()
		defer e.giveBack(scratch)
		partial := scratch.partial.take(parts * width)
		e.each(parts, threadsFor(cost(rows, width, 4*elementCost)), func(w *worker[float32], part int) {
			dWeight, dx := w.spare.zeros(width), w.block.take(width)
			for i, end := share(rows, 1, parts, part); i < end; i++ {
				x, dy := row(xs, i, width), row(dys, i, width)
				scale := w.inverseRMS(x, job.Eps)
				w.Multiply(dx, dy, gain, float32(scale))
				w.NormGrad(dx, dWeight, dy, x, float32(scale), float32(w.dotOf(dx, x)*scale*scale/float64(width)))
				if addends == nil {
					copy(row(dxs, i, width), dx)
				} else {
					w.Add(row(dxs, i, width), dx, row(addends, i, width))
				}
			}
			copy(row(partial, part, width), dWeight)
		})
		dWeight := floats(job.DWeight)[:width]
		clear(dWeight)
		for part := range parts {
			e.Add(dWeight, dWeight, row(partial, part, width))
		}
	})
}

// SwiGLU implements kernel.Layers.
func (b *Backend) SwiGLU(y, gateUp kernel.Buffer, width int) error {
	return guarded("SwiGLU", func() {
		out, in := floats(y), floats(gateUp)
		b.single.ranges(len(out)/width, 3*width*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				w.SwiGLU(row(out, i, width), row(in, 2*i, width), row(in, 2*i+1, width))
			}
		})
	})
}

// SwiGLUGrad implements kernel.Layers.
func (b *Backend) SwiGLUGrad(dGateUp, dy, gateUp kernel.Buffer, width int) error {
	return guarded("SwiGLUGrad", func() {
		dIn, dOut, in := floats(dGateUp), floats(dy), floats(gateUp)
		b.single.ranges(len(dOut)/width, 4*width*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				w.SwiGLUGrad(row(dIn, 2*i, width), row(dIn, 2*i+1, width), row(dOut, i, width), row(in, 2*i, width), row(in, 2*i+1, width))
			}
		})
	})
}

// SumSquares implements kernel.Layers.
func (b *Backend) SumSquares(x kernel.Buffer) (total float64, err error) {
	// Only the sum over a piece is in float32.
	const piece = 512
	err = guarded("SumSquares", func() {
		e, values := &b.single, floats(x)
		scratch := e.borrow()
		defer e.giveBack(scratch)
		sums := scratch.sums.take(ceilDiv(len(values), piece))
		e.ranges(len(sums), piece*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				s := window(values, i*piece, piece)
				if sums[i] = w.dotOf(s, s); math.IsInf(sums[i], 1) {
					sums[i] = wideSumSquares(s)
				}
			}
		})
		for _, s := range sums {
			total += s
		}
	})
	return total, err
}

// wideSumSquares serves values whose squares overflow float32.
func wideSumSquares(values []float32) (sum float64) {
	for _, x := range values {
		sum += float64(x) * float64(x)
	}
	return sum
}

// AdamW implements kernel.Layers.
func (b *Backend) AdamW(job kernel.AdamWJob) error {
	return guarded("AdamW", func() {
		param, m, v, grad := floats(job.Param), floats(job.M), floats(job.V), floats(job.Grad)

		// The corrections for bias go into the rate and eps.
		root := math.Sqrt(1 - math.Pow(job.Beta2, float64(job.Step)))
		rate := job.Rate * root / (1 - math.Pow(job.Beta1, float64(job.Step)))
		b.single.elementwise(len(param), func(lo, hi int) {
			b.single.AdamW(param[lo:hi], m[lo:hi], v[lo:hi], grad[lo:hi], float32(job.GradScale),
				float32(job.Beta1), float32(1-job.Beta1), float32(job.Beta2), float32(1-job.Beta2),
				float32(1-job.Rate*job.Decay), float32(rate), float32(job.Eps*root))
			if job.Narrow.Present() {
				convert(job.Narrow.Slice(lo, hi), job.Param.Slice(lo, hi))
			}
		})
	})
}
