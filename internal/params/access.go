package params

import "sync"

// access keeps a store from changing under those who read it for long, as generation does.
type access struct {
	mu      sync.RWMutex
	changes int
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

// Changes counts the calls of Change. What was computed from the store is valid while it stays the same.
func (a *access) Changes() int { return a.changes }
