package main

import (
	"fmt"
	"io"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/dist/mpi"
)

// team is the processes that run rl together. All draw the same prompts and seeds
// for a step and each takes its share, so the team computes what one process would.
// Rank 0 alone writes files.
type team struct {
	rank, size   int
	sum          func([]float64) error     // over all ranks, in place
	sumGradients func(tensor.Tensor) error // likewise; see nn.AdamWConfig.Reduce
}

var alone = team{size: 1, sum: func([]float64) error { return nil }}

// share returns this rank's part of n items.
func (t team) share(n int) (from, to int) { return n * t.rank / t.size, n * (t.rank + 1) / t.size }

// asRank runs a command as one of the processes that mpirun has started. All but
// rank 0 keep quiet, except about an error.
func (in *invocation) asRank(name string, command func(*invocation) error) error {
	world, err := mpi.Open()
	if err != nil {
		return err
	}
	in.team = team{rank: world.Rank(), size: world.Size(), sumGradients: world.Sum, sum: func(values []float64) error {
		sums, err := dist.Sum(world, values...)
		copy(values, sums)
		return err
	}}
	if world.Rank() > 0 {
		in.stdout, in.stderr = io.Discard, io.Discard
	}
	if world.Size() > 1 && name != "rl" && name != "" {
		err = fmt.Errorf("%w: only rl and the built-in task run on several ranks, not %s", errUsage, name)
	} else {
		err = command(in)
	}
	// After a failure, Close is what ends the other ranks' wait for this one.
	if closeErr := world.Close(); err == nil {
		return closeErr
	}
	return fmt.Errorf("rank %d: %w", world.Rank(), err)
}
