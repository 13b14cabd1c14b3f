// Package oracle is the kernel contract in the plainest float64 loops. Tests
// hold the real back ends to it, so it shares no arithmetic with them and makes
// no attempt at speed. Any operand may be of any element type; results are
// rounded once, as they are stored.
package oracle

import (
	"fmt"
	"sync/atomic"

	"github.com/logitless/logitless/internal/kernel"
)

// Backend is a kernel.Backend on host memory.
type Backend struct {
	operandType kernel.DType
	closed      atomic.Bool
	workspace   atomic.Int64
}

var _ kernel.Backend = (*Backend)(nil)

// New returns an oracle whose operands keep their full precision.
func New() *Backend { return &Backend{operandType: kernel.Float32} }

// NewBFloat16 returns an oracle that pairs Float32 with BFloat16, as a GPU does.
func NewBFloat16() *Backend { return &Backend{operandType: kernel.BFloat16} }

func (*Backend) String() string { return "oracle" }

// Remote implements kernel.Memory.
func (*Backend) Remote() bool { return false }

// OperandType implements kernel.Memory.
func (o *Backend) OperandType(fullType kernel.DType) (kernel.DType, error) {
	switch fullType {
	case kernel.Float32:
		return o.operandType, nil
	case kernel.Float64:
		return fullType, nil
	default:
		return 0, fmt.Errorf("oracle: %v is not a full-precision type", fullType)
	}
}

// Alloc implements kernel.Memory.
func (o *Backend) Alloc(t kernel.DType, n int) (kernel.Buffer, error) {
	if err := o.Sync(); err != nil {
		return kernel.Buffer{}, err
	}
	return kernel.NewHost(t, n), nil
}

// Free implements kernel.Memory.
func (*Backend) Free(kernel.Buffer) {}

// Copy implements kernel.Memory.
func (o *Backend) Copy(dst, src kernel.Buffer) error {
	if dst.Type != src.Type || dst.Len != src.Len {
		return o.store(dst, Values(src))
	}
	copy(dst.Bytes(), src.Bytes())
	return o.Sync()
}

// Zero implements kernel.Memory.
func (o *Backend) Zero(b kernel.Buffer) error { return o.store(b, make([]float64, b.Len)) }

// Scale implements kernel.Memory.
func (o *Backend) Scale(b kernel.Buffer, factor float64) error {
	x := Values(b)
	for i := range x {
		x[i] *= factor
	}
	return o.store(b, x)
}

// Add implements kernel.Memory.
func (o *Backend) Add(dst, a, b kernel.Buffer) error { return o.store(dst, plus(Values(a), b)) }

// Sync implements kernel.Memory.
func (o *Backend) Sync() error {
	if o.closed.Load() {
		return kernel.ErrClosed
	}
	return nil
}

// Stats implements kernel.Memory. Its Workspace counts only the logits that the
// last call held at once.
func (o *Backend) Stats() kernel.Stats {
	return kernel.Stats{Kernel: "oracle", Workspace: int(o.workspace.Load())}
}

// Close implements kernel.Memory.
func (o *Backend) Close() error {
	o.closed.Store(true)
	return nil
}

// store writes an output, unless it is absent.
func (o *Backend) store(dst kernel.Buffer, values []float64) error {
	if err := o.Sync(); err != nil || !dst.Present() {
		return err
	}
	if len(values) != dst.Len {
		return fmt.Errorf("oracle: %d values for a buffer of %d", len(values), dst.Len)
	}
	copy(dst.Bytes(), Rounded(dst.Type, values).Bytes())
	return nil
}

// storeMatrix is store for a Matrix, whose values come without gaps.
func (o *Backend) storeMatrix(dst kernel.Matrix, values []float64) error {
	if len(values) != dst.Rows*dst.Cols {
		return fmt.Errorf("oracle: %d values for a matrix of %d×%d", len(values), dst.Rows, dst.Cols)
	}
	for i := range dst.Rows {
		if err := o.store(dst.Row(i), row(values, i, dst.Cols)); err != nil {
			return err
		}
	}
	return nil
}

// plus adds a buffer, unless it is absent, to x.
func plus(x []float64, b kernel.Buffer) []float64 {
	for i, y := range Values(b) {
		x[i] += y
	}
	return x
}

func plusMatrix(x []float64, m kernel.Matrix) []float64 { return plus(x, kernel.Host(Elements(m))) }

// Elements returns a copy of a host matrix's rows, without the gaps between them.
func Elements(m kernel.Matrix) []float64 {
	out := make([]float64, 0, m.Rows*m.Cols)
	for i := range m.Rows {
		out = append(out, Values(m.Row(i))...)
	}
	return out
}

// Values returns a copy of a host buffer's elements.
func Values(b kernel.Buffer) []float64 {
	out := make([]float64, b.Len)
	switch b.Type {
	case kernel.Float64:
		copy(out, kernel.View[float64](b))
	case kernel.Float32:
		for i, x := range kernel.View[float32](b) {
			out[i] = float64(x)
		}
	case kernel.BFloat16:
		for i, x := range kernel.View[kernel.BF16](b) {
			out[i] = float64(x.Float32())
		}
	}
	return out
}

// Rounded returns a new host buffer that holds values.
func Rounded(t kernel.DType, values []float64) kernel.Buffer {
	b := kernel.NewHost(t, len(values))
	switch t {
	case kernel.Float64:
		copy(kernel.View[float64](b), values)
	case kernel.Float32:
		out := kernel.View[float32](b)
		for i, x := range values {
			out[i] = float32(x)
		}
	case kernel.BFloat16:
		out := kernel.View[kernel.BF16](b)
		for i, x := range values {
			out[i] = kernel.ToBF16(float32(x))
		}
	}
	return b
}

// row returns row i of a matrix.
func row(matrix []float64, i, width int) []float64 { return matrix[i*width : (i+1)*width] }

func dot(a, b []float64) float64 {
	sum := 0.0
	for i, x := range a {
		sum += x * b[i]
	}
	return sum
}

// addScaled adds factor·x to dst.
func addScaled(dst []float64, factor float64, x []float64) {
	for i := range dst {
		dst[i] += factor * x[i]
	}
}

// transpose returns the transpose of a matrix of the given number of rows.
func transpose(matrix []float64, rows int) []float64 {
	out := make([]float64, len(matrix))
	cols := len(matrix) / rows
	for i := range rows {
		for j := range cols {
			out[j*rows+i] = matrix[i*cols+j]
		}
	}
	return out
}
