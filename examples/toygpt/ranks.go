package main

import (
	"fmt"
	"io"

	"github.com/logitless/logitless/dist/mpi"
)

// asRank runs a command as one of the processes that mpirun has started. All but
// rank 0 keep quiet, except about an error.
func (in *invocation) asRank(name string, command func(*invocation) error) error {
	world, err := mpi.Open()
	if err != nil {
		return err
	}
	in.ranks = world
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
