package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// Invariance tests that the forward methods of kernel.Layers give a row the same
// bits in any batch. It compares a back end with itself alone: Layers tests the values.
func Invariance(t *testing.T, b kernel.Backend) {
	forEachPrecision(t, b, func(s suite) {
		if s.fullType != kernel.Float32 {
			return
		}
		s.group("MatMul", testMatMulInvariance)
		s.group("Map", testMapInvariance)
		s.group("Norm", testNormInvariance)
		s.group("RowOp", testRowOpInvariance)
		s.group("Rotary", testRotaryInvariance)
		s.group("Attention", testAttentionInvariance)
		s.group("Convolution", testConvolutionInvariance)
		s.group("DeltaRule", testDeltaRuleInvariance)
	})
}

// eachAlignment runs a test in two layouts, between which the bits may differ.
func (s suite) eachAlignment(name string, test func(*trial)) {
	for _, l := range []layout{aligned, odd} {
		s.run(fmt.Sprint(name, "_", l), func(tr *trial) {
			tr.setLayout(l)
			test(tr)
		})
	}
}

// results runs a case with one result on the back end.
func (tr *trial) results(run func(*rig) []float64) []float64 {
	got := tr.onBackend(func(r *rig) tensors { return tensors{"": run(r)} })[""]
	require.False(tr.t, slices.ContainsFunc(got, math.IsNaN), "a result is NaN")
	return got
}

// batchSizes are on both sides of the sizes at which a back end may change its kernel.
func batchSizes(most int) []int {
	sizes := []int{1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 64, 65, 129, 257}
	if testing.Short() {
		sizes = []int{1, 3, 17}
	}
	return append(slices.DeleteFunc(sizes, func(n int) bool { return n >= most }), most)
}

// checkRowInvariance compares the results of n rows with those of shuffled subsets of them.
func (tr *trial) checkRowInvariance(n int, run func(r *rig, rows []int, inPlace bool) []float64) {
	all := tr.results(func(r *rig) []float64 { return run(r, counting(0, n), false) })
	width := len(all) / n
	for i, size := range batchSizes(n) {
		rows := tr.rng.Perm(n)[:size]
		inPlace := i%2 == 1
		got := tr.results(func(r *rig) []float64 { return run(r, rows, inPlace) })
		tr.expect(fmt.Sprintf("a batch of %d (in place: %t)", size, inPlace), got, rowsOf(all, width, rows), width, 0)
	}
}
