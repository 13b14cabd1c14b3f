package cpu

import (
	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/kernel"
)

// operand is a matrix that is stored as F or as bfloat16. Kernels compute on F:
// in place if they can, and otherwise in scratch.
type operand[F kernel.Float] struct {
	full matrix[F]
	bf16 matrix[kernel.BF16]
}

// dense views a row-major buffer of either type.
func dense[F kernel.Float](b kernel.Buffer, stride int) operand[F] {
	if b.Type == kernel.BFloat16 {
		return operand[F]{bf16: rowMajor(kernel.View[kernel.BF16](b), stride)}
	}
	return operand[F]{full: rowMajor(kernel.View[F](b), stride)}
}

// stored views a dense [rows,cols] matrix, which may be stored as [cols,rows].
func stored[F kernel.Float](b kernel.Buffer, rows, cols int, transposed bool) operand[F] {
	if transposed {
		return dense[F](b, rows).transposed()
	}
	return dense[F](b, cols)
}

func operandOf(m kernel.Matrix) operand[float32] { return dense[float32](m.Buffer, m.Stride) }

func (o *operand[F]) isBF16() bool { return o.bf16.data != nil }

func (o operand[F]) transposed() operand[F] {
	return operand[F]{o.full.transposed(), o.bf16.transposed()}
}

func (o *operand[F]) from(i, j int) (part operand[F]) {
	if o.isBF16() {
		part.bf16 = o.bf16.from(i, j)
	} else {
		part.full = o.full.from(i, j)
	}
	return part
}

// room returns where to compute rows×cols elements of a row-major o, for write.
func room[F kernel.Float](scratch *buffer[F], o operand[F], rows, cols int) matrix[F] {
	if o.isBF16() {
		return rowMajor(scratch.take(rows*cols), cols)
	}
	return o.full
}

// read is room, with the elements that o has now.
func (e *engine[F]) read(scratch *buffer[F], o operand[F], rows, cols int) matrix[F] {
	m := room(scratch, o, rows, cols)
	if o.isBF16() {
		e.widen(m, o.bf16, rows, cols)
	}
	return m
}

// write finishes what room or read began.
func (e *engine[F]) write(o operand[F], m matrix[F], rows, cols int) {
	if o.isBF16() {
		e.round(o.bf16, m, rows, cols)
	}
}

// rowRoom, readRow and writeRow do the same for row i. That of an absent operand is nil.
func rowRoom[F kernel.Float](scratch *buffer[F], o *operand[F], i, n int) []F {
	if o.isBF16() {
		return scratch.take(n)
	}
	return o.full.row(i, n)
}

func (e *engine[F]) readRow(scratch *buffer[F], o *operand[F], i, n int) []F {
	values := rowRoom(scratch, o, i, n)
	if o.isBF16() {
		e.widen(rowMajor(values, n), o.bf16.from(i, 0), 1, n)
	}
	return values
}

func (e *engine[F]) writeRow(o *operand[F], i int, values []F) {
	if o.isBF16() {
		e.round(o.bf16.from(i, 0), rowMajor(values, 0), 1, len(values))
	}
}

// load copies rows×cols elements of a row-major o to dst.
func (e *engine[F]) load(dst matrix[F], o operand[F], rows, cols int) {
	if o.isBF16() {
		e.widen(dst, o.bf16, rows, cols)
	} else {
		e.place(dst.data, dst.rowStride, o.full, rows, cols)
	}
}

// save is the inverse of load.
func (e *engine[F]) save(o operand[F], src matrix[F], rows, cols int) {
	if o.isBF16() {
		e.round(o.bf16, src, rows, cols)
	} else {
		e.place(o.full.data, o.full.rowStride, src, rows, cols)
	}
}

// widen, round and zip take row-major matrices.
func (e *engine[F]) widen(dst matrix[F], src matrix[kernel.BF16], rows, cols int) {
	convertRows(dst, src, rows, rows, cols, e.Lanes, e.Widen, simd.Widen[F])
}

func (e *engine[F]) round(dst matrix[kernel.BF16], src matrix[F], rows, cols int) {
	convertRows(dst, src, rows, rows, cols, e.Lanes, e.Round, simd.Round[F])
}

// zip makes so many rows of pairs, from twice as many of src.
func (e *engine[F]) zip(dst matrix[F], src matrix[kernel.BF16], rows, cols int) {
	convertRows(dst, src, rows, 2*rows, cols, e.Lanes, e.Zip, simd.Zip[F])
}

// convertRows gives the whole vectors of each row to one routine, and the rest to another.
func convertRows[D, S kernel.Element](
	dst matrix[D], src matrix[S], rows, srcRows, cols, lanes int, vectors, rest func([]D, int, []S, int, int, int),
) {
	to := span(dst.data, dst.rowStride, rows, cols)
	from := span(src.data, src.rowStride, srcRows, cols)
	whole := cols &^ (lanes - 1)
	if whole > 0 {
		vectors(to, dst.rowStride, from, src.rowStride, int(uint32(whole)/uint32(lanes)), rows)
	}
	if whole < cols {
		rest(to[whole:], dst.rowStride, from[whole:], src.rowStride, cols-whole, rows)
	}
}
