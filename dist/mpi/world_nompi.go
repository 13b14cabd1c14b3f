//go:build !mpi

package mpi

import (
	"errors"

	"github.com/logitless/logitless/internal/kernel"
)

var errNotBuilt = errors.New("this program was built without MPI: install Open MPI (Debian's libopenmpi-dev) and build with -tags mpi")

type world struct{}

func openWorld() (w *world, rank, size int, err error) { return nil, 0, 0, errNotBuilt }

func (*world) allGather(_, _ []byte) error       { return errNotBuilt }
func (*world) allToAll(_, _ []byte, _ int) error { return errNotBuilt }
func (*world) sum(kernel.Buffer) error           { return errNotBuilt }
func (*world) close() error                      { return errNotBuilt }
