package oracle

import (
	"github.com/logitless/logitless/internal/kernel"
)

// MatMul implements kernel.Layers.
func (o *Backend) MatMul(job kernel.MatMulJob) error {
	if job.Fused() {
		return job.InSteps(o)
	}
	m, n, k := job.Size()
	a, columns := Elements(job.A), Elements(job.B)
	if job.TransA {
		a = transpose(a, k)
	}
	if !job.TransB {
		columns = transpose(columns, k)
	}
	c := make([]float64, m*n)
	for i := range m {
		for j := range n {
			c[i*n+j] = dot(row(a, i, k), row(columns, j, k))
		}
		plus(row(c, i, n), job.Bias)
	}
	return o.storeMatrix(job.C, plusMatrix(c, job.Addend))
}

// GatherRows implements kernel.Layers.
func (o *Backend) GatherRows(dst, src kernel.Buffer, rows []int32, width int) error {
	in := Values(src)
	out := make([]float64, len(rows)*width)
	for i, r := range rows {
		if r >= 0 {
			copy(row(out, i, width), row(in, int(r), width))
		}
	}
	return o.store(dst, out)
}

// ScatterRows implements kernel.Layers.
func (o *Backend) ScatterRows(dst, src kernel.Buffer, rows []int32, width int) error {
	in, out := Values(src), Values(dst)
	for i, r := range rows {
		if r >= 0 {
			addScaled(row(out, int(r), width), 1, row(in, i, width))
		}
	}
	return o.store(dst, out)
}

// SumRows implements kernel.Layers.
func (o *Backend) SumRows(sum kernel.Buffer, x kernel.Matrix) error {
	total := Values(sum)
	for i := range x.Rows {
		plus(total, x.Row(i))
	}
	return o.store(sum, total)
}
