package oracle

import (
	"errors"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

func subtractMean(x []float64) {
	sum := 0.0
	for _, v := range x {
		sum += v
	}
	for i := range x {
		x[i] -= sum / float64(len(x))
	}
}

// standardize normalises x in place, and returns what it divided by.
func standardize(x []float64, center bool, eps float64) float64 {
	if center {
		subtractMean(x)
	}
	deviation := math.Sqrt(dot(x, x)/float64(len(x)) + eps)
	for i := range x {
		x[i] /= deviation
	}
	return deviation
}

// Norm implements kernel.Layers.
func (o *Backend) Norm(job kernel.NormJob) error {
	values, weight := Elements(job.X), Values(job.Weight)
	for x := range slices.Chunk(values, len(weight)) {
		standardize(x, job.Center, job.Eps)
		for i := range x {
			x[i] *= weight[i]
		}
		plus(x, job.Bias)
	}
	return o.storeMatrix(job.Y, values)
}

// NormGrad implements kernel.Layers.
func (o *Backend) NormGrad(job kernel.NormGradJob) error {
	xs, grads, weight := Elements(job.X), Elements(job.DY), Values(job.Weight)
	width := len(weight)
	dWeight := make([]float64, width)
	for n := range len(xs) / width {
		x, grad := row(xs, n, width), row(grads, n, width)
		deviation := standardize(x, job.Center, job.Eps)
		for i := range x {
			dWeight[i] += grad[i] * x[i]
			grad[i] *= weight[i] / deviation
		}
		addScaled(grad, -dot(grad, x)/float64(width), x)
		if job.Center {
			subtractMean(grad)
		}
	}
	grads = plusMatrix(grads, job.Addend)
	if job.Rounded.Present() {
		if err := o.storeMatrix(job.Rounded, grads); err != nil {
			return err
		}
	}
	return errors.Join(o.storeMatrix(job.DX, grads), o.store(job.DWeight, plus(dWeight, job.DWeight)))
}
