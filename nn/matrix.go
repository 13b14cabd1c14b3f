package nn

import (
	"errors"
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/optim"
)

// Parameter is a tensor that trains, as a [Rule] of your own sees it. A vector is a matrix of one row.
type Parameter struct {
	Name     string
	Weight   Matrix
	Gradient Matrix   // summed and clipped; the rule may overwrite it
	State    []Matrix // in the order of [Rule.State]
	Decay    float64  // the rule applies it, as by multiplying Weight by 1 − Rate·Decay
}

// Each calls update for one tensor after another. It returns the first error of their arithmetic.
func (u *Update) Each(update func(p Parameter)) error {
	return u.job.Each(func(t *optim.Tensor, w *optim.Workspace) {
		matrix := func(b kernel.Buffer) Matrix { return Matrix{w: w, stored: t.Matrix(b)} }
		p := Parameter{Name: t.Name, Weight: matrix(t.Weight), Gradient: matrix(t.Gradient), Decay: t.Decay}
		for _, state := range t.State {
			p.State = append(p.State, matrix(state))
		}
		update(p)
	})
}

// Matrix is float32 memory on the model's device, which is valid during one call from [Update.Each].
// Its arithmetic sets the receiver, which may be an operand too, except in Product.
type Matrix struct {
	w          *optim.Workspace
	stored     kernel.Matrix
	transposed bool
}

// Dims returns the shape.
func (m Matrix) Dims() (rows, cols int) {
	if m.transposed {
		return m.stored.Cols, m.stored.Rows
	}
	return m.stored.Rows, m.stored.Cols
}

// T returns the transpose, as an operand of Product.
func (m Matrix) T() Matrix {
	m.transposed = !m.transposed
	return m
}

// Zeros returns a spare matrix on m's device.
func (m Matrix) Zeros(rows, cols int) Matrix {
	if min(rows, cols) < 1 || rows > math.MaxInt32/cols {
		m.w.Fail(fmt.Errorf("Matrix.Zeros: the shape is %d×%d, want 1 to %d elements", rows, cols, math.MaxInt32))
	}
	return Matrix{w: m.w, stored: m.w.Zeros(rows, cols)}
}

// Norm returns the root of the sum of the squares. It waits for the device.
func (m Matrix) Norm() float64 { return m.w.Norm(m.stored) }

// Scale sets m = a·x.
func (m Matrix) Scale(a float64, x Matrix) { m.combine("Scale", kernel.WeightedSum, a, 0, x) }

// Mix sets m = a·x + b·z.
func (m Matrix) Mix(a float64, x Matrix, b float64, z Matrix) {
	m.combine("Mix", kernel.WeightedSum, a, b, x, z)
}

// Multiply sets each element to x·z.
func (m Matrix) Multiply(x, z Matrix) { m.combine("Multiply", kernel.Times, 0, 0, x, z) }

// Divide sets each element to x/(z + eps).
func (m Matrix) Divide(x, z Matrix, eps float64) { m.combine("Divide", kernel.Over, 0, eps, x, z) }

// Sqrt sets each element to √x.
func (m Matrix) Sqrt(x Matrix) { m.combine("Sqrt", kernel.Root, 0, 0, x) }

// Sign sets each element to −1, 0 or 1, as x is negative, zero or positive.
func (m Matrix) Sign(x Matrix) { m.combine("Sign", kernel.Sign, 0, 0, x) }

func (m Matrix) combine(name string, f kernel.Combination, a, b float64, operands ...Matrix) {
	var stored [2]kernel.Matrix
	for i, x := range operands {
		if m.transposed || x.transposed || x.stored.Rows != m.stored.Rows || x.stored.Cols != m.stored.Cols {
			m.w.Fail(fmt.Errorf("the result of %s is %v and an operand is %v, want one shape and no transpose",
				name, m, x))
		}
		stored[i] = x.stored
	}
	m.w.Combine(kernel.CombineJob{Func: f, A: a, B: b, Y: m.stored, X: stored[0], Z: stored[1]})
}

// Product sets m to the matrix product of x and z. A bfloat16 device rounds both to that type first.
func (m Matrix) Product(x, z Matrix) {
	rows, depth := x.Dims()
	zRows, cols := z.Dims()
	switch {
	case m.transposed || depth != zRows || rows != m.stored.Rows || cols != m.stored.Cols:
		m.w.Fail(fmt.Errorf("Matrix.Product: the operands are %v and %v, but the result is %v", x, z, m))
	case m.stored == x.stored || m.stored == z.stored:
		m.w.Fail(errors.New("Matrix.Product: the result is one of the operands: take a spare one from Zeros"))
	}
	m.w.Product(kernel.ProductsJob{
		C: m.stored.Buffer, A: x.stored.Buffer, TransA: x.transposed, B: z.stored.Buffer, TransB: z.transposed,
		Count: 1, M: rows, N: cols, K: depth,
	})
}

// String gives the shape.
func (m Matrix) String() string {
	rows, cols := m.Dims()
	if m.transposed {
		return fmt.Sprintf("%d×%d (transposed)", rows, cols)
	}
	return fmt.Sprintf("%d×%d", rows, cols)
}
