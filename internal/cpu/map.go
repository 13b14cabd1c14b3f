package cpu

import (
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Map implements kernel.Layers.
func (b *Backend) Map(job kernel.MapJob) error {
	return guarded("Map", func() {
		y := operandOf(job.Y)
		x := operandOf(job.X)
		z := operandOf(job.Z)
		n := job.Y.Cols
		b.single.ranges(job.Y.Rows, 3*n*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				out := rowRoom(&w.staged[0], &y, i, n)
				w.apply(job.Func, float32(job.Factor), out, w.readRow(&w.staged[1], &x, i, n),
					w.readRow(&w.staged[2], &z, i, n))
				w.writeRow(&y, i, out)
			}
		})
	})
}

func (e *engine[F]) apply(f kernel.Func, factor F, y, x, z []F) {
	switch f {
	case kernel.Scale:
		copy(y, x)
		e.Scale(y, factor)
	case kernel.Add:
		e.Add(y, x, z[:len(y)])
	case kernel.Multiply:
		e.Multiply(y, x, z[:len(y)], 1)
	case kernel.GELU:
		e.GELU(y, x)
	case kernel.GELUTanh:
		e.GELUTanh(y, x)
	case kernel.SiLU:
		e.SiLU(y, x)
	case kernel.ReLU:
		e.ReLU(y, x)
	case kernel.SwiGLU:
		e.SwiGLU(y, x, z[:len(y)])
	case kernel.SquaredReLU:
		e.ReLU(y, x)
		e.Multiply(y, y, y, 1)
	case kernel.Sigmoid:
		for i := range y {
			y[i] = sigmoid(x[i])
		}
	default:
		panic(fmt.Errorf("no function %d", f))
	}
}

func sigmoid[F kernel.Float](x F) F { return F(1 / (1 + math.Exp(-float64(x)))) }

// MapGrad implements kernel.Layers.
func (b *Backend) MapGrad(job kernel.MapGradJob) error {
	return guarded("MapGrad", func() {
		dx := operandOf(job.DX)
		dz := operandOf(job.DZ)
		dy := operandOf(job.DY)
		x := operandOf(job.X)
		z := operandOf(job.Z)
		n := job.DY.Cols
		b.single.ranges(job.DY.Rows, 4*n*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				first := rowRoom(&w.staged[0], &dx, i, n)
				second := rowRoom(&w.staged[1], &dz, i, n)
				w.applyGrad(job.Func, first, second, w.readRow(&w.staged[2], &dy, i, n),
					w.readRow(&w.staged[3], &x, i, n), w.readRow(&w.staged[4], &z, i, n))
				w.writeRow(&dx, i, first)
				w.writeRow(&dz, i, second)
			}
		})
	})
}

func (e *engine[F]) applyGrad(f kernel.Func, dx, dz, dy, x, z []F) {
	switch f {
	case kernel.GELU:
		e.GELUGrad(dx, dy, x)
	case kernel.GELUTanh:
		e.GELUTanhGrad(dx, dy, x)
	case kernel.SiLU:
		e.SiLUGrad(dx, dy, x)
	case kernel.ReLU:
		e.ReLUGrad(dx, dy, x)
	case kernel.SwiGLU:
		e.SwiGLUGrad(dx, dz[:len(dx)], dy, x, z[:len(dx)])
	case kernel.SquaredReLU:
		e.ReLU(dx, x)
		e.Multiply(dx, dx, dy[:len(dx)], 2)
	case kernel.Sigmoid:
		for i := range dx {
			dx[i] = dy[i] * sigmoid(x[i]) * sigmoid(-x[i])
		}
	default:
		panic(fmt.Errorf("no gradient of function %d", f))
	}
}
