// Package room says how much memory a device has free, and lets its large users take turns.
//
// A generator keeps its cache between calls, and a graph its activations, so that a steady
// step allocates nothing. Each has a [Holder]. When one finds too little free, those that
// are at rest give theirs up, and take it again when they next run.
package room

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/logitless/logitless/internal/hostmem"
	"github.com/logitless/logitless/internal/kernel"
)

// Measured is a device that has memory of its own. Any other uses the host's.
type Measured interface {
	// Room returns the bytes that no process has taken, and those that the device has in all.
	Room() (free, total int, err error)
}

// Of returns the bytes that m has free, and in all.
func Of(m kernel.Memory) (free, total int, err error) {
	if own, ok := m.(Measured); ok {
		return own.Room()
	}
	limit := hostmem.Limit()
	return int(max(limit-hostmem.InUse(), 0)), int(limit), nil
}

// Usable returns how many of so many free bytes a user that could do with fewer may take. A device
// needs the rest for scratch and code, and the host for garbage and for other processes.
func Usable(m kernel.Memory, free int) int {
	if _, ok := m.(Measured); ok {
		return free - min(free/8, 1<<30)
	}
	return free / 2
}

// Make returns the bytes that m has free. Unless wanted of them are usable, it first has
// every holder at rest give up its memory.
func Make(m kernel.Memory, wanted int) (free int, err error) {
	free, _, err = Of(m)
	if err != nil || wanted <= Usable(m, free) {
		return free, err
	}
	for _, h := range holdersOn(m) {
		h.Release()
	}
	runtime.GC()
	free, _, err = Of(m)
	return free, err
}

// Size writes a number of bytes for a message.
func Size(bytes int) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%d bytes", bytes)
}

// Holder stands for memory that its owner can do without while it is at rest.
type Holder struct {
	device  string
	release func()

	mu   sync.Mutex
	busy bool
}

var holders struct {
	sync.Mutex
	all []weak.Pointer[Holder]
}

// NewHolder returns a holder at rest. Any goroutine may call release, but never while it is in use.
func NewHolder(m kernel.Memory, release func()) *Holder {
	h := &Holder{device: m.String(), release: release}
	holders.Lock()
	defer holders.Unlock()
	holders.all = slices.DeleteFunc(holders.all, func(p weak.Pointer[Holder]) bool { return p.Value() == nil })
	holders.all = append(holders.all, weak.Make(h))
	return h
}

func holdersOn(m kernel.Memory) (found []*Holder) {
	holders.Lock()
	defer holders.Unlock()
	for _, p := range holders.all {
		if h := p.Value(); h != nil && h.device == m.String() {
			found = append(found, h)
		}
	}
	return found
}

// Use keeps the memory with its owner until Rest.
func (h *Holder) Use() { h.setBusy(true) }

// Rest lets others have the memory.
func (h *Holder) Rest() { h.setBusy(false) }

func (h *Holder) setBusy(busy bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.busy = busy
}

// Release frees the memory, unless it is in use.
func (h *Holder) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.busy {
		h.release()
	}
}
