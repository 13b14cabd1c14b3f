package optim

import (
	"cmp"
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Workspace is the arithmetic of rules, and their spare memory, which lasts from step to
// step. After a failure it does nothing, so a rule checks once, at its end.
type Workspace struct {
	backend     kernel.Backend
	operandType kernel.DType
	err         error

	buffers []kernel.Buffer // of any type
	taken   int
}

// reset gives all spare memory back, and forgets a failure.
func (w *Workspace) reset() {
	w.taken = 0
	w.err = nil
}

// Fail keeps the first error that is not nil.
func (w *Workspace) Fail(err error) { w.err = cmp.Or(w.err, err) }

// take returns a matrix with any content. After a failure it has a shape but no memory.
func (w *Workspace) take(t kernel.DType, rows, cols int) kernel.Matrix {
	m := kernel.Matrix{Rows: rows, Cols: cols, Stride: cols}
	if w.err != nil {
		return m
	}
	// The buffers that are taken come first. One of the others serves, or makes way for a larger one.
	i := w.taken
	for i < len(w.buffers) && w.buffers[i].Type != t {
		i++
	}
	if i == len(w.buffers) {
		w.buffers = append(w.buffers, kernel.Buffer{Type: t})
	}
	w.buffers[i], w.buffers[w.taken] = w.buffers[w.taken], w.buffers[i]
	b := &w.buffers[w.taken]
	if b.Len < rows*cols {
		if b.Present() {
			w.backend.Free(*b)
		}
		if *b, w.err = w.backend.Alloc(t, rows*cols); w.err != nil {
			return m
		}
	}
	w.taken++
	m.Buffer = b.Slice(0, rows*cols)
	return m
}

// Zeros returns a spare matrix in float32.
func (w *Workspace) Zeros(rows, cols int) kernel.Matrix {
	m := w.take(kernel.Float32, rows, cols)
	if w.err == nil {
		w.err = w.backend.Zero(m.Buffer)
	}
	return m
}

// Combine applies a function to each element.
func (w *Workspace) Combine(job kernel.CombineJob) {
	if w.err == nil {
		w.err = w.backend.Combine(job)
	}
}

// mix sets y = a·x + b·z.
func (w *Workspace) mix(y kernel.Matrix, a float64, x kernel.Matrix, b float64, z kernel.Matrix) {
	w.Combine(kernel.CombineJob{Func: kernel.WeightedSum, Y: y, A: a, X: x, B: b, Z: z})
}

// Norm returns √Σx² of a dense matrix in float32.
func (w *Workspace) Norm(x kernel.Matrix) float64 {
	var squares float64
	if w.err == nil {
		squares, w.err = w.backend.SumSquares(x.Buffer)
	}
	return math.Sqrt(squares)
}

func (w *Workspace) products(job kernel.ProductsJob) {
	if w.err == nil {
		w.err = w.backend.Products(job)
	}
}

// Product is for operands in float32, which it rounds to the device's operand type.
func (w *Workspace) Product(job kernel.ProductsJob) {
	taken := w.taken
	job.A, job.B = w.operand(job.A), w.operand(job.B)
	w.products(job)
	w.taken = taken
}

func (w *Workspace) operand(b kernel.Buffer) kernel.Buffer {
	if b.Type == w.operandType {
		return b
	}
	rounded := w.take(w.operandType, 1, b.Len).Buffer
	w.copy(rounded, b)
	return rounded
}

// round brings the copy that products read up to date.
func (w *Workspace) round(t *Tensor) {
	if t.operand.Present() {
		w.copy(t.operand, t.Weight)
	}
}

func (w *Workspace) copy(dst, src kernel.Buffer) {
	if w.err == nil {
		w.err = w.backend.Copy(dst, src)
	}
}
