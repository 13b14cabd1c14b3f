package cpu_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// The conformance suite's tolerance would let a wrong coefficient of an approximation pass.
func TestActivationsAreCloseToFloat32Rounding(t *testing.T) {
	const n = 1 << 13
	x, ones := make([]float32, n), make([]float32, n)
	for i := range x {
		x[i], ones[i] = float32(i-n/2)/256, 1
	}
	run := func(t *testing.T, b kernel.Backend, f kernel.Func) []float64 {
		in, both := kernel.Dense(kernel.Host(x), n), kernel.Dense(kernel.NewHost(kernel.Float32, 2*n), 2*n)
		require.NoError(t, errors.Join(
			b.Map(kernel.MapJob{Func: f, Y: both.Columns(0, n), X: in}),
			b.MapGrad(kernel.MapGradJob{Func: f, DX: both.Columns(n, 2*n), DY: kernel.Dense(kernel.Host(ones), n), X: in}),
		))
		return oracle.Elements(both)
	}
	forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
		for f := kernel.GELU; f <= kernel.ReLU; f++ {
			want := run(t, oracle.New(), f)
			for i, got := range run(t, b, f) {
				tolerance := 5e-7 * max(1, math.Abs(want[i]))
				if i >= n {
					tolerance = 4e-6 // 1 − sigmoid has an absolute error, which the slope multiplies
				}
				if !(math.Abs(got-want[i]) <= tolerance) {
					t.Fatalf("function %d at %v (derivative: %t) is %v, want %v", f, x[i%n], i >= n, got, want[i])
				}
			}
		}
	})
}
