package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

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
			if job.Operand.Present() {
				b.single.convert(job.Operand.Slice(lo, hi), job.Param.Slice(lo, hi))
			}
		})
	})
}
