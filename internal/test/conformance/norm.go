package conformance

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// norm is the operands of a NormJob.
type norm struct {
	cols            int
	center          bool
	eps             float64
	xType, yType    kernel.DType
	x, weight, bias []float64
}

func (tr *trial) newNorm(n, heads, width int, center bool) *norm {
	// A large eps shows whether it is used. With a tiny one, a run of very few
	// elements would have a gradient that is all rounding error.
	m := &norm{
		cols: heads * width, center: center, eps: pick(tr.rng, 1e-5, 0.5), xType: tr.eitherType(), yType: tr.eitherType(),
		x: tr.normal(n*heads*width, 2), weight: tr.normal(width, 1), bias: pick(tr.rng, nil, tr.normal(width, 1)),
	}
	if width <= 3 {
		m.eps = 0.5
	}
	if n > 2 && m.eps == 0.5 {
		clear(row(m.x, 1, m.cols))
	}
	if center && n > 2 { // a mean at which the variance cannot be taken as mean(x²) − μ²
		for i := range row(m.x, 2, m.cols) {
			m.x[2*m.cols+i] += 100
		}
	}
	tr.describe("eps %g, X is %v, Y is %v, Bias: %t", m.eps, m.xType, m.yType, m.bias != nil)
	return m
}

func (m *norm) forward(r *rig, rows []int, inPlace bool) []float64 {
	job := kernel.NormJob{
		Weight: r.in("Weight", r.tr.fullType, m.weight), Bias: r.in("Bias", r.tr.fullType, m.bias),
		Center: m.center, Eps: m.eps,
	}
	x := rowsOf(m.x, m.cols, rows)
	if m.xType == m.yType {
		job.Y, job.X = r.outFrom("Y", "X", m.xType, x, len(rows), m.cols, inPlace)
	} else {
		job.Y, job.X = r.outMatrix("Y", m.yType, len(rows), m.cols), r.inMatrix("X", m.xType, x, m.cols)
	}
	r.must(r.Norm(job))
	return r.readMatrix(job.Y)
}

func (m *norm) check(tr *trial) {
	n := len(m.x) / m.cols
	dxType := tr.eitherType()
	dyType := tr.eitherType()
	inPlace := tr.rng.IntN(2) == 0
	dy := tr.normal(len(m.x), 1)
	addend := pick(tr.rng, nil, tr.normal(len(m.x), 1))
	dWeight := tr.normal(len(m.weight), 1)
	if tr.rng.IntN(4) == 0 {
		dWeight = nil
	}
	tr.describe("DX is %v, DY is %v; Addend: %t, DWeight: %t, in place: %t",
		dxType, dyType, addend != nil, dWeight != nil, inPlace)
	rounds := tr.operandType == kernel.BFloat16 && dxType != tr.operandType
	c := tr.both(func(r *rig) tensors {
		job := kernel.NormGradJob{
			DWeight: r.inOut("DWeight", tr.fullType, dWeight),
			DY:      r.inMatrix("DY", dyType, dy, m.cols), X: r.inMatrix("X", m.xType, m.x, m.cols),
			Weight: r.in("Weight", tr.fullType, m.weight), Center: m.center, Eps: m.eps,
		}
		job.DX, job.Addend = r.outFrom("DX", "Addend", dxType, addend, n, m.cols, inPlace)
		if rounds {
			job.Rounded = r.outMatrix("Rounded", tr.operandType, n, m.cols)
		}
		r.must(r.NormGrad(job))
		return tensors{
			"Y": m.forward(r, counting(0, n), inPlace), "DX": r.readMatrix(job.DX),
			"Rounded": r.readMatrix(job.Rounded), "DWeight": r.read(job.DWeight),
		}
	})
	c.expectType("Rounded", m.cols, tr.operandType)
	c.expectType("Y", m.cols, m.yType)
	c.expectType("DX", m.cols, dxType)
	c.expectType("DWeight", 1, tr.fullType)
}

var normKinds = map[bool]string{false: "RMS", true: "Layer"}

func testNorm(s suite) {
	for _, center := range []bool{false, true} {
		s.group(normKinds[center], func(s suite) {
			s.forEachMatrix(func(tr *trial, n, width int) { tr.newNorm(n, 1, width, center).check(tr) })
			for i, width := range headDims {
				n := 3 + 20*(i%3)
				heads := 2 + i
				s.run(fmt.Sprintf("N%d_%dx%d", n, heads, width), func(tr *trial) {
					tr.anyLayout()
					tr.newNorm(n, heads, width, center).check(tr)
				})
			}
		})
	}
}

func testNormInvariance(s suite) {
	for _, center := range []bool{false, true} {
		for _, size := range [][3]int{{300, 1, 40}, {20, 1, 1100}, {70, 1, 37}, {40, 3, 64}} {
			s.eachAlignment(fmt.Sprintf("%s_N%d_%dx%d", normKinds[center], size[0], size[1], size[2]), func(tr *trial) {
				tr.checkRowInvariance(size[0], tr.newNorm(size[0], size[1], size[2], center).forward)
			})
		}
	}
}
