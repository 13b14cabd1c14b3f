package cpu

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// rotation is a table from kernel.Angles. Without one, it turns nothing.
type rotation struct {
	*engine[float32]
	angles  []float32
	headDim int
}

// turn rotates consecutive heads to a position.
func (r *rotation) turn(heads []float32, position int) {
	r.rotate(heads, heads[r.headDim/2:], len(heads), position)
}

func (r *rotation) turnBack(heads []float32, position int) {
	r.rotate(heads[r.headDim/2:], heads, len(heads), position)
}

func (r *rotation) rotate(a, b []float32, n, position int) {
	if r.angles != nil {
		angles := r.angles[position*r.headDim:][:r.headDim]
		half := r.headDim / 2
		r.Rotate(angles[:half], angles[half:], a, b, r.headDim, n/r.headDim)
	}
}

// turnRow rotates the first n elements of row i in place.
func (r *rotation) turnRow(w *worker[float32], m *operand[float32], i, n, position int) {
	if r.angles != nil {
		heads := w.readRow(&w.staged[0], m, i, n)
		r.turn(heads, position)
		w.writeRow(m, i, heads)
	}
}

// Rotary implements kernel.Layers.
func (b *Backend) Rotary(job kernel.RotaryJob) error {
	return guarded("Rotary", func() {
		y := operandOf(job.Y)
		x := operandOf(job.X)
		n := job.X.Cols
		r := rotation{&b.single, floats(job.Angles), job.HeadDim - job.Unturned}
		turn := r.turn
		if job.Back {
			turn = r.turnBack
		}
		r.ranges(job.X.Rows, 2*n*elementCost, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				heads := rowRoom(&w.staged[0], &y, i, n)
				w.load(rowMajor(heads, n), x.from(i, 0), 1, n)
				if job.Unturned == 0 {
					turn(heads, int(job.Positions[i]))
				} else {
					for head := range slices.Chunk(heads, job.HeadDim) {
						turn(head[:r.headDim], int(job.Positions[i]))
					}
				}
				w.writeRow(&y, i, heads)
			}
		})
	})
}
