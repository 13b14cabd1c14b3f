package oracle

import (
	"errors"
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// SumSquares implements kernel.Updates.
func (o *Backend) SumSquares(x kernel.Buffer) (float64, error) {
	values := Values(x)
	return dot(values, values), o.Sync()
}

// AdamW implements kernel.Updates.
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
	return errors.Join(o.store(job.Param, param), o.store(job.M, m), o.store(job.V, v), o.store(job.Operand, param))
}

// Combine implements kernel.Updates.
func (o *Backend) Combine(job kernel.CombineJob) error {
	y := Elements(job.X)
	for i, z := range elementsOrZeros(job.Z, len(y)) {
		switch x := y[i]; {
		case job.Func == kernel.WeightedSum:
			y[i] = job.A*x + job.B*z
		case job.Func == kernel.Times:
			y[i] = x * z
		case job.Func == kernel.Over:
			y[i] = x / (z + job.B)
		case job.Func == kernel.Root:
			y[i] = math.Sqrt(x)
		case job.Func == kernel.Sign && x != 0:
			y[i] = x / math.Abs(x)
		}
	}
	return o.storeMatrix(job.Y, y)
}

// Products implements kernel.Updates.
func (o *Backend) Products(job kernel.ProductsJob) error { return job.OneByOne(o) }
