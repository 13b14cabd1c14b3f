package conformance

import (
	"fmt"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// Layers tests the accuracy of the methods of kernel.Layers.
func Layers(t *testing.T, b kernel.Backend) {
	forEachPrecision(t, b, func(s suite) {
		s.group("GatherRows", func(s suite) { s.forEachMatrix(checkGather) })
		s.group("ScatterRows", func(s suite) { s.forEachMatrix(checkScatter) })
		if s.fullType != kernel.Float32 {
			return
		}
		s.group("MatMul", testMatMul)
		s.group("SumRows", func(s suite) { s.forEachMatrix(checkSumRows) })
		s.group("Map", testMap)
		s.group("Norm", testNorm)
		s.group("RowOp", testRowOp)
		s.group("Rotary", testRotary)
		s.group("Attention", testAttention)
		s.group("CachedAttention", testCachedAttention)
		s.group("SumSquares", func(s suite) { s.forEachLength(checkSumSquares) })
		s.group("AdamW", func(s suite) { s.forEachLength(checkAdamW) })
	})
}

// forEachMatrix runs a test of an operation on rows.
func (s suite) forEachMatrix(test func(tr *trial, rows, width int)) {
	sizes := [][2]int{{1, 1}}
	for _, n := range edgesTo(513) {
		sizes = append(sizes, [2]int{3 + n%7, n})
	}
	if !testing.Short() {
		sizes = append(sizes, [][2]int{{1, 64}, {31, 24}, {33, 64}, {129, 40}, {257, 13}, {400, 64}, {2100, 8}, {5, 1100}, {3, 4104}}...)
	}
	for _, size := range sizes {
		s.run(fmt.Sprintf("N%d_H%d", size[0], size[1]), func(tr *trial) {
			tr.anyLayout()
			test(tr, size[0], size[1])
		})
	}
}

// expectType compares a result at the accuracy of the type that limits it.
func (c comparison) expectType(name string, width int, t kernel.DType) {
	c.tr.t.Helper()
	c.relative(name, width, accuracyOf(t).relative)
}

// drawIndices returns n rows of a table, with repeats and padding.
func (tr *trial) drawIndices(n, tableRows int) []int32 {
	rows := make([]int32, n)
	for i := range rows {
		rows[i] = int32(pick(tr.rng, -1, 0, tableRows-1, tr.rng.IntN(tableRows), tr.rng.IntN(tableRows), tr.rng.IntN(tableRows)))
	}
	return rows
}

func checkGather(tr *trial, n, width int) {
	tableRows := 1 + n/2
	table, rows := tr.normal(tableRows*width, 1), tr.drawIndices(n, tableRows)
	types := map[kernel.DType]bool{tr.fullType: true, tr.operandType: true}
	for from := range types {
		for to := range types {
			c := tr.both(func(r *rig) tensors {
				dst := r.out("dst", to, n*width)
				r.must(r.GatherRows(dst, r.in("src", from, table), rows, width))
				return tensors{"dst": r.read(dst)}
			})
			tr.expect(fmt.Sprintf("%v to %v", from, to), c.got["dst"], oracle.Values(oracle.Rounded(to, c.want["dst"])), width, 0)
		}
	}
}

func checkScatter(tr *trial, n, width int) {
	tableRows := 1 + n/2
	table, src, rows := tr.normal(tableRows*width, 1), tr.normal(n*width, 1), tr.drawIndices(n, tableRows)
	for i, index := range rows {
		if index < 0 {
			copy(row(src, i, width), filled(width, nan))
		}
	}
	tr.both(func(r *rig) tensors {
		dst := r.inOut("dst", tr.fullType, table)
		r.must(r.ScatterRows(dst, r.in("src", tr.fullType, src), rows, width))
		return tensors{"dst": r.read(dst)}
	}).expectType("dst", width, tr.fullType)
}

func checkSumRows(tr *trial, n, width int) {
	x, before, t := tr.normal(n*width, 1), tr.normal(width, 1), tr.eitherType()
	tr.both(func(r *rig) tensors {
		sum := r.inOut("sum", tr.fullType, before)
		r.must(r.SumRows(sum, r.inMatrix("x", t, x, width)))
		return tensors{"sum": r.read(sum)}
	}).expectType("sum", width, tr.fullType)
}

func checkSumSquares(tr *trial, n int) {
	x := tr.normal(n, 1)
	x[0], x[n-1] = 9, -9 // too large to be missed unnoticed
	check := func(name string) {
		tr.both(func(r *rig) tensors {
			sum, err := r.SumSquares(r.in("x", tr.fullType, x))
			r.must(err)
			return tensors{name: {sum}}
		}).expectType(name, 1, tr.fullType)
	}
	check("sum")
	x[n/2] = nan
	check("sum with a NaN")
}

func checkAdamW(tr *trial, n int) {
	job := kernel.AdamWJob{
		Rate: 0.25, Beta1: 0.9, Beta2: pick(tr.rng, 0.95, 0.999), Eps: pick(tr.rng, 1e-8, 0.1), Decay: pick(tr.rng, 0, 0.3),
		GradScale: pick(tr.rng, 1, 0.4), Step: pick(tr.rng, 1, 2, 1000),
	}
	withOperand := tr.rng.IntN(3) > 0
	tr.describe("%+v, Operand: %t", job, withOperand)
	param, grad, m, v := tr.normal(n, 1), tr.normal(n, 1), filled(n, 0), filled(n, 0)
	if job.Step > 1 {
		m = tr.normal(n, 0.3)
		for i := range v {
			v[i] = tr.uniform(0.1, 2)
		}
	}
	if n > 2 { // an embedding that no token has used yet
		grad[1], m[1], v[1] = 0, 0, 0
	}
	c := tr.both(func(r *rig) tensors {
		job.Param, job.M, job.V = r.inOut("Param", tr.fullType, param), r.inOut("M", tr.fullType, m), r.inOut("V", tr.fullType, v)
		job.Grad = r.in("Grad", tr.fullType, grad)
		if withOperand {
			job.Operand = r.out("Operand", tr.operandType, n)
		}
		r.must(r.AdamW(job))
		return tensors{"Param": r.read(job.Param), "M": r.read(job.M), "V": r.read(job.V), "Operand": r.read(job.Operand)}
	})
	for _, name := range []string{"Param", "M", "V"} {
		c.expectType(name, 1, tr.fullType)
	}
	if withOperand {
		tr.expect("Operand", c.got["Operand"], oracle.Values(oracle.Rounded(tr.operandType, c.got["Param"])), 1, 0)
	}
}
