package conformance

import (
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

func testUpdates(s suite) {
	s.group("SumSquares", func(s suite) { s.forEachLength(checkSumSquares) })
	s.group("AdamW", func(s suite) { s.forEachLength(checkAdamW) })
	for f, name := range []string{"WeightedSum", "Times", "Over", "Root", "Sign"} {
		s.group(name, func(s suite) {
			s.forEachMatrix(func(tr *trial, n, width int) { checkCombine(tr, kernel.Combination(f), n, width) })
		})
	}
	for _, size := range [][4]int{{1, 1, 1, 1}, {1, 9, 17, 5}, {3, 7, 10, 33}, {4, 16, 64, 24}, {2, 72, 72, 136}} {
		for _, transposed := range transposes {
			job := kernel.ProductsJob{
				Count: size[0], M: size[1], N: size[2], K: size[3],
				TransA: transposed[0] == 'T', TransB: transposed[1] == 'T',
			}
			s.run(fmt.Sprint("Products", size, transposed), func(tr *trial) { checkProducts(tr, job) })
		}
	}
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
		Rate: 0.25, Beta1: 0.9, Beta2: pick(tr.rng, 0.95, 0.999), Eps: pick(tr.rng, 1e-8, 0.1),
		Decay: pick(tr.rng, 0, 0.3), GradScale: pick(tr.rng, 1, 0.4), Step: pick(tr.rng, 1, 2, 1000),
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
		job.Param = r.inOut("Param", tr.fullType, param)
		job.M, job.V = r.inOut("M", tr.fullType, m), r.inOut("V", tr.fullType, v)
		job.Grad = r.in("Grad", tr.fullType, grad)
		if withOperand {
			job.Operand = r.out("Operand", tr.operandType, n)
		}
		r.must(r.AdamW(job))
		return tensors{
			"Param": r.read(job.Param), "M": r.read(job.M), "V": r.read(job.V), "Operand": r.read(job.Operand),
		}
	})
	for _, name := range []string{"Param", "M", "V"} {
		c.expectType(name, 1, tr.fullType)
	}
	if withOperand {
		tr.expect("Operand", c.got["Operand"], oracle.Values(oracle.Rounded(tr.operandType, c.got["Param"])), 1, 0)
	}
}

func checkCombine(tr *trial, f kernel.Combination, n, width int) {
	x, z := tr.normal(n*width, 1), tr.normal(n*width, 1)
	x[len(x)/2] = 0
	for i := range x {
		switch f {
		case kernel.Root:
			x[i] = math.Abs(x[i])
		case kernel.Over:
			z[i] = math.Abs(z[i])
		}
	}
	if f >= kernel.Root || f == kernel.WeightedSum && tr.rng.IntN(3) == 0 {
		z = nil
	}
	yType, zType := tr.eitherType(), tr.eitherType()
	xType := tr.eitherType()
	place := tr.rng.IntN(3)
	tr.describe("types: %v, %v and %v; place: %d", yType, xType, zType, place)
	tr.both(func(r *rig) tensors {
		job := kernel.CombineJob{Func: f, A: -1.75, B: 0.5}
		switch {
		case place == 0 && z != nil:
			job.Y, job.Z = r.outFrom("Y", "Z", yType, z, n, width, true)
			job.X = r.inMatrix("X", xType, x, width)
		case place == 1:
			job.Y, job.X = r.outFrom("Y", "X", yType, x, n, width, true)
			job.Z = r.inMatrix("Z", zType, z, width)
		default:
			job.Y = r.outMatrix("Y", yType, n, width)
			job.X, job.Z = r.inMatrix("X", xType, x, width), r.inMatrix("Z", zType, z, width)
		}
		r.must(r.Combine(job))
		return tensors{"Y": r.readMatrix(job.Y)}
	}).expectType("Y", width, yType)
}

func checkProducts(tr *trial, job kernel.ProductsJob) {
	a, b := tr.normal(job.Count*job.M*job.K, 1), tr.normal(job.Count*job.K*job.N, 1)
	result := tr.eitherType()
	tr.both(func(r *rig) tensors {
		job.A, job.B = r.in("A", tr.operandType, a), r.in("B", tr.operandType, b)
		job.C = r.out("C", result, job.Count*job.M*job.N)
		r.must(r.Products(job))
		return tensors{"C": r.read(job.C)}
	}).expectType("C", job.N, result)
}
