package params

import (
	"sync"
	"sync/atomic"
)

// access keeps a store from changing under those who read it for long, as generation does.
type access struct {
	mu      sync.RWMutex
	changes atomic.Int64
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
	a.changes.Add(1)
	return a.mu.Unlock
}

// ExpectChange counts a change that may follow without a call of Change. It does not wait.
func (a *access) ExpectChange() { a.changes.Add(1) }

// Changes counts the changes. What was computed from the store is valid while it stays the same.
func (a *access) Changes() int { return int(a.changes.Load()) }
