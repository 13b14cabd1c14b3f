//go:build mpi

package main

import (
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/dist/mpi"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/nn"
)

// Each test starts mpirun on itself, in the folder that it has prepared.

func rank() string { return os.Getenv("OMPI_COMM_WORLD_RANK") }

func TestRanksComputeWhatOneProcessDoes(t *testing.T) {
	const line = "rl -model sft -steps 3 -prompts 7 -beta 0.1 -eval sums.jsonl sums.jsonl -out "
	if mpi.Launched() {
		write(t, "stdout"+rank(), toygpt(t, line+"rank"+rank()))
		return
	}
	taught(t)
	want := toygpt(t, line+"alone")
	output, err := disttest.MPIRun(t, 2, t.Name())
	require.NoError(t, err, output)
	requireSameSteps(t, "alone", "rank0")
	require.Equal(t, want, read(t, "stdout0"))
	require.Empty(t, read(t, "stdout1"))
	require.NoDirExists(t, "rank1")
}

func TestRanksSaveWhenOneIsSignalled(t *testing.T) {
	if mpi.Launched() {
		var once sync.Once
		signalSelf := func() { once.Do(func() { require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1)) }) }
		err := run(t.Context(), strings.Fields("rl -model sft -steps 1000000 -save-every 1000000 -out out sums.jsonl"),
			io.Discard, tripwire{"rl 1/", signalSelf})
		require.ErrorIs(t, err, errInterrupted)
		return
	}
	taught(t)
	output, err := disttest.MPIRun(t, 2, t.Name())
	require.NoError(t, err, output)
	metadata, err := nn.ReadMetadata("out")
	require.NoError(t, err)
	require.Equal(t, strconv.Itoa(len(metricsOf(t, "out"))), metadata["step"])
}

func TestOneRankWithABadFileEndsTheJob(t *testing.T) {
	if mpi.Launched() {
		_, _, err := try(t, "rl -model sft -steps 3 -out out sums"+strings.Trim(rank(), "0")+".jsonl")
		require.ErrorContains(t, err, map[string]string{"0": "rank 1 has left the job", "1": "sums1.jsonl"}[rank()])
		return
	}
	taught(t)
	output, err := disttest.MPIRun(t, 2, t.Name())
	require.NoError(t, err, output)
	require.NoFileExists(t, "out/model.safetensors")
}
