package conformance

import (
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// anglesFor returns a table of kernel.Angles with frequencies that fall as in Llama.
func anglesFor(headDim, positions int) []float64 {
	frequencies := make([]float64, headDim/2)
	for i := range frequencies {
		frequencies[i] = math.Pow(10000, -float64(2*i)/float64(headDim))
	}
	return oracle.Values(kernel.Host(kernel.Angles(frequencies, positions)))
}

// rotation is the operands of a RotaryJob.
type rotation struct {
	cols, headDim int
	back          bool
	x, angles     []float64
	positions     []int32
}

func (tr *trial) newRotation(n, heads, headDim int, back bool) *rotation {
	const context = 50
	m := &rotation{cols: heads * headDim, headDim: headDim, back: back, x: tr.normal(n*heads*headDim, 1), angles: anglesFor(headDim, context)}
	for range n {
		m.positions = append(m.positions, pick(tr.rng, 0, context-1, tr.rng.Int32N(context), tr.rng.Int32N(context)))
	}
	return m
}

func (m *rotation) run(r *rig, rows []int, inPlace bool) []float64 {
	job := kernel.RotaryJob{HeadDim: m.headDim, Angles: r.in("Angles", r.tr.fullType, m.angles), Positions: rowsOf(m.positions, 1, rows), Back: m.back}
	job.Y, job.X = r.outFrom("Y", "X", r.tr.operandType, rowsOf(m.x, m.cols, rows), len(rows), m.cols, inPlace)
	r.must(r.Rotary(job))
	return r.readMatrix(job.Y)
}

func testRotary(s suite) {
	for i, headDim := range append([]int{6, 80, kernel.MaxHeadDim}, headDims...) {
		for _, back := range []bool{false, true} {
			n, heads := 1+i*i, 1+i%4
			s.run(fmt.Sprintf("N%d_%dx%d_back_%t", n, heads, headDim, back), func(tr *trial) {
				tr.anyLayout()
				m, inPlace := tr.newRotation(n, heads, headDim, back), tr.rng.IntN(2) == 0
				tr.both(func(r *rig) tensors { return tensors{"Y": m.run(r, counting(0, n), inPlace)} }).expectType("Y", m.cols, tr.operandType)
			})
		}
	}
}

func testRotaryInvariance(s suite) {
	for _, headDim := range []int{6, 64, 80} {
		s.eachAlignment(fmt.Sprint("D", headDim), func(tr *trial) { tr.checkRowInvariance(40, tr.newRotation(40, 3, headDim, false).run) })
	}
}
