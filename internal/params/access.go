package params

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// access keeps a store from changing under those who read it for long, as generation does.
type access struct {
	mu      sync.RWMutex
	changes int
	exposed atomic.Bool
}

// Hold keeps the store as it is until done is called. Any number may hold it at once.
func (a *access) Hold() (done func()) {
	a.mu.RLock()
	return a.mu.RUnlock
}

// Change waits until nobody holds the store, and keeps all out until done is called.
// It spans one whole change of a model, and cannot be nested.
func (a *access) Change() (done func()) {
	a.mu.Lock()
	a.changes++
	return a.mu.Unlock
}

// Expose says that from now on the weights may change without a call of Change, as under a Gorgonia solver.
// It does not wait. Such a solver cannot reach a remote device.
func (s *Store) Expose() { s.exposed.Store(!s.Backend.Remote()) }

// Stamp stands for the values of a store. What was computed from them is valid while it stays the same.
type Stamp struct {
	changes int
	digest  uint64 // of the weights that train, if they are exposed
}

var stampSeed = maphash.MakeSeed()

// Stamp returns the store's, which the caller must hold.
func (s *Store) Stamp() Stamp {
	if !s.exposed.Load() {
		return Stamp{changes: s.changes}
	}
	var digests maphash.Hash
	digests.SetSeed(stampSeed)
	for _, run := range s.Runs() {
		if run.Trains {
			maphash.WriteComparable(&digests, maphash.Bytes(stampSeed, run.Operand.Bytes()))
		}
	}
	return Stamp{s.changes, digests.Sum64()}
}
