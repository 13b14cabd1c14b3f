package cpu

import "github.com/logitless/logitless/internal/kernel"

// matrix is a view of a slice. One of its strides is 1.
type matrix[F kernel.Element] struct {
	data                 []F
	rowStride, colStride int
}

func rowMajor[F kernel.Element](data []F, stride int) matrix[F] { return matrix[F]{data, stride, 1} }

var floats = kernel.View[float32]

// view views a float32 operand of a layer.
func view(m kernel.Matrix) matrix[float32] { return rowMajor(floats(m.Buffer), m.Stride) }

// row returns the first n elements of row i of a row-major matrix, or nil if the matrix is absent.
func (m matrix[F]) row(i, n int) []F {
	if m.data == nil {
		return nil
	}
	return m.data[i*m.rowStride:][:n:n]
}

func (m matrix[F]) transposed() matrix[F] { return matrix[F]{m.data, m.colStride, m.rowStride} }

// from returns the view whose first element is (i, j).
func (m matrix[F]) from(i, j int) matrix[F] {
	m.data = m.data[i*m.rowStride+j*m.colStride:]
	return m
}

// span cuts s to the end of the last of its rows. It is the bounds check that
// the assembly lacks.
func span[F kernel.Element](s []F, stride, rows, cols int) []F {
	return s[: (rows-1)*stride+cols : len(s)]
}

// place copies a rows×cols matrix to dst, whose rows lie stride apart.
func (e *engine[F]) place(dst []F, stride int, src matrix[F], rows, cols int) {
	if cols == 1 {
		for i := range rows {
			dst[i*stride] = src.data[i*src.rowStride]
		}
		return
	}
	if src.colStride == 1 {
		for i := range rows {
			copy(dst[i*stride:][:cols], src.data[i*src.rowStride:][:cols])
		}
		return
	}
	// A band of the result stays in the first cache while it is filled.
	const band = 64
	for top := 0; top < rows; top += band {
		e.transpose(dst[top*stride:], stride, src.data[top:], src.colStride, cols, min(band, rows-top))
	}
}

// transpose writes the rows of src as columns of dst.
func (e *engine[F]) transpose(dst []F, dstStride int, src []F, srcStride, rows, cols int) {
	fastRows := rows &^ 3
	fastCols := cols &^ 3
	for i := 0; i < fastRows && fastCols > 0; {
		n := 4
		turn := e.Transpose4
		if e.TransposeLanes != nil && i+e.Lanes <= rows {
			n = e.Lanes
			turn = e.TransposeLanes
		}
		turn(span(dst[i:], dstStride, fastCols, n), dstStride, span(src[i*srcStride:], srcStride, n, fastCols),
			srcStride, fastCols/4)
		i += n
	}
	for i := range rows {
		j := 0
		if i < fastRows {
			j = fastCols
		}
		for ; j < cols; j++ {
			dst[j*dstStride+i] = src[i*srcStride+j]
		}
	}
}

// pack copies a rows×cols matrix to dst with its rows padded to whole vectors,
// and returns their new length. The padding is zeros, since stale denormals
// would slow the tiles down.
func (e *engine[F]) pack(dst []F, src matrix[F], rows, cols int) (width int) {
	width = roundUp(cols, e.Lanes)
	if width > cols {
		clear(dst[:rows*width])
	}
	e.place(dst, width, src, rows, cols)
	return width
}

// run returns how many of the first ids are consecutive.
func run(ids []int32) int {
	n := 1
	for n < len(ids) && ids[n] == ids[n-1]+1 {
		n++
	}
	return n
}

// toLanes sets column r of dst, which has n rows, to the first n elements of row rows[r] of src.
func (e *engine[F]) toLanes(dst []F, stride int, src matrix[F], rows []int32, n int) {
	for r, count := 0, 0; r < len(rows); r += count {
		count = run(rows[r:])
		e.place(dst[r:], stride, src.from(int(rows[r]), 0).transposed(), n, count)
	}
}

// fromLanes is the inverse of toLanes.
func (e *engine[F]) fromLanes(dst matrix[F], rows []int32, src []F, stride, n int) {
	for r, count := 0, 0; r < len(rows); r += count {
		count = run(rows[r:])
		e.transpose(dst.from(int(rows[r]), 0).data, dst.rowStride, src[r:], stride, n, count)
	}
}
