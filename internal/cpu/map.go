package cpu

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// Map implements kernel.Layers.
func (b *Backend) Map(job kernel.MapJob) error {
	return guarded("Map", func() {
		y, x, z, n := view(job.Y), view(job.X), view(job.Z), job.Y.Cols
		b.single.ranges(job.Y.Rows, 3*n*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				w.apply(job.Func, float32(job.Factor), y.row(i, n), x.row(i, n), z.row(i, n))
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
	default:
		panic(fmt.Errorf("no function %d", f))
	}
}

// MapGrad implements kernel.Layers.
func (b *Backend) MapGrad(job kernel.MapGradJob) error {
	return guarded("MapGrad", func() {
		dx, dz, dy, x, z, n := view(job.DX), view(job.DZ), view(job.DY), view(job.X), view(job.Z), job.DY.Cols
		b.single.ranges(job.DY.Rows, 4*n*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				w.applyGrad(job.Func, dx.row(i, n), dz.row(i, n), dy.row(i, n), x.row(i, n), z.row(i, n))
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
	default:
		panic(fmt.Errorf("no gradient of function %d", f))
	}
}
