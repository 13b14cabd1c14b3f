package oracle

import (
	"errors"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Convolution implements kernel.Layers. Its state holds the oldest row first.
func (o *Backend) Convolution(job kernel.ConvolutionJob) error {
	x, weight := Elements(job.X), Values(job.Weight)
	width, taps := job.X.Cols, job.Taps()
	y := make([]float64, len(x))
	_, err := o.recur(job.Sequences, (taps-1)*width, func(state []float64, r int) {
		seen := slices.Concat(state, row(x, r, width))
		for c := range width {
			for j := range taps {
				y[r*width+c] += weight[c*taps+j] * seen[j*width+c]
			}
		}
		copy(state, seen[width:])
	})
	return errors.Join(err, o.storeMatrix(job.Y, y))
}

// ConvolutionGrad implements kernel.Layers.
func (o *Backend) ConvolutionGrad(job kernel.ConvolutionGradJob) error {
	x, dy, weight := Elements(job.X), Elements(job.DY), Values(job.Weight)
	width, taps := job.X.Cols, job.Taps()
	dx := make([]float64, len(x))
	dWeight := make([]float64, len(weight))
	before := predecessors(job.Segments)
	for r := range before {
		for j, seen := taps-1, r; j >= 0 && seen >= 0; j, seen = j-1, before[seen] {
			for c := range width {
				dx[seen*width+c] += weight[c*taps+j] * dy[r*width+c]
				dWeight[c*taps+j] += x[seen*width+c] * dy[r*width+c]
			}
		}
	}
	return errors.Join(o.storeMatrix(job.DX, dx), o.store(job.DWeight, plus(dWeight, job.DWeight)))
}
