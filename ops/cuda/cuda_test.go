//go:build !gpu

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/ops/cuda"
)

func TestOpenSaysHowToBuild(t *testing.T) {
	_, err := cuda.Open(cuda.Config{})
	require.ErrorContains(t, err, "-tags gpu")
	_, err = cuda.Open(cuda.Config{Precision: 7})
	require.ErrorContains(t, err, "precision is 7")
}
