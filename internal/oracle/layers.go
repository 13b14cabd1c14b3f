package oracle

import (
	"errors"
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// MatMul implements kernel.Layers.
func (o *Backend) MatMul(job kernel.MatMulJob) error {
	a, columns := Values(job.A), Values(job.B)
	if job.TransA {
		a = transpose(a, job.K)
	}
	if !job.TransB {
		columns = transpose(columns, job.K)
	}
	c := make([]float64, job.M*job.N)
	for i := range job.M {
		for j := range job.N {
			c[i*job.N+j] = dot(row(a, i, job.K), row(columns, j, job.K))
		}
	}
	return o.store(job.C, plus(c, job.Addend))
}

// GatherRows implements kernel.Layers.
func (o *Backend) GatherRows(dst, src kernel.Buffer, rows []int32, width int) error {
	in, out := Values(src), make([]float64, len(rows)*width)
	for i, r := range rows {
		if r >= 0 {
			copy(row(out, i, width), row(in, int(r), width))
		}
	}
	return o.store(dst, out)
}

// ScatterRows implements kernel.Layers.
func (o *Backend) ScatterRows(dst, src kernel.Buffer, rows []int32, width int) error {
	in, out := Values(src), Values(dst)
	for i, r := range rows {
		if r >= 0 {
			addScaled(row(out, int(r), width), 1, row(in, i, width))
		}
	}
	return o.store(dst, out)
}

func rootMeanSquare(x []float64, eps float64) float64 {
	return math.Sqrt(dot(x, x)/float64(len(x)) + eps)
}

// RMSNorm implements kernel.Layers.
func (o *Backend) RMSNorm(y, x, weight kernel.Buffer, eps float64) error {
	values, w := Values(x), Values(weight)
	for n := range x.Len / len(w) {
		r := row(values, n, len(w))
		rms := rootMeanSquare(r, eps)
		for i := range r {
			r[i] *= w[i] / rms
		}
	}
	return o.store(y, values)
}

// RMSNormGrad implements kernel.Layers.
func (o *Backend) RMSNormGrad(job kernel.RMSNormGradJob) error {
	xs, dys, w := Values(job.X), Values(job.DY), Values(job.Weight)
	width := len(w)
	dxs, dw := make([]float64, len(xs)), make([]float64, width)
	for n := range len(xs) / width {
		x, dy, dx := row(xs, n, width), row(dys, n, width), row(dxs, n, width)
		rms, dRMS := rootMeanSquare(x, job.Eps), 0.0
		for i := range x {
			dw[i] += dy[i] * x[i] / rms
			dx[i] = dy[i] * w[i] / rms
			dRMS -= dy[i] * w[i] * x[i] / (rms * rms)
		}
		addScaled(dx, dRMS/(rms*float64(width)), x)
	}
	return errors.Join(o.store(job.DX, plus(dxs, job.Addend)), o.store(job.DWeight, dw))
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// SwiGLU implements kernel.Layers.
func (o *Backend) SwiGLU(y, gateUp kernel.Buffer, width int) error {
	in, out := Values(gateUp), make([]float64, gateUp.Len/2)
	for n := range len(out) / width {
		gate, up := row(in, 2*n, width), row(in, 2*n+1, width)
		for i := range width {
			out[n*width+i] = gate[i] * sigmoid(gate[i]) * up[i]
		}
	}
	return o.store(y, out)
}

// SwiGLUGrad implements kernel.Layers.
func (o *Backend) SwiGLUGrad(dGateUp, dy, gateUp kernel.Buffer, width int) error {
	in, upstream, out := Values(gateUp), Values(dy), make([]float64, gateUp.Len)
	for n := range dy.Len / width {
		gate, up := row(in, 2*n, width), row(in, 2*n+1, width)
		dGate, dUp := row(out, 2*n, width), row(out, 2*n+1, width)
		for i, d := range row(upstream, n, width) {
			s := sigmoid(gate[i])
			dGate[i] = d * up[i] * (s + gate[i]*s*(1-s))
			dUp[i] = d * gate[i] * s
		}
	}
	return o.store(dGateUp, out)
}

// SumSquares implements kernel.Layers.
func (o *Backend) SumSquares(x kernel.Buffer) (float64, error) {
	values := Values(x)
	return dot(values, values), o.Sync()
}

// AdamW implements kernel.Layers.
func (o *Backend) AdamW(job kernel.AdamWJob) error {
	param, m, v := Values(job.Param), Values(job.M), Values(job.V)
	for i, g := range Values(job.Grad) {
		g *= job.GradScale
		m[i] = job.Beta1*m[i] + (1-job.Beta1)*g
		v[i] = job.Beta2*v[i] + (1-job.Beta2)*g*g
		mean := m[i] / (1 - math.Pow(job.Beta1, float64(job.Step)))
		square := v[i] / (1 - math.Pow(job.Beta2, float64(job.Step)))
		param[i] = param[i]*(1-job.Rate*job.Decay) - job.Rate*mean/(math.Sqrt(square)+job.Eps)
	}
	return errors.Join(o.store(job.Param, param), o.store(job.M, m), o.store(job.V, v), o.store(job.Narrow, param))
}
