package cpu

import "github.com/logitless/logitless/internal/kernel"

// rotation is a table from kernel.Angles. Without one, it turns nothing.
type rotation struct {
	*engine[float32]
	angles  []float32
	headDim int
	back    bool
}

// turn rotates consecutive heads to a position, or back from it.
func (r *rotation) turn(heads []float32, position int) {
	if r.angles == nil {
		return
	}
	half := r.headDim / 2
	angles := r.angles[position*r.headDim:][:r.headDim]
	a, b := heads, heads[half:]
	if r.back {
		a, b = b, a
	}
	r.Rotate(angles[:half], angles[half:], a, b, r.headDim, len(heads)/r.headDim)
}

// Rotary implements kernel.Layers.
func (b *Backend) Rotary(job kernel.RotaryJob) error {
	return guarded("Rotary", func() {
		y, x, n := view(job.Y), view(job.X), job.X.Cols
		r := rotation{&b.single, floats(job.Angles), job.HeadDim, job.Back}
		r.ranges(job.X.Rows, 2*n*elementCost, func(_ *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				copy(y.row(i, n), x.row(i, n))
				r.turn(y.row(i, n), int(job.Positions[i]))
			}
		})
	})
}
