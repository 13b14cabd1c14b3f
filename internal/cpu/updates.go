package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// SumSquares implements kernel.Updates.
func (b *Backend) SumSquares(x kernel.Buffer) (total float64, err error) {
	// Only the sum over a piece is in float32.
	const piece = 512
	err = guarded("SumSquares", func() {
		e := &b.single
		values := floats(x)
		scratch := e.borrow()
		defer e.giveBack(scratch)
		sums := scratch.sums.take(ceilDiv(len(values), piece))
		e.ranges(len(sums), piece*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				s := window(values, i*piece, piece)
				sums[i] = w.dotOf(s, s)
				if math.IsInf(sums[i], 1) {
					sums[i] = sumSquares64(s)
				}
			}
		})
		for _, s := range sums {
			total += s
		}
	})
	return total, err
}

// sumSquares64 serves values whose squares overflow float32.
func sumSquares64(values []float32) (sum float64) {
	for _, x := range values {
		sum += float64(x) * float64(x)
	}
	return sum
}

// AdamW implements kernel.Updates.
func (b *Backend) AdamW(job kernel.AdamWJob) error {
	return guarded("AdamW", func() {
		param := floats(job.Param)
		m := floats(job.M)
		v := floats(job.V)
		grad := floats(job.Grad)

		// The corrections for bias go into the rate and eps.
		root := math.Sqrt(1 - math.Pow(job.Beta2, float64(job.Step)))
		rate := job.Rate * root / (1 - math.Pow(job.Beta1, float64(job.Step)))
		b.single.elementwise(len(param), func(lo, hi int) {
			b.single.AdamW(param[lo:hi], m[lo:hi], v[lo:hi], grad[lo:hi], float32(job.GradScale),
				float32(job.Beta1), float32(1-job.Beta1), float32(job.Beta2), float32(1-job.Beta2),
				float32(1-job.Rate*job.Decay), float32(rate), float32(job.Eps*root))
			if job.Operand.Present() {
				b.single.convert(job.Operand.Slice(lo, hi), job.Param.Slice(lo, hi))
			}
		})
	})
}

// Combine implements kernel.Updates.
func (b *Backend) Combine(job kernel.CombineJob) error {
	return guarded("Combine", func() {
		y := operandOf(job.Y)
		x := operandOf(job.X)
		z := operandOf(job.Z)
		n := job.Y.Cols
		b.single.ranges(job.Y.Rows, 3*n*elementCost, func(w *worker[float32], lo, hi int) {
			// A row is finished apart, since Y may be either input.
			out := w.staged[0].take(n)
			for i := lo; i < hi; i++ {
				copy(out, w.readRow(&w.staged[1], &x, i, n))
				w.combine(&job, out, w.readRow(&w.staged[2], &z, i, n))
				row := rowRoom(&w.staged[3], &y, i, n)
				copy(row, out)
				w.writeRow(&y, i, row)
			}
		})
	})
}

// combine leaves its result in x.
func (e *engine[F]) combine(job *kernel.CombineJob, x, z []F) {
	switch job.Func {
	case kernel.WeightedSum:
		e.Scale(x, F(job.A))
		if job.Z.Present() {
			e.AddScaled(x, z[:len(x)], F(job.B))
		}
	case kernel.Times:
		e.Multiply(x, x, z[:len(x)], 1)
	case kernel.Over:
		for i := range x {
			x[i] /= z[i] + F(job.B)
		}
	case kernel.Root:
		for i := range x {
			x[i] = F(math.Sqrt(float64(x[i])))
		}
	case kernel.Sign:
		for i := range x {
			if x[i] > 0 {
				x[i] = 1
			} else if x[i] < 0 {
				x[i] = -1
			}
		}
	}
}

// Products implements kernel.Updates.
func (b *Backend) Products(job kernel.ProductsJob) error { return job.OneByOne(b) }
