package simd

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// With tanh, GELU is x·sigmoid(x·(geluLinear + geluCubic·x²)).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = 0.044715 * geluLinear
)

func sigmoid[F kernel.Float](x F) F { return 1 / (1 + exp(-x)) }

// normalBelow is the normal distribution function.
func normalBelow[F kernel.Float](x F) F { return F(math.Erfc(float64(-x)/math.Sqrt2) / 2) }

func gelu[F kernel.Float](y, x []F) {
	for i := range y {
		y[i] = x[i] * normalBelow(x[i])
	}
}

func geluGrad[F kernel.Float](dx, dy, x []F) {
	for i := range dx {
		dx[i] = dy[i] * (normalBelow(x[i]) + x[i]*exp(-x[i]*x[i]/2)/(math.Sqrt2*math.SqrtPi))
	}
}

func geluTanh[F kernel.Float](y, x []F) {
	for i := range y {
		y[i] = x[i] * sigmoid(x[i]*(geluLinear+geluCubic*x[i]*x[i]))
	}
}

func geluTanhGrad[F kernel.Float](dx, dy, x []F) {
	for i := range dx {
		s := sigmoid(x[i] * (geluLinear + geluCubic*x[i]*x[i]))
		dx[i] = dy[i] * (s + x[i]*s*(1-s)*(geluLinear+3*geluCubic*x[i]*x[i]))
	}
}

func siLU[F kernel.Float](y, x []F) {
	for i := range y {
		y[i] = x[i] / (1 + exp(-x[i]))
	}
}

func siLUGrad[F kernel.Float](dx, dy, x []F) {
	for i := range dx {
		s := sigmoid(x[i])
		dx[i] = dy[i] * (s + x[i]*s*(1-s))
	}
}

func reLU[F kernel.Float](y, x []F) {
	for i := range y {
		y[i] = max(x[i], 0)
	}
}

func reLUGrad[F kernel.Float](dx, dy, x []F) {
	for i := range dx {
		if x[i] > 0 {
			dx[i] = dy[i]
		} else {
			dx[i] = 0
		}
	}
}

func swiGLU[F kernel.Float](y, gate, up []F) {
	for i := range y {
		y[i] = gate[i] / (1 + exp(-gate[i])) * up[i]
	}
}

func swiGLUGrad[F kernel.Float](dGate, dUp, dy, gate, up []F) {
	for i := range dGate {
		sigmoid := 1 / (1 + exp(-gate[i]))
		silu := gate[i] * sigmoid
		dGate[i] = dy[i] * up[i] * (sigmoid + silu*(1-sigmoid))
		dUp[i] = dy[i] * silu
	}
}
