package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Norm implements kernel.Layers. LayerNorm is RMSNorm of what is left when the mean is taken off.
func (b *Backend) Norm(job kernel.NormJob) error {
	return guarded("Norm", func() {
		ys, xs, weight, bias := runsOf(job.Y, job.Weight.Len), runsOf(job.X, job.Weight.Len), floats(job.Weight), floats(job.Bias)
		b.single.ranges(job.X.Rows*xs.perRow, 2*len(weight)*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				out := ys.at(i)
				y, x := rowRoom(&w.staged[0], &out, 0, len(weight)), xs.read(w, &w.staged[1], i)
				if job.Center {
					x = w.center(y, x)
				}
				w.Multiply(y, x, weight, float32(w.inverseRMS(x, job.Eps)))
				if bias != nil {
					w.Add(y, y, bias[:len(y)])
				}
				w.writeRow(&out, 0, y)
			}
		})
	})
}

// NormGrad implements kernel.Layers.
func (b *Backend) NormGrad(job kernel.NormGradJob) error {
	return guarded("NormGrad", func() {
		weight, width := floats(job.Weight), job.Weight.Len
		dxs, addends, dys, xs := runsOf(job.DX, width), runsOf(job.Addend, width), runsOf(job.DY, width), runsOf(job.X, width)
		rounded := runsOf(job.Rounded, width)
		b.single.sumOver(floats(job.DWeight), job.X.Rows*xs.perRow, width, 4*elementCost, func(w *worker[float32], dWeight []float32, i int) {
			dx, dy, x := w.block.take(width), dys.read(w, &w.staged[0], i), xs.read(w, &w.staged[1], i)
			if job.Center {
				x = w.center(w.spare.take(width), x)
			}
			scale := w.inverseRMS(x, job.Eps)
			w.Multiply(dx, dy, weight, float32(scale))
			w.NormGrad(dx, dWeight, dy, x, float32(scale), float32(w.dotOf(dx, x)*scale*scale/float64(width)))
			if job.Center {
				w.center(dx, dx)
			}
			if job.Addend.Present() {
				w.Add(dx, dx, addends.read(w, &w.staged[2], i))
			}
			w.save(dxs.at(i), rowMajor(dx, width), 1, width)
			if job.Rounded.Present() {
				w.save(rounded.at(i), rowMajor(dx, width), 1, width)
			}
		})
	})
}

// runs is a matrix whose rows are cut into the pieces that are normalised.
type runs struct {
	operand[float32]
	width, perRow int
}

func runsOf(m kernel.Matrix, width int) runs { return runs{operandOf(m), width, m.Cols / width} }

func (r *runs) at(i int) operand[float32] { return r.from(i/r.perRow, i%r.perRow*r.width) }

func (r *runs) read(w *worker[float32], scratch *buffer[float32], i int) []float32 {
	run := r.at(i)
	return w.readRow(scratch, &run, 0, r.width)
}

// center sets dst, which may be x, to x less its mean, and returns it.
func (w *worker[F]) center(dst, x []F) []F {
	if len(w.ones) < len(x) {
		w.ones.take(len(x))
		fill(w.ones, 1)
	}
	copy(dst, x)
	w.AddScaled(dst, w.ones, F(-w.dotOf(x, w.ones)/float64(len(x))))
	return dst
}

func (w *worker[F]) dotOf(a, b []F) float64 {
	w.Dots(w.dot[:1], a, b[:len(a)], 0)
	return float64(w.dot[0])
}

func (w *worker[F]) inverseRMS(x []F, eps float64) float64 {
	return 1 / math.Sqrt(w.dotOf(x, x)/float64(len(x))+eps)
}
