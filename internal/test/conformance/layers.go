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
		s.group("Convolution", testConvolution)
		s.group("DeltaRule", testDeltaRule)
		s.group("Updates", testUpdates)
	})
}

// forEachMatrix runs a test of an operation on rows.
func (s suite) forEachMatrix(test func(tr *trial, rows, width int)) {
	sizes := [][2]int{{1, 1}}
	for _, n := range edgesTo(513) {
		sizes = append(sizes, [2]int{3 + n%7, n})
	}
	if !testing.Short() {
		sizes = append(sizes, [][2]int{
			{1, 64}, {31, 24}, {33, 64}, {129, 40}, {257, 13}, {400, 64}, {2100, 8}, {5, 1100}, {3, 4104},
		}...)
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
		rows[i] = int32(pick(tr.rng, -1, 0, tableRows-1,
			tr.rng.IntN(tableRows), tr.rng.IntN(tableRows), tr.rng.IntN(tableRows)))
	}
	return rows
}

func checkGather(tr *trial, n, width int) {
	tableRows := 1 + n/2
	table := tr.normal(tableRows*width, 1)
	rows := tr.drawIndices(n, tableRows)
	types := map[kernel.DType]bool{tr.fullType: true, tr.operandType: true}
	for from := range types {
		for to := range types {
			c := tr.both(func(r *rig) tensors {
				dst := r.out("dst", to, n*width)
				r.must(r.GatherRows(dst, r.in("src", from, table), rows, width))
				return tensors{"dst": r.read(dst)}
			})
			want := oracle.Values(oracle.Rounded(to, c.want["dst"]))
			tr.expect(fmt.Sprintf("%v to %v", from, to), c.got["dst"], want, width, 0)
		}
	}
}

func checkScatter(tr *trial, n, width int) {
	tableRows := 1 + n/2
	table := tr.normal(tableRows*width, 1)
	src := tr.normal(n*width, 1)
	rows := tr.drawIndices(n, tableRows)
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
	x := tr.normal(n*width, 1)
	before := tr.normal(width, 1)
	t := tr.eitherType()
	tr.both(func(r *rig) tensors {
		sum := r.inOut("sum", tr.fullType, before)
		r.must(r.SumRows(sum, r.inMatrix("x", t, x, width)))
		return tensors{"sum": r.read(sum)}
	}).expectType("sum", width, tr.fullType)
}
