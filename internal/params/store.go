package params

import (
	"fmt"
	"maps"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/room"
)

// Store holds the values of tensors.
type Store struct {
	Backend     kernel.Backend
	OperandType kernel.DType

	access
	banks []bank
	layout
	version int
	changed map[*Tensor]bool
}

type bank struct {
	tensors []*Tensor
	buffer  kernel.Buffer
}

// New returns an empty store.
func New(backend kernel.Backend) (*Store, error) {
	operandType, err := backend.OperandType(kernel.Float32)
	return &Store{Backend: backend, OperandType: operandType, changed: map[*Tensor]bool{}}, err
}

// Version changes whenever the runs do, which outdates every View.
func (s *Store) Version() int { return s.version }

// Tensors lists the tensors in the order of the runs.
func (s *Store) Tensors() (tensors []*Tensor) {
	for _, b := range s.banks {
		tensors = append(tensors, b.tensors...)
	}
	return tensors
}

// Find returns the tensor of a name, or nil.
func (s *Store) Find(name string) *Tensor { return s.byName[name] }

// Add makes room for tensors, whose values are yet to be written. Afterwards, of
// all the store's tensors, those train for which trains is true.
func (s *Store) Add(tensors []*Tensor, trains func(*Tensor) bool) error {
	var matrices, vectors bank
	for _, t := range tensors {
		switch {
		case s.Find(t.Name) != nil:
			return fmt.Errorf("the model already has a tensor %q", t.Name)
		case t.Name == "__metadata__":
			return fmt.Errorf("the name %q is that of a checkpoint's metadata: choose another", t.Name)
		case t.Float32:
			vectors.tensors = append(vectors.tensors, t)
		default:
			matrices.tensors = append(matrices.tensors, t)
		}
	}
	memory := kernel.Allocator{Memory: s.Backend}
	matrices.buffer = memory.Take(s.OperandType, sizeOf(matrices.tensors))
	vectors.buffer = memory.Take(kernel.Float32, sizeOf(vectors.tensors))
	if err := memory.Done(); err != nil {
		return err
	}
	err := s.arrange(slices.Concat(s.banks, []bank{matrices, vectors}), trains)
	if err != nil {
		memory.Release()
	}
	return err
}

// Remove drops the matrices that were added together with t. Afterwards those
// tensors train for which trains is true.
func (s *Store) Remove(t *Tensor, trains func(*Tensor) bool) error {
	i := slices.IndexFunc(s.banks, func(b bank) bool { return slices.Contains(b.tensors, t) })
	removed := s.banks[i].buffer
	if err := s.arrange(slices.Concat(s.banks[:i], s.banks[i+1:]), trains); err != nil {
		return err
	}
	s.Backend.Free(removed)
	return nil
}

// SetTraining has those tensors train for which trains is true, and freezes the rest.
func (s *Store) SetTraining(trains func(*Tensor) bool) error {
	if !slices.ContainsFunc(s.Tensors(), func(t *Tensor) bool { return trains(t) != s.Trains(t) }) {
		return nil
	}
	return s.arrange(s.banks, trains)
}

// FrozenCopy returns a store with the same values, of which none trains.
func (s *Store) FrozenCopy() (*Store, error) {
	bytes := 0
	for _, b := range s.banks {
		bytes += b.buffer.Size()
	}
	if _, err := room.Make(s.Backend, bytes); err != nil {
		return nil, err
	}
	memory := kernel.Allocator{Memory: s.Backend}
	banks := slices.Clone(s.banks)
	for i, b := range banks {
		banks[i].buffer = memory.Take(b.buffer.Type, b.buffer.Len)
	}
	if err := memory.Done(); err != nil {
		return nil, err
	}
	for i, b := range banks {
		if !b.buffer.Present() {
			continue
		}
		if err := s.Backend.Copy(b.buffer, s.banks[i].buffer); err != nil {
			return nil, err
		}
	}
	return &Store{
		Backend: s.Backend, OperandType: s.OperandType,
		banks: banks, layout: layoutOf(banks, None), changed: maps.Clone(s.changed),
	}, nil
}

// All is the choice of every tensor.
func All(*Tensor) bool { return true }

// None is the choice of no tensor.
func None(*Tensor) bool { return false }

func sizeOf(tensors []*Tensor) (size int) {
	for _, t := range tensors {
		size += t.Size()
	}
	return size
}
