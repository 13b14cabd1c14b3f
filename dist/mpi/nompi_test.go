//go:build !mpi

package mpi_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/dist/mpi"
)

func TestOpenSaysHowToBuild(t *testing.T) {
	_, err := mpi.Open()
	require.ErrorContains(t, err, "-tags mpi")
}
