// Package dist trains and serves across processes: a head split by vocabulary,
// and a batch split by sequence. The transports are packages dist/mpi and dist/nccl.
//
// Everything that takes a [Group] is collective: every rank must do the same, in
// the same order. That holds for a run of a graph with sharded ops too. Within a
// run they keep the order in which they were built, whatever order Gorgonia gives
// the other nodes, and they fail on every rank if they fail on one.
package dist

import (
	"fmt"

	"gorgonia.org/tensor"
)

// Group is a set of processes, its ranks. A method returns once every rank has
// called it. If the ranks' calls differ in kind or size, each returns an error.
// A Group serves one goroutine at a time, on any thread. dst and src may overlap.
type Group interface {
	Rank() int
	Size() int

	// AllGather fills dst with every rank's src, in order of rank.
	AllGather(dst, src []byte) error

	// AllToAll cuts src and dst into Size equal parts. Part j of rank i's src
	// becomes part i of rank j's dst.
	AllToAll(dst, src []byte) error

	// Sum replaces a contiguous float tensor, on the host or on a device, with
	// its sum over the ranks.
	Sum(t tensor.Tensor) error
}

// Alone returns the Group of this process only, so that one program can serve
// with and without mpirun.
func Alone() Group { return alone{} }

type alone struct{}

func (alone) Rank() int                        { return 0 }
func (alone) Size() int                        { return 1 }
func (alone) Sum(tensor.Tensor) error          { return nil }
func (a alone) AllToAll(dst, src []byte) error { return a.AllGather(dst, src) }

func (alone) AllGather(dst, src []byte) error {
	if len(dst) != len(src) {
		return fmt.Errorf("dist: %d bytes from one rank do not fill %d", len(src), len(dst))
	}
	copy(dst, src)
	return nil
}
