//go:build gpu && nccl && mpi

package nccl_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist/mpi"
	"github.com/logitless/logitless/dist/nccl"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

// TestEveryGPU starts mpirun on itself, with a rank for each GPU of the machine.
func TestEveryGPU(t *testing.T) {
	if !mpi.Launched() {
		gpus, err := cu.NumDevices()
		require.NoError(t, err)
		output, err := disttest.MPIRun(t, gpus, t.Name())
		require.NoError(t, err, output)
		require.Contains(t, output, fmt.Sprintf("rank 0 of %d passed: true", gpus))
		t.Logf("ran on %d GPUs", gpus)
		return
	}
	world, err := mpi.Open()
	require.NoError(t, err)
	_, err = nccl.Open(world, ops.Device{})
	require.ErrorContains(t, err, "cpu is not a GPU")
	d, err := cuda.Open(cuda.Config{Ordinal: world.Rank()})
	require.NoError(t, err)
	g, err := nccl.Open(world, d)
	require.NoError(t, err)

	disttest.Run(t, g, testenv.Env{Device: d, Dtype: gorgonia.Float32})

	require.NoError(t, g.Close())
	require.ErrorContains(t, g.Sum(tensor.New(tensor.WithBacking([]float32{1, 2}))), "closed")
	require.NoError(t, d.Close())
	require.NoError(t, world.Close())
	fmt.Printf("rank %d of %d passed: %t\n", g.Rank(), g.Size(), !t.Failed())
}
