package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// Memory tests the methods of kernel.Memory, except for Close.
func Memory(t *testing.T, b kernel.Backend) {
	forEachPrecision(t, b, func(s suite) {
		s.run("Alloc", checkAlloc)
		s.group("Copy", func(s suite) { s.forEachLength(checkCopy) })
		s.group("Zero", func(s suite) { s.forEachLength(checkZero) })
		s.group("Scale", func(s suite) { s.forEachLength(checkScale) })
		s.group("Add", func(s suite) { s.forEachLength(checkAdd) })
		if s.fullType == kernel.Float32 {
			s.group("Convert", func(s suite) { s.forEachLength(checkConvert) })
		}
	})
}

// forEachLength runs a test of an operation on vectors.
func (s suite) forEachLength(test func(tr *trial, n int)) {
	lengths := []int{1, 7, 33, 1025}
	if !testing.Short() {
		lengths = append(lengths, 2, 3, 4, 8, 15, 16, 17, 255, 256, 257, 4096, 70001)
	}
	for _, n := range lengths {
		s.run(fmt.Sprint("N", n), func(tr *trial) { test(tr, n) })
	}
	s.run("unaligned", func(tr *trial) {
		tr.unaligned = true
		test(tr, 1032)
	})
}

func checkAlloc(tr *trial) {
	b := tr.backend
	assert.NotEmpty(tr.t, b.String())
	for _, t := range []kernel.DType{tr.fullType, tr.operandType} {
		buffer, err := b.Alloc(t, 37)
		require.NoError(tr.t, err)
		assert.Equal(tr.t, t, buffer.Type)
		assert.Equal(tr.t, 37, buffer.Len)
		assert.Equal(tr.t, b.Remote(), buffer.Device != nil, "Remote, against whether a buffer is on a device")
		if b.Remote() {
			assert.GreaterOrEqual(tr.t, b.Stats().InUse, buffer.Size())
		}
		b.Free(buffer)
	}
	assert.NoError(tr.t, b.Sync())
}

// awkward returns n values that start with the hard cases of rounding.
func (tr *trial) awkward(n int) []float64 {
	x := tr.normal(n, 100)
	copy(x, []float64{
		1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-23, // a tie down to even, one up to even, and just past a tie
		nan, math.Inf(1), negInf, math.MaxFloat32, 0x1p-126, 0,
	})
	return x
}

// copyEachWay copies between every pair of places, and compares with rounding.
func (tr *trial) copyEachWay(to, from kernel.DType, n int) {
	values := tr.awkward(n)
	want := oracle.Values(oracle.Rounded(to, oracle.Values(oracle.Rounded(from, values))))
	for _, way := range []struct{ fromHost, toHost bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		got := tr.onBackend(func(r *rig) tensors {
			src, dst := r.in("src", from, values), r.out("dst", to, n)
			if way.fromHost {
				src = oracle.Rounded(from, values)
			}
			if way.toHost {
				dst = kernel.NewHost(to, n)
			}
			r.must(r.Copy(dst, src))
			if way.fromHost {
				clear(src.Bytes()) // Copy must be finished with it
			}
			if way.toHost {
				return tensors{"dst": oracle.Values(dst)}
			}
			return tensors{"dst": r.read(dst)}
		})
		tr.expect(fmt.Sprintf("%v to %v %+v", from, to, way), got["dst"], want, 1, 0)
	}
}

func checkCopy(tr *trial, n int) {
	for _, t := range slices.Compact([]kernel.DType{tr.fullType, tr.operandType}) {
		tr.copyEachWay(t, t, n)
	}
}

func checkConvert(tr *trial, n int) {
	tr.copyEachWay(kernel.BFloat16, kernel.Float32, n)
	tr.copyEachWay(kernel.Float32, kernel.BFloat16, n)
}

func checkZero(tr *trial, n int) {
	c := tr.both(func(r *rig) tensors {
		full := r.out("full", tr.fullType, n)
		operand := r.out("operand", tr.operandType, n)
		r.must(r.Zero(full))
		r.must(r.Zero(operand))
		return tensors{"full": r.read(full), "operand": r.read(operand)}
	})
	c.absolute("full", 1, 0)
	c.absolute("operand", 1, 0)
}

// fewRoundings is the relative error of a handful of operations in a full-precision type.
func fewRoundings(fullType kernel.DType) float64 {
	if fullType == kernel.Float64 {
		return 0x1p-49
	}
	return 0x1p-20
}

func checkScale(tr *trial, n int) {
	x := tr.normal(n, 1)
	tr.both(func(r *rig) tensors {
		b := r.inOut("x", tr.fullType, x)
		r.must(r.Scale(b, -0.3))
		return tensors{"x": r.read(b)}
	}).relative("x", 1, fewRoundings(tr.fullType))
}

func checkAdd(tr *trial, n int) {
	x, y := tr.normal(n, 1), tr.normal(n, 1)
	c := tr.both(func(r *rig) tensors {
		a, b := r.in("a", tr.fullType, x), r.in("b", tr.fullType, y)
		apart := r.out("dst", tr.fullType, n)
		overA := r.inOut("dst = a", tr.fullType, x)
		overB := r.inOut("dst = b", tr.fullType, y)
		r.must(r.Add(apart, a, b))
		r.must(r.Add(overA, overA, b))
		r.must(r.Add(overB, a, overB))
		return tensors{"dst": r.read(apart), "dst = a": r.read(overA), "dst = b": r.read(overB)}
	})
	for name := range c.want {
		c.relative(name, 1, fewRoundings(tr.fullType))
	}
}
