package mpi

import (
	"errors"
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// call is a kind of collective.
type call int

const (
	allGather call = iota
	allToAll
	sumFloat32
	sumFloat64
	closing
	refused
)

func (c call) String() string {
	return [...]string{
		"AllGather", "AllToAll", "Sum of float32", "Sum of float64", "Close", "a collective with bad arguments",
	}[c]
}

// collective runs do if every rank is making the same call. MPI itself would hang
// or corrupt memory if they were not. invalid is what is wrong with this rank's arguments.
func (g *Group) collective(kind call, size int, invalid error, do func() error) error {
	if g.ended != nil {
		return g.ended
	}
	if g.world == nil {
		return errors.New("mpi: the Group did not come from Open")
	}
	own := []float64{float64(kind), float64(size)}
	all := make([]float64, 2*g.size)
	if invalid != nil {
		own[0] = float64(refused)
	}
	if err := g.world.allGather(kernel.Host(all).Bytes(), kernel.Host(own).Bytes()); err != nil {
		return g.fail(kind, err)
	}
	var err error
	for rank := range g.size {
		other := call(all[2*rank])
		otherSize := int(all[2*rank+1])
		if other != kind || otherSize != size {
			err = fmt.Errorf("mpi: rank %d called %v (size %d) while rank %d called %v (size %d)",
				rank, other, otherSize, g.rank, kind, size)
			if other == closing {
				g.ended = fmt.Errorf("mpi: rank %d has left the job", rank)
			}
		}
	}
	switch {
	case invalid != nil:
		return fmt.Errorf("mpi: %v: %w", kind, invalid)
	case g.ended != nil && kind != closing:
		return g.ended
	case err != nil || size == 0:
		return err
	}
	if err := do(); err != nil {
		return g.fail(kind, err)
	}
	return nil
}

// fail notes a failure of MPI itself, after which it promises nothing.
func (g *Group) fail(kind call, cause error) error {
	g.ended = fmt.Errorf("mpi: %v: %w", kind, cause)
	g.broken = true
	return g.ended
}
