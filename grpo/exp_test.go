package grpo

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestExp(t *testing.T) {
	for x := -0.3; x < 0.3; x += 1e-4 {
		require.InEpsilon(t, math.Exp(x), exp(x), 5e-16, "x = %v", x)
	}
	require.Equal(t, 1.0, exp(0))
}
