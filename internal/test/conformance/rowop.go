package conformance

import (
	"fmt"

	"github.com/stretchr/testify/assert"

	"github.com/logitless/logitless/internal/kernel"
)

// mixer is y[i] = a[i]·b[i mod len(b)] + a[len(a)−1−i], where a and b are inputs
// 0 and 1, and a is longer than y. Its backward pass adds, and leaves some of dx alone.
var mixer = &kernel.RowOp{
	Name: "mixer",
	Forward: func(y []float32, x [][]float32) {
		a, b := x[0], x[1]
		for i := range y {
			y[i] = a[i]*b[i%len(b)] + a[len(a)-1-i]
		}
	},
	Backward: func(dx [][]float32, dy []float32, x [][]float32) {
		a, b := x[0], x[1]
		for i, d := range dy {
			dx[0][i] += d * b[i%len(b)]
			dx[0][len(a)-1-i] += d
			dx[1][i%len(b)] += d * a[i]
		}
	},
	CUDA: `
__device__ void forward(Row y, const Row* x) {
	Row a = x[0], b = x[1];
	for (int i = threadIdx.x; i < y.width; i += blockDim.x)
		y[i] = a[i] * b[i % b.width] + a[a.width - 1 - i];
}

__device__ void backward(const Row* dx, Row dy, const Row* x) {
	Row a = x[0], b = x[1], da = dx[0], db = dx[1];
	for (int i = threadIdx.x; i < a.width; i += blockDim.x) {
		if (i < dy.width) da[i] += dy[i] * b[i % b.width];
		if (a.width - 1 - i < dy.width) da[i] += dy[a.width - 1 - i];
	}
	for (int j = threadIdx.x; j < b.width; j += blockDim.x)
		for (int i = j; i < dy.width; i += b.width) db[j] += dy[i] * a[i];
}`,
}

// mixing is the operands of mixer, which ignores all inputs but two.
type mixing struct {
	width  int
	widths []int
	x      [][]float64
}

func (tr *trial) newMixing(n, width int) *mixing {
	m := &mixing{width: width, widths: []int{width + 3, 1 + width/4, 2, 9}[:pick(tr.rng, 2, kernel.MaxRowOpInputs)]}
	for _, w := range m.widths {
		m.x = append(m.x, tr.normal(n*w, 1))
	}
	return m
}

func (m *mixing) inputs(r *rig, rows []int) (x []kernel.Matrix) {
	for i, w := range m.widths {
		x = append(x, r.inMatrix(fmt.Sprint("X", i), r.tr.fullType, rowsOf(m.x[i], w, rows), w))
	}
	return x
}

func (m *mixing) forward(r *rig, rows []int, _ bool) []float64 {
	y := r.outMatrix("Y", r.tr.fullType, len(rows), m.width)
	r.must(r.RowOp(kernel.RowOpJob{Op: mixer, Y: y, X: m.inputs(r, rows)}))
	return r.readMatrix(y)
}

func checkRowOp(tr *trial, n, width int) {
	m := tr.newMixing(n, width)
	dy := tr.normal(n*width, 1)
	rows := counting(0, n)
	c := tr.both(func(r *rig) tensors {
		job := kernel.RowOpGradJob{Op: mixer, DY: r.inMatrix("DY", tr.fullType, dy, width), X: m.inputs(r, rows)}
		for i, w := range m.widths {
			job.DX = append(job.DX, r.outMatrix(fmt.Sprint("DX", i), tr.fullType, n, w))
		}
		r.must(r.RowOpGrad(job))
		results := tensors{"Y": m.forward(r, rows, false)}
		for i, dx := range job.DX {
			results[fmt.Sprint("DX", i)] = r.readMatrix(dx)
		}
		return results
	})
	c.expectType("Y", width, tr.fullType)
	for i, w := range m.widths {
		c.expectType(fmt.Sprint("DX", i), w, tr.fullType)
	}
}

// checkBrokenRowOp has an op that panics in Go, and does not compile as CUDA.
func checkBrokenRowOp(tr *trial) {
	broken := &kernel.RowOp{Name: "broken", Forward: func(y []float32, _ [][]float32) { y[len(y)] = 0 }, CUDA: "not CUDA"}
	m := tr.newMixing(3, 5)
	rows := counting(0, 3)
	tr.results(func(r *rig) []float64 {
		job := kernel.RowOpJob{Op: broken, Y: r.outMatrix("Y", tr.fullType, 3, 5), X: m.inputs(r, rows)}
		assert.ErrorContains(tr.t, r.RowOp(job), "broken")
		return m.forward(r, rows, false)
	})
}

func testRowOp(s suite) {
	s.forEachMatrix(checkRowOp)
	s.run("broken", checkBrokenRowOp)
}

func testRowOpInvariance(s suite) {
	s.eachAlignment("mixer", func(tr *trial) { tr.checkRowInvariance(70, tr.newMixing(70, 45).forward) })
}
