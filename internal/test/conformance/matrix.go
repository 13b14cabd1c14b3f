package conformance

import (
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// layout says how far apart the rows of a trial's matrices lie.
type layout string

const (
	dense   layout = "dense"
	aligned layout = "aligned" // every row starts on 16 bytes
	odd     layout = "odd"     // strides are odd, and no matrix starts on 16 bytes
)

func (tr *trial) setLayout(l layout) {
	tr.layout = l
	tr.unaligned = l == odd
	tr.describe("layout: %s", l)
}

func (tr *trial) anyLayout() { tr.setLayout(pick(tr.rng, dense, dense, aligned, aligned, odd)) }

// eitherType returns the full-precision type or the operand type.
func (tr *trial) eitherType() kernel.DType { return pick(tr.rng, tr.fullType, tr.operandType) }

// stride differs between the operands of a job, to expose a mix-up of theirs.
func (r *rig) stride(cols int) int {
	gap := 1 + len(r.blocks)%5
	switch r.tr.layout {
	case aligned:
		return (cols/8 + gap) * 8
	case odd:
		return cols + 2*gap | 1
	default:
		return cols
	}
}

// inMatrix is in for rows of cols elements. It has guards between them too.
func (r *rig) inMatrix(name string, t kernel.DType, values []float64, cols int) kernel.Matrix {
	return r.place(block{name: name, cols: cols, stride: r.stride(cols)}, t, values)
}

func (r *rig) inOutMatrix(name string, t kernel.DType, values []float64, cols int) kernel.Matrix {
	return r.place(block{name: name, cols: cols, stride: r.stride(cols), writable: true}, t, values)
}

func (r *rig) outMatrix(name string, t kernel.DType, rows, cols int) kernel.Matrix {
	return r.inOutMatrix(name, t, filled(rows*cols, nan), cols)
}

// outFrom returns an output and an input of the same shape, which in place are one matrix.
func (r *rig) outFrom(
	outName, inName string, t kernel.DType, values []float64, rows, cols int, inPlace bool,
) (out, in kernel.Matrix) {
	if inPlace && values != nil {
		out = r.inOutMatrix(outName, t, values, cols)
		return out, out
	}
	return r.outMatrix(outName, t, rows, cols), r.inMatrix(inName, t, values, cols)
}

func (r *rig) readMatrix(m kernel.Matrix) []float64 {
	if !m.Present() {
		return nil
	}
	m.Buffer = r.download(m.Buffer)
	return oracle.Elements(m)
}

// rowsOf returns the listed rows of a matrix, or nil for an absent one.
func rowsOf[T any](matrix []T, width int, rows []int) (picked []T) {
	for i := 0; i < len(rows) && matrix != nil; i++ {
		picked = append(picked, row(matrix, rows[i], width)...)
	}
	return picked
}

// counting returns n numbers from first on.
func counting(first, n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}
