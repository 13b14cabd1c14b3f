// Package conformance tests a kernel.Backend against the oracle.
//
// Each suite runs once for each full-precision type that the back end accepts, in subtests
// named operands/method/case, such as bfloat16/Train/softcap. A case depends on
// its name alone, so -run repeats it exactly. A failure ends no other case.
// With -short, only a sample of the small cases runs.
package conformance

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

var (
	nan    = math.NaN()
	negInf = math.Inf(-1)
)

// edges are sizes on both sides of every likely tile, vector and warp width.
var edges = []int{
	1, 2, 3, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65,
	127, 128, 129, 255, 256, 257, 511, 512, 513,
}

// edgesTo returns the edges up to most, thinned under -short.
func edgesTo(most int) []int {
	sizes := edges
	if testing.Short() {
		sizes = []int{1, 7, 17, 64, 129}
	}
	return slices.DeleteFunc(slices.Clone(sizes), func(n int) bool { return n > most })
}

// accuracy is the error allowed in a logit or log-probability, and that allowed
// in any other result as a share of its tensor's largest element.
type accuracy struct{ absolute, relative float64 }

func accuracyOf(operands kernel.DType) accuracy {
	return [...]accuracy{
		kernel.Float64:  {1e-10, 1e-10},
		kernel.Float32:  {2e-5, 1e-4},
		kernel.BFloat16: {1e-4, 1e-2},
	}[operands]
}

// suite is a back end at one precision, under one test.
type suite struct {
	t                     *testing.T
	backend               kernel.Backend
	fullType, operandType kernel.DType
}

// Sampled is a back end on which a suite runs only a quarter of its cases. The names
// of the enclosing tests decide which, so each variant of a back end gets another quarter.
type Sampled struct{ kernel.Backend }

func (s suite) leavesOut(name string) bool {
	_, sampled := s.backend.(Sampled)
	return sampled && seeded(s.t.Name()+"/"+name).IntN(4) > 0
}

func forEachPrecision(t *testing.T, b kernel.Backend, test func(suite)) {
	// Cases make much garbage and keep none, so on a small heap the collector
	// would take half of the time.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	for _, fullType := range []kernel.DType{kernel.Float32, kernel.Float64} {
		operandType, err := b.OperandType(fullType)
		if err != nil {
			require.NotEqual(t, kernel.Float32, fullType, "every back end computes in float32: %v", err)
			continue
		}
		suite{t, b, fullType, operandType}.group(operandType.String(), test)
	}
}

func (s suite) group(name string, test func(suite)) {
	s.t.Run(name, func(t *testing.T) {
		inner := s
		inner.t = t
		test(inner)
	})
}

// trial is one case.
type trial struct {
	suite
	rng       *rand.Rand
	unaligned bool // operands have the alignment of an element, not of 256 bytes
	layout    layout
}

func (s suite) run(name string, test func(*trial)) {
	if s.leavesOut(name) {
		return
	}
	s.group(name, func(s suite) {
		defer func() {
			if p := recover(); p != nil {
				s.t.Errorf("panic: %v\n%s", p, debug.Stack())
			}
		}()
		test(&trial{suite: s, rng: seeded(name)})
	})
}

// describe adds a line to the output of a trial that fails.
func (tr *trial) describe(format string, args ...any) {
	tr.t.Cleanup(func() {
		if tr.t.Failed() {
			tr.t.Logf(format, args...)
		}
	})
}

func seeded(name string) *rand.Rand {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // a hash never fails
	return rand.New(rand.NewPCG(hash.Sum64(), 0))
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (tr *trial) uniform(lo, hi float64) float64 { return lo + (hi-lo)*tr.rng.Float64() }

func (tr *trial) normal(n int, deviation float64) []float64 {
	x := make([]float64, n)
	for i := range x {
		x[i] = deviation * tr.rng.NormFloat64()
	}
	return x
}

func filled(n int, x float64) []float64 { return slices.Repeat([]float64{x}, n) }

func row[T any](matrix []T, i, width int) []T { return matrix[i*width : (i+1)*width] }
