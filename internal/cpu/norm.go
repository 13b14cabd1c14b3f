package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Norm implements kernel.Layers. LayerNorm is RMSNorm of what is left when the mean is taken off.
func (b *Backend) Norm(job kernel.NormJob) error {
	return guarded("Norm", func() {
		ys := runsOf(job.Y, job.Weight.Len)
		xs := runsOf(job.X, job.Weight.Len)
		weight := floats(job.Weight)
		bias := floats(job.Bias)
		b.single.ranges(job.X.Rows*xs.perRow, 2*len(weight)*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				y := ys.room(&w.staged[0], i)
				x := xs.read(w, &w.staged[1], i)
				if job.Center {
					x = w.center(y, x)
				}
				w.Multiply(y, x, weight, float32(w.inverseRMS(x, job.Eps)))
				if bias != nil {
					w.Add(y, y, bias[:len(y)])
				}
				ys.write(w, i, y)
			}
		})
	})
}

// NormGrad implements kernel.Layers.
func (b *Backend) NormGrad(job kernel.NormGradJob) error {
	return guarded("NormGrad", func() {
		weight := floats(job.Weight)
		width := job.Weight.Len
		dxs := runsOf(job.DX, width)
		addends := runsOf(job.Addend, width)
		dys := runsOf(job.DY, width)
		xs := runsOf(job.X, width)
		rounded := runsOf(job.Rounded, width)
		runs := job.X.Rows * xs.perRow
		sums := floats(job.DWeight)
		b.single.sumOver(sums, runs, width, 4*elementCost, func(w *worker[float32], dWeight []float32, i int) {
			dx := w.block.take(width)
			dy := dys.read(w, &w.staged[0], i)
			x := xs.read(w, &w.staged[1], i)
			if job.Center {
				x = w.center(w.spare.take(width), x)
			}
			scale := w.inverseRMS(x, job.Eps)
			w.Multiply(dx, dy, weight, float32(scale))
			w.NormGrad(dx, dWeight, dy, x, float32(scale), float32(w.dotOf(dx, x)*scale*scale/float64(width)))
			if job.Center {
				w.center(dx, dx)
			}
			out := dxs.room(&w.staged[2], i)
			if job.Addend.Present() {
				w.Add(out, dx, addends.read(w, &w.staged[3], i))
			} else {
				copy(out, dx)
			}
			dxs.write(w, i, out)
			if job.Rounded.Present() {
				rounded.write(w, i, out)
			}
		})
	})
}

// runs is a matrix whose rows are cut into the pieces that are normalised. Its
// operand has a row that starts at every element.
type runs struct {
	operand[float32]
	stride, width, perRow int
}

func runsOf(m kernel.Matrix, width int) runs {
	return runs{dense[float32](m.Buffer, 1), m.Stride, width, m.Cols / width}
}

// start returns the row of the operand that is run i.
func (r *runs) start(i int) int {
	if r.perRow == 1 {
		return i * r.stride
	}
	return i/r.perRow*r.stride + i%r.perRow*r.width
}

func (r *runs) read(w *worker[float32], scratch *buffer[float32], i int) []float32 {
	if !r.isBF16() {
		return r.full.row(r.start(i), r.width)
	}
	return w.readRow(scratch, &r.operand, r.start(i), r.width)
}

func (r *runs) room(scratch *buffer[float32], i int) []float32 {
	return rowRoom(scratch, &r.operand, r.start(i), r.width)
}

func (r *runs) write(w *worker[float32], i int, values []float32) {
	if r.isBF16() {
		w.writeRow(&r.operand, r.start(i), values)
	}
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
