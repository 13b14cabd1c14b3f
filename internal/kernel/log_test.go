package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLog(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		want := r.NormFloat64() * math.Pow(10, float64(r.IntN(8)-5))
		x := math.Exp(want)
		require.InDelta(t, math.Log(x), Log(x), 1e-15*max(1, math.Abs(want)), "x = %v", x)
	}
	for _, x := range []float64{0, 1, math.SmallestNonzeroFloat64, math.Inf(1)} {
		require.Equal(t, math.Log(x), Log(x))
	}
	require.True(t, math.IsNaN(Log(math.NaN())) && math.IsNaN(Log(-1)))
}
