// Package mpi is a [dist.Group] of the processes that mpirun has started.
//
// It needs the build tag mpi, cgo and Open MPI (Debian's libopenmpi-dev). Without
// the tag it still compiles, and [Open] says how to build it. Tensors on a GPU go
// through the host; package dist/nccl keeps them on the device.
package mpi

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Launched reports whether mpirun started this process.
func Launched() bool { return os.Getenv("OMPI_COMM_WORLD_SIZE") != "" }

// Group is all the ranks of the job.
type Group struct {
	mu         sync.Mutex
	world      world // nil once closed
	rank, size int
	stager     graph.Stager
	ended      error // why no more collectives can run
	broken     bool  // ended is a failure of MPI itself
}

// world is the calls of MPI that a Group makes.
type world interface {
	allGather(dst, src []byte) error
	allToAll(dst, src []byte, part int) error
	sum(b kernel.Buffer) error
	finalize() error
	abort() error // ends every process of the job, this one too
}

var _ dist.Group = (*Group)(nil)

// Open joins the job. MPI allows that once in a process. A rank that exits
// without Close makes mpirun end all the others.
//
// Unless the environment sets GOMAXPROCS, ranks that may run on the same cores divide them.
func Open() (*Group, error) {
	world, rank, size, err := openWorld()
	if err != nil {
		return nil, fmt.Errorf("mpi: %w", err)
	}
	g := &Group{world: world, rank: rank, size: size}
	if err := g.shareCores(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Rank implements [dist.Group].
func (g *Group) Rank() int { return g.rank }

// Size implements [dist.Group].
func (g *Group) Size() int { return g.size }

// AllGather implements [dist.Group].
func (g *Group) AllGather(dst, src []byte) error {
	var err error
	if len(dst) != len(src)*g.size || len(src) > math.MaxInt32 {
		err = fmt.Errorf("%d ranks send %d bytes each (at most 2 GiB) to a buffer of %d", g.size, len(src), len(dst))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.collective(allGather, len(src), err, func() error { return g.world.allGather(dst, src) })
}

// AllToAll implements [dist.Group].
func (g *Group) AllToAll(dst, src []byte) error {
	var err error
	if len(dst) != len(src) || len(src)%g.size != 0 || len(src)/g.size > math.MaxInt32 {
		err = fmt.Errorf("buffers of %d and %d bytes are not the same %d equal parts of at most 2 GiB",
			len(src), len(dst), g.size)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.collective(allToAll, len(src), err, func() error { return g.world.allToAll(dst, src, len(src)/g.size) })
}

// Sum implements [dist.Group].
func (g *Group) Sum(t tensor.Tensor) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stager.Update(t, func(b kernel.Buffer, err error) error {
		kind := sumFloat32
		if b.Type == kernel.Float64 {
			kind = sumFloat64
		}
		return g.collective(kind, b.Len, err, func() error {
			const most = 1 << 22 // bounds the copy that MPI works on
			for first := 0; first < b.Len; first += most {
				if err := g.world.sum(b.Slice(first, min(first+most, b.Len))); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// Close leaves the job, once every rank does. Ranks that are waiting in a
// collective instead get an error from it.
//
// If a call has failed inside MPI, the other ranks may wait in it for ever, and MPI
// offers no way to reach them. Close then does not return: it writes that failure
// to standard error, and ends every process of the job with MPI_Abort.
func (g *Group) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.world == nil {
		return nil
	}
	var err error
	if g.ended == nil {
		err = g.collective(closing, 0, nil, nil)
	}
	leave := g.world.finalize
	if g.broken {
		fmt.Fprintf(os.Stderr, "rank %d is ending the job: %v\n", g.rank, g.ended)
		leave = g.world.abort
	}
	err = errors.Join(err, leave())
	g.world = nil
	g.ended = errors.New("mpi: the group is closed")
	return err
}
