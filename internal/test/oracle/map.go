package oracle

import (
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// evaluate returns a function's value, and its derivatives by x and by z.
func evaluate(f kernel.Func, factor, x, z float64) (y, byX, byZ float64) {
	switch f {
	case kernel.Scale:
		return factor * x, factor, 0
	case kernel.Add:
		return x + z, 1, 1
	case kernel.Multiply:
		return x * z, z, x
	case kernel.GELU:
		below := math.Erfc(-x/math.Sqrt2) / 2
		return x * below, below + x*math.Exp(-x*x/2)/math.Sqrt(2*math.Pi), 0
	case kernel.GELUTanh:
		const cubic = 0.044715
		root := math.Sqrt(2 / math.Pi)
		t := math.Tanh(root * (x + cubic*x*x*x))
		return x / 2 * (1 + t), (1+t)/2 + x/2*(1-t*t)*root*(1+3*cubic*x*x), 0
	case kernel.SiLU:
		s := sigmoid(x)
		return x * s, s + x*s*(1-s), 0
	case kernel.ReLU:
		if x > 0 {
			byX = 1
		}
		return max(x, 0), byX, 0
	case kernel.SwiGLU:
		y, byX, _ = evaluate(kernel.SiLU, 0, x, 0)
		return y * z, byX * z, y
	case kernel.SquaredReLU:
		return max(x, 0) * max(x, 0), 2 * max(x, 0), 0
	case kernel.Sigmoid:
		return sigmoid(x), sigmoid(x) * sigmoid(-x), 0
	default:
		panic(fmt.Sprintf("oracle: no function %d", f))
	}
}

// elementsOrZeros is Elements for an operand of n elements that may be absent.
func elementsOrZeros(m kernel.Matrix, n int) []float64 { return plusMatrix(make([]float64, n), m) }

// Map implements kernel.Layers.
func (o *Backend) Map(job kernel.MapJob) error {
	y := Elements(job.X)
	for i, z := range elementsOrZeros(job.Z, len(y)) {
		y[i], _, _ = evaluate(job.Func, job.Factor, y[i], z)
	}
	return o.storeMatrix(job.Y, y)
}

// MapGrad implements kernel.Layers.
func (o *Backend) MapGrad(job kernel.MapGradJob) error {
	x, dx, dz := Elements(job.X), Elements(job.DY), Elements(job.DY)
	for i, z := range elementsOrZeros(job.Z, len(x)) {
		_, byX, byZ := evaluate(job.Func, 0, x[i], z)
		dx[i], dz[i] = dx[i]*byX, dz[i]*byZ
	}
	if err := o.storeMatrix(job.DX, dx); err != nil || !job.DZ.Present() {
		return err
	}
	return o.storeMatrix(job.DZ, dz)
}
