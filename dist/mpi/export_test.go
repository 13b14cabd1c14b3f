//go:build mpi

package mpi

import "github.com/logitless/logitless/internal/kernel"

// FailSums makes this rank's MPI_Allreduce fail without taking part.
func (g *Group) FailSums(cause error) { g.world = failingSums{g.world, cause} }

// Buffer returns the memory outside Go's heap that MPI works on.
func (g *Group) Buffer() []byte { return g.world.(*commWorld).buffer }

type failingSums struct {
	world
	cause error
}

func (w failingSums) sum(kernel.Buffer) error { return w.cause }
