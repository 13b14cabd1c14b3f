//go:build !mpi

package mpi

import "errors"

func openWorld() (w world, rank, size int, err error) {
	return nil, 0, 0, errors.New("this program was built without MPI: " +
		"install Open MPI (Debian's libopenmpi-dev) and build with -tags mpi")
}
