package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// transposes name how A and B are stored, as BLAS does.
var transposes = []string{"NN", "NT", "TN", "TT"}

// product is the operands of a MatMulJob.
type product struct {
	n, k               int
	transA, transB     bool
	gated              bool
	result             kernel.DType
	a, b, addend, bias []float64
	down, up           []float64 // of a low-rank term
}

func (tr *trial) newProduct(m, n, k int, transposed string) *product {
	p := &product{
		n: n, k: k, transA: transposed[0] == 'T', transB: transposed[1] == 'T', result: tr.eitherType(),
		a: tr.normal(m*k, 1), b: tr.normal(k*n, 1/math.Sqrt(float64(k))),
		addend: pick(tr.rng, nil, tr.normal(m*n, 1), tr.normal(m*n, 1)), bias: pick(tr.rng, nil, tr.normal(n, 1)),
	}
	p.gated = n%2 == 0 && tr.rng.IntN(3) > 0
	if rank := pick(tr.rng, 0, 0, 0, 0, 3, 16, 48, 136); rank > 0 && !p.transA {
		p.down = tr.normal(rank*k, 1/math.Sqrt(float64(k)))
		p.up = tr.normal(n*rank, 0.5/math.Sqrt(float64(rank)))
	}
	tr.describe("C is %v; Addend: %t, Bias: %t, Gated: %t, rank: %d",
		p.result, p.addend != nil, p.bias != nil, p.gated, len(p.down)/k)
	return p
}

// run returns C for the given rows of A and of the addend.
func (p *product) run(r *rig, a, addend []float64, inPlace bool) []float64 {
	m := len(a) / p.k
	aCols := p.k
	bCols := p.n
	if p.transA {
		aCols = m
	}
	if p.transB {
		bCols = p.k
	}
	job := kernel.MatMulJob{
		A: r.inMatrix("A", r.tr.operandType, a, aCols), B: r.inMatrix("B", r.tr.operandType, p.b, bCols),
		TransA: p.transA, TransB: p.transB,
		Bias: r.in("Bias", r.tr.fullType, p.bias),
	}
	job.C, job.Addend = r.outFrom("C", "Addend", p.result, addend, m, p.n, inPlace)
	if rank := len(p.down) / p.k; rank > 0 {
		t := r.tr.operandType
		job.LowRank = kernel.LowRank{
			Down: r.inMatrix("Down", t, p.down, p.k), Up: r.inMatrix("Up", t, p.up, rank), Low: r.outMatrix("Low", t, m, rank),
		}
	}
	if p.gated {
		job.Gated = r.outMatrix("Gated", r.tr.operandType, m, p.n/2)
	}
	r.must(r.MatMul(job))
	if p.gated {
		gating := job.Gating()
		gating.Y = r.outMatrix("Y", r.tr.operandType, m, p.n/2)
		r.must(r.Map(gating))
		r.tr.expect("Gated", r.readMatrix(job.Gated), r.readMatrix(gating.Y), p.n/2, 0)
	}
	return r.readMatrix(job.C)
}

// limit returns the type that limits the accuracy of C. A low-rank term is rounded halfway.
func (p *product) limit(tr *trial) kernel.DType {
	if p.down != nil {
		return tr.operandType
	}
	return p.result
}

func testMatMul(s suite) {
	rng := seeded("MatMul")
	small := func() int { return pick(rng, 8, 16, 24, 64, 1+rng.IntN(40)) }
	sizes := [][3]int{{1, 1, 1}}
	for _, n := range edgesTo(513) {
		sizes = append(sizes, [3]int{n, small(), small()}, [3]int{small(), n, small()}, [3]int{small(), small(), n})
	}
	if !testing.Short() {
		sizes = append(sizes, [][3]int{
			{128, 128, 128}, {129, 257, 65}, {260, 72, 300}, {1, 520, 264}, {13, 33, 1100}, {5, 5000, 16},
			{3, 100, 1030}, {40, 200, 600}, {9, 400, 200}, {150, 272, 72}, {70, 2064, 40},
		}...)
	}
	for i, size := range sizes {
		// Neighbouring sizes go through the transposes in turn; the largest take all four.
		for t := range 4 {
			if t != i%4 && size[0]*size[1]*size[2] < 1<<17 {
				continue
			}
			s.run(fmt.Sprintf("M%d_N%d_K%d_%s", size[0], size[1], size[2], transposes[t]), func(tr *trial) {
				tr.anyLayout()
				p := tr.newProduct(size[0], size[1], size[2], transposes[t])
				inPlace := tr.rng.IntN(2) == 0
				c := tr.both(func(r *rig) tensors { return tensors{"C": p.run(r, p.a, p.addend, inPlace)} })
				c.expectType("C", p.n, p.limit(tr))
			})
		}
	}
}

// testMatMulInvariance has depths at which a back end is tempted to split the sum.
func testMatMulInvariance(s suite) {
	sizes := [][3]int{{70, 24, 40}, {20, 37, 1101}}
	if !testing.Short() {
		sizes = append(sizes, [][3]int{
			{300, 136, 64}, {140, 72, 1536}, {35, 128, 4864}, {18, 1000, 576}, {1100, 16, 24}, {70, 5, 3},
		}...)
	}
	for _, size := range sizes {
		for _, transposed := range transposes[:2] {
			s.eachAlignment(fmt.Sprintf("M%d_N%d_K%d_%s", size[0], size[1], size[2], transposed), func(tr *trial) {
				p := tr.newProduct(size[0], size[1], size[2], transposed)
				tr.checkRowInvariance(size[0], func(r *rig, rows []int, inPlace bool) []float64 {
					return p.run(r, rowsOf(p.a, p.k, rows), rowsOf(p.addend, p.n, rows), inPlace)
				})
			})
		}
	}
}
