package kernel

// Matrix is Rows rows of Cols elements each. Row i starts at element i·Stride of
// the Buffer, so a Matrix can be some of the columns of another. A kernel leaves
// the elements between the rows alone. The zero Matrix is absent.
type Matrix struct {
	Buffer
	Rows, Cols, Stride int
}

// Dense returns all of b as rows of cols elements.
func Dense(b Buffer, cols int) Matrix { return Matrix{b, b.Len / cols, cols, cols} }

// Columns returns columns lo to hi of m, which has rows.
func (m Matrix) Columns(lo, hi int) Matrix {
	return Matrix{m.Slice(lo, (m.Rows-1)*m.Stride+hi), m.Rows, hi - lo, m.Stride}
}

// Row returns row i of m.
func (m Matrix) Row(i int) Buffer { return m.Slice(i*m.Stride, i*m.Stride+m.Cols) }
