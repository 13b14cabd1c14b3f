//go:build mpi

package mpi_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/dist/mpi"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/testenv"
)

// Each test starts mpirun on itself, and is then one of the ranks.

func join(t *testing.T) *mpi.Group {
	g, err := mpi.Open()
	require.NoError(t, err)
	return g
}

func TestRanks(t *testing.T) {
	if mpi.Launched() {
		g := join(t)
		if testing.Short() {
			disttest.Run(t, g, testenv.Pretend())
		} else {
			testenv.Each(t, func(t *testing.T, env testenv.Env) { disttest.Run(t, g, env) })
		}
		require.NoError(t, g.Close())
		fmt.Printf("rank %d of %d passed: %t\n", g.Rank(), g.Size(), !t.Failed())
		return
	}
	for _, ranks := range []int{2, 3} {
		output, err := disttest.MPIRun(t, ranks, t.Name())
		require.NoError(t, err, output)
		for rank := range ranks {
			require.Contains(t, output, fmt.Sprintf("rank %d of %d passed: true", rank, ranks))
		}
	}
}

func TestRanksSumALongTensorOutsideTheHeap(t *testing.T) {
	if !mpi.Launched() {
		output, err := disttest.MPIRun(t, 2, t.Name())
		require.NoError(t, err, output)
		return
	}
	g := join(t)
	own, want := make([]float32, 5<<20), make([]float32, 5<<20)
	for i := range own {
		own[i] = float32(i + g.Rank())
		want[i] = float32(2*i + 1)
	}
	require.NoError(t, g.Sum(tensor.New(tensor.WithBacking(own))))
	require.True(t, slices.Equal(want, own))
	require.True(t, bytes.HasPrefix(g.Buffer(), kernel.Host(want[4<<20:]).Bytes()),
		"MPI has written the last part there")
	require.NoError(t, g.Close())
}

func TestRanksDivideTheCores(t *testing.T) {
	if !mpi.Launched() {
		output, err := disttest.MPIRun(t, 2, t.Name())
		require.NoError(t, err, output)
		return
	}
	want := max(runtime.NumCPU()/2, 1)
	runtime.GOMAXPROCS(runtime.NumCPU())
	t.Setenv("GOMAXPROCS", "")
	if os.Getenv("OMPI_COMM_WORLD_RANK") == "1" {
		want = runtime.NumCPU()
		t.Setenv("GOMAXPROCS", fmt.Sprint(want))
	}
	g := join(t)
	require.Equal(t, want, runtime.GOMAXPROCS(0))
	require.NoError(t, g.Close())
}

func TestARankLeavesEarly(t *testing.T) {
	if !mpi.Launched() {
		output, err := disttest.MPIRun(t, 3, t.Name())
		require.NoError(t, err, output)
		return
	}
	g := join(t)
	_, err := mpi.Open()
	require.ErrorContains(t, err, "only once")
	own := tensor.New(tensor.WithBacking([]float32{1, 2}))
	if g.Rank() == 1 {
		require.ErrorContains(t, g.Sum(tensor.New(tensor.WithBacking([]int{1, 2}))), "float32 or float64")
		require.ErrorContains(t, g.Close(), "called Close")
	} else {
		require.ErrorContains(t, g.Sum(own), "rank 1 called a collective with bad arguments")
		require.ErrorContains(t, g.Sum(own), "rank 1 has left the job")
		require.NoError(t, g.Close())
	}
	require.ErrorContains(t, g.Sum(own), "closed")
}

func TestARankDies(t *testing.T) {
	if !mpi.Launched() {
		output, err := disttest.MPIRun(t, 2, t.Name())
		require.Error(t, err)
		require.Contains(t, output, "signal 9")
		return
	}
	g := join(t)
	if g.Rank() == 1 {
		self, err := os.FindProcess(os.Getpid())
		require.NoError(t, err)
		require.NoError(t, self.Kill())
	}
	_, err := dist.Sum(g, 1)
	require.Error(t, err)
}

func TestAFailureInsideMPIOnOneRankEndsTheJob(t *testing.T) {
	if !mpi.Launched() {
		output, err := disttest.MPIRun(t, 3, t.Name())
		require.Error(t, err)
		require.Contains(t, output, "rank 1 is ending the job: mpi: Sum of float32: the link is down")
		require.NotContains(t, output, "FAIL")
		return
	}
	g, cause := join(t), errors.New("the link is down")
	if g.Rank() == 1 {
		g.FailSums(cause)
	}
	require.ErrorIs(t, g.Sum(tensor.New(tensor.WithBacking([]float32{1, 2}))), cause)
	require.ErrorIs(t, dist.Agree(g, nil), cause, "no further call reaches MPI")
	t.Fatal("Close returned:", g.Close())
}

// This is the way to stop a job that docs/distributed.md gives.
func TestARankCatchesSIGUSR1(t *testing.T) {
	if !mpi.Launched() {
		output, err := disttest.MPIRun(t, 2, t.Name())
		require.NoError(t, err, output)
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	g := join(t)
	require.NoError(t, dist.Agree(g, nil))
	if g.Rank() == 1 {
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
		<-signals
	}
	require.NoError(t, dist.Agree(g, nil), "the job goes on")
	require.NoError(t, g.Close())
}
