package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/oracle"
)

// Layers tests the methods of kernel.Layers.
func Layers(t *testing.T, b kernel.Backend) {
	forEachPrecision(t, b, func(s suite) {
		s.group("GatherRows", func(s suite) { s.forEachMatrix(checkGather) })
		s.group("ScatterRows", func(s suite) { s.forEachMatrix(checkScatter) })
		if s.wide != kernel.Float32 {
			return
		}
		s.group("MatMul", testMatMul)
		s.group("RMSNorm", func(s suite) { s.forEachMatrix(checkRMSNorm) })
		s.group("SwiGLU", func(s suite) { s.forEachMatrix(checkSwiGLU) })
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
			tr.sometimesUnaligned()
			test(tr, size[0], size[1])
		})
	}
}

// expectType compares a result at the accuracy of the type that limits it.
func (c comparison) expectType(name string, width int, t kernel.DType) {
	c.tr.t.Helper()
	c.relative(name, width, accuracyOf(t).relative)
}

func testMatMul(s suite) {
	rng := seeded("MatMul")
	small := func() int { return pick(rng, 8, 16, 24, 64, 1+rng.IntN(40)) }
	sizes := [][3]int{{1, 1, 1}}
	for _, n := range edgesTo(513) {
		sizes = append(sizes, [3]int{n, small(), small()}, [3]int{small(), n, small()}, [3]int{small(), small(), n})
	}
	if !testing.Short() {
		sizes = append(sizes, [][3]int{{128, 128, 128}, {129, 257, 65}, {260, 72, 300}, {1, 520, 264}, {13, 33, 1100}, {5, 5000, 16}}...)
	}
	for i, size := range sizes {
		// Neighbouring sizes go through the layouts in turn; the largest take all four.
		for layout := range 4 {
			if layout != i%4 && size[0]*size[1]*size[2] < 1<<17 {
				continue
			}
			job := kernel.MatMulJob{M: size[0], N: size[1], K: size[2], TransA: layout&2 != 0, TransB: layout&1 != 0}
			name := fmt.Sprintf("M%d_N%d_K%d_%s", job.M, job.N, job.K, []string{"NN", "NT", "TN", "TT"}[layout])
			s.run(name, func(tr *trial) { checkMatMul(tr, job) })
		}
	}
}

func checkMatMul(tr *trial, job kernel.MatMulJob) {
	tr.sometimesUnaligned()
	result, addend := pick(tr.rng, tr.wide, tr.narrow), pick(tr.rng, "absent", "apart", "C")
	tr.describe("C is %v, and Addend is %s", result, addend)
	a, b, before := tr.normal(job.M*job.K, 1), tr.normal(job.K*job.N, 1/math.Sqrt(float64(job.K))), tr.normal(job.M*job.N, 1)
	tr.both(func(r *rig) tensors {
		job.A, job.B, job.C = r.in("A", tr.narrow, a), r.in("B", tr.narrow, b), r.out("C", result, len(before))
		switch addend {
		case "apart":
			job.Addend = r.in("Addend", result, before)
		case "C":
			job.C = r.inOut("C", result, before)
			job.Addend = job.C
		}
		r.must(r.MatMul(job))
		return tensors{"C": r.read(job.C)}
	}).expectType("C", job.N, result)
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
	types := map[kernel.DType]bool{tr.wide: true, tr.narrow: true}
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
		dst := r.inOut("dst", tr.wide, table)
		r.must(r.ScatterRows(dst, r.in("src", tr.wide, src), rows, width))
		return tensors{"dst": r.read(dst)}
	}).expectType("dst", width, tr.wide)
}

func checkRMSNorm(tr *trial, n, width int) {
	// A large eps shows whether it is used. With a tiny one, a row of one element
	// would have a gradient that is all rounding error.
	eps := pick(tr.rng, 1e-5, 0.5)
	if width == 1 {
		eps = 0.5
	}
	x, weight, dy := tr.normal(n*width, 2), tr.normal(width, 1), tr.normal(n*width, 1)
	if n > 2 && eps == 0.5 {
		clear(row(x, 1, width))
	}
	addend := pick(tr.rng, nil, tr.normal(n*width, 1))
	tr.describe("eps %g, Addend: %t", eps, addend != nil)
	c := tr.both(func(r *rig) tensors {
		y, job := r.out("y", tr.narrow, len(x)), kernel.RMSNormGradJob{
			DX: r.out("DX", tr.wide, len(x)), DWeight: r.out("DWeight", tr.wide, width), Eps: eps,
			DY: r.in("DY", tr.wide, dy), X: r.in("X", tr.wide, x), Weight: r.in("Weight", tr.wide, weight), Addend: r.in("Addend", tr.wide, addend),
		}
		r.must(r.RMSNorm(y, job.X, job.Weight, eps))
		r.must(r.RMSNormGrad(job))
		return tensors{"y": r.read(y), "DX": r.read(job.DX), "DWeight": r.read(job.DWeight)}
	})
	c.expectType("y", width, tr.narrow)
	c.expectType("DX", width, tr.wide)
	c.expectType("DWeight", 1, tr.wide)
}

func checkSwiGLU(tr *trial, n, width int) {
	in, dy := tr.normal(2*n*width, 2), tr.normal(n*width, 1)
	if width > 2 { // gates whose exponential overflows, kept from swamping the other results
		in[0], in[1], in[width+1], dy[1] = -200, 200, 1.0/128, 1.0/128
	}
	c := tr.both(func(r *rig) tensors {
		gateUp, y, grad := r.in("gateUp", tr.narrow, in), r.out("y", tr.narrow, len(dy)), r.out("dGateUp", tr.narrow, len(in))
		r.must(r.SwiGLU(y, gateUp, width))
		r.must(r.SwiGLUGrad(grad, r.in("dy", tr.narrow, dy), gateUp, width))
		return tensors{"y": r.read(y), "dGateUp": r.read(grad)}
	})
	c.expectType("y", width, tr.narrow)
	c.expectType("dGateUp", 2*width, tr.narrow)
}

func checkSumSquares(tr *trial, n int) {
	x := tr.normal(n, 1)
	x[0], x[n-1] = 9, -9 // too large to be missed unnoticed
	check := func(name string) {
		tr.both(func(r *rig) tensors {
			sum, err := r.SumSquares(r.in("x", tr.wide, x))
			r.must(err)
			return tensors{name: {sum}}
		}).expectType(name, 1, tr.wide)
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
	narrowed := tr.rng.IntN(3) > 0
	tr.describe("%+v, Narrow: %t", job, narrowed)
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
		job.Param, job.M, job.V = r.inOut("Param", tr.wide, param), r.inOut("M", tr.wide, m), r.inOut("V", tr.wide, v)
		job.Grad = r.in("Grad", tr.wide, grad)
		if narrowed {
			job.Narrow = r.out("Narrow", tr.narrow, n)
		}
		r.must(r.AdamW(job))
		return tensors{"Param": r.read(job.Param), "M": r.read(job.M), "V": r.read(job.V), "Narrow": r.read(job.Narrow)}
	})
	for _, name := range []string{"Param", "M", "V"} {
		c.expectType(name, 1, tr.wide)
	}
	if narrowed {
		tr.expect("Narrow", c.got["Narrow"], oracle.Values(oracle.Rounded(tr.narrow, c.got["Param"])), 1, 0)
	}
}
