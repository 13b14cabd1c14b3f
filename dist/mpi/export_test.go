//go:build mpi

package mpi

import "github.com/logitless/logitless/internal/kernel"

// FailSums makes this rank's MPI_Allreduce fail without taking part.
func (g *Group) FailSums(cause error) { g.world = failingSums{g.world, cause} }

type failingSums struct {
	world
	cause error
}

func (w failingSums) sum(kernel.Buffer) error { return w.cause }
