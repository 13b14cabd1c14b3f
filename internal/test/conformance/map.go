package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

var funcNames = [...]string{
	kernel.Scale: "Scale", kernel.Add: "Add", kernel.Multiply: "Multiply",
	kernel.GELU: "GELU", kernel.GELUTanh: "GELUTanh",
	kernel.SiLU: "SiLU", kernel.ReLU: "ReLU", kernel.SwiGLU: "SwiGLU",
	kernel.SquaredReLU: "SquaredReLU", kernel.Sigmoid: "Sigmoid",
}

// mapping is the operands of a MapJob and of its backward pass.
type mapping struct {
	f        kernel.Func
	width    int
	x, z, dy []float64
	types    struct{ y, x, z, dy, dx, dz kernel.DType }
}

// newMapping reads the types of Y, X and Z from the low bits of mix, and draws the others.
func (tr *trial) newMapping(f kernel.Func, n, width, mix int) *mapping {
	m := &mapping{f: f, width: width, x: tr.normal(n*width, 2), dy: tr.normal(n*width, 1)}
	if f == kernel.Add || f == kernel.Multiply || f == kernel.SwiGLU {
		m.z = tr.normal(n*width, 1)
	}
	either := [2]kernel.DType{tr.fullType, tr.operandType}
	m.types.y, m.types.x, m.types.z = either[mix&1], either[mix>>1&1], either[mix>>2&1]
	m.types.dy, m.types.dx, m.types.dz = tr.eitherType(), tr.eitherType(), tr.eitherType()
	tr.describe("types: %v", m.types)
	return m
}

// forward works in place, if asked to, on an input that has Y's type.
func (m *mapping) forward(r *rig, rows []int, inPlace bool) []float64 {
	x, z := rowsOf(m.x, m.width, rows), rowsOf(m.z, m.width, rows)
	job := kernel.MapJob{Func: m.f, Factor: -1.75}
	switch {
	case inPlace && z != nil && m.types.z == m.types.y:
		job.X, job.Z = r.inMatrix("X", m.types.x, x, m.width), r.inOutMatrix("Z", m.types.z, z, m.width)
		job.Y = job.Z
	case inPlace && m.types.x == m.types.y:
		job.X, job.Z = r.inOutMatrix("X", m.types.x, x, m.width), r.inMatrix("Z", m.types.z, z, m.width)
		job.Y = job.X
	default:
		job.X, job.Z = r.inMatrix("X", m.types.x, x, m.width), r.inMatrix("Z", m.types.z, z, m.width)
		job.Y = r.outMatrix("Y", m.types.y, len(rows), m.width)
	}
	r.must(r.Map(job))
	return r.readMatrix(job.Y)
}

func (m *mapping) backward(r *rig) (dx, dz []float64) {
	n := len(m.x) / m.width
	job := kernel.MapGradJob{
		Func: m.f,
		DX:   r.outMatrix("DX", m.types.dx, n, m.width),
		DZ:   r.outMatrix("DZ", m.types.dz, len(m.z)/m.width, m.width),
		DY:   r.inMatrix("DY", m.types.dy, m.dy, m.width),
		X:    r.inMatrix("X", m.types.x, m.x, m.width),
		Z:    r.inMatrix("Z", m.types.z, m.z, m.width),
	}
	r.must(r.MapGrad(job))
	return r.readMatrix(job.DX), r.readMatrix(job.DZ)
}

func (m *mapping) check(tr *trial) {
	inPlace := tr.rng.IntN(2) == 0
	c := tr.both(func(r *rig) tensors {
		results := tensors{"Y": m.forward(r, counting(0, len(m.x)/m.width), inPlace)}
		if m.f >= kernel.GELU {
			results["DX"], results["DZ"] = m.backward(r)
		}
		return results
	})
	c.expectType("Y", m.width, m.types.y)
	c.expectType("DX", m.width, m.types.dx)
	c.expectType("DZ", m.width, m.types.dz)
}

func testMap(s suite) {
	sizes := [][2]int{{3, 5}, {9, 64}, {5, 129}, {2, 31}, {33, 8}, {1, 40}, {4, 17}, {7, 24}}
	if !testing.Short() {
		sizes = append(sizes, [][2]int{{300, 72}, {3, 4104}, {2100, 3}, {6, 255}, {5, 256}, {11, 1}, {2, 513}, {65, 48}}...)
	}
	for f, name := range funcNames {
		s.group(name, func(s suite) {
			for mix, size := range sizes {
				s.run(fmt.Sprintf("N%d_H%d", size[0], size[1]), func(tr *trial) {
					tr.anyLayout()
					tr.newMapping(kernel.Func(f), size[0], size[1], mix).check(tr)
				})
			}
			// Each stands alone, since the largest result sets the tolerance.
			for _, x := range []float64{0, 20, -200, 200, 1e10, -1e10, nan} {
				s.run(fmt.Sprint("at_", x), func(tr *trial) {
					m := tr.newMapping(kernel.Func(f), 2, 35, 0)
					m.x[3], m.x[69] = x, x
					isReLU := m.f == kernel.ReLU || m.f == kernel.SquaredReLU
					if !isReLU || !math.IsNaN(x) { // the contract leaves ReLU of NaN open
						m.check(tr)
					}
				})
			}
		})
	}
	s.group("Repeat", func(s suite) { s.forEachMatrix(checkRepeat) })
}

func checkRepeat(tr *trial, n, width int) {
	x, from, to := tr.normal(width, 1), tr.eitherType(), tr.eitherType()
	tr.both(func(r *rig) tensors {
		y := r.outMatrix("Y", to, n, width)
		r.must(r.Map(kernel.MapJob{
			Func: kernel.Scale, Factor: 1, Y: y, X: kernel.Matrix{Buffer: r.in("X", from, x), Rows: n, Cols: width},
		}))
		return tensors{"Y": r.readMatrix(y)}
	}).expectType("Y", width, to)
}

func testMapInvariance(s suite) {
	for f, name := range funcNames {
		for _, width := range []int{19, 72} {
			s.eachAlignment(fmt.Sprint(name, "_H", width), func(tr *trial) {
				tr.checkRowInvariance(40, tr.newMapping(kernel.Func(f), 40, width, tr.rng.IntN(8)).forward)
			})
		}
	}
}
