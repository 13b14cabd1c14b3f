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
	cols, headDim, unturned int
	back                    bool
	x, angles               []float64
	positions               []int32
}

func (tr *trial) newRotation(n, heads, headDim, unturned int, back bool) *rotation {
	const context = 50
	m := &rotation{cols: heads * headDim, headDim: headDim, unturned: unturned, back: back}
	m.x = tr.normal(n*heads*headDim, 1)
	m.angles = anglesFor(headDim-unturned, context)
	for range n {
		m.positions = append(m.positions, pick(tr.rng, 0, context-1, tr.rng.Int32N(context), tr.rng.Int32N(context)))
	}
	return m
}

func (m *rotation) run(r *rig, rows []int, inPlace bool) []float64 {
	job := kernel.RotaryJob{
		HeadDim: m.headDim, Unturned: m.unturned, Back: m.back,
		Angles: r.in("Angles", r.tr.fullType, m.angles), Positions: rowsOf(m.positions, 1, rows),
	}
	job.Y, job.X = r.outFrom("Y", "X", r.tr.operandType, rowsOf(m.x, m.cols, rows), len(rows), m.cols, inPlace)
	r.must(r.Rotary(job))
	return r.readMatrix(job.Y)
}

func testRotary(s suite) {
	check := func(n, heads, headDim, unturned int) {
		for _, back := range []bool{false, true} {
			s.run(fmt.Sprintf("N%d_%dx%d_less_%d_back_%t", n, heads, headDim, unturned, back), func(tr *trial) {
				tr.anyLayout()
				m := tr.newRotation(n, heads, headDim, unturned, back)
				inPlace := tr.rng.IntN(2) == 0
				c := tr.both(func(r *rig) tensors { return tensors{"Y": m.run(r, counting(0, n), inPlace)} })
				c.expectType("Y", m.cols, tr.operandType)
			})
		}
	}
	for i, headDim := range append([]int{6, 80, kernel.MaxHeadDim}, headDims...) {
		check(1+i*i, 1+i%4, headDim, 0)
	}
	check(9, 3, 128, 32)
	check(5, 2, 256, 192)
	check(7, 4, 7, 3)
}

func testRotaryInvariance(s suite) {
	for headDim, unturned := range map[int]int{6: 0, 64: 0, 80: 0, 32: 8} {
		s.eachAlignment(fmt.Sprint("D", headDim), func(tr *trial) {
			tr.checkRowInvariance(40, tr.newRotation(40, 3, headDim, unturned, false).run)
		})
	}
}
