package testenv

import (
	"fmt"
	"sync"

	"github.com/logitless/logitless/internal/kernel"
)

// Limited is a device with little memory, which counts the work that it is given.
type Limited struct {
	kernel.Backend

	mu                 sync.Mutex
	total, used, taken int
	allocations, rows  int
}

// Limit returns a pretend GPU of so many bytes.
func Limit(bytes int) (*Limited, Env) {
	l := &Limited{Backend: Pretend().Backend(), total: bytes}
	return l, envOf("limited", l)
}

// String differs for each, since they share no memory.
func (l *Limited) String() string { return fmt.Sprintf("limited:%p", l) }

// Leave has another process take all but so many of the bytes that this one does not use.
func (l *Limited) Leave(bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken = l.total - l.used - bytes
}

// Room implements room.Measured.
func (l *Limited) Room() (free, total int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total - l.used - l.taken, l.total, nil
}

// Alloc implements kernel.Memory.
func (l *Limited) Alloc(t kernel.DType, n int) (kernel.Buffer, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used+l.taken+n*t.Size() > l.total {
		return kernel.Buffer{}, kernel.ErrOutOfMemory
	}
	l.used += n * t.Size()
	l.allocations++
	return l.Backend.Alloc(t, n)
}

// Free implements kernel.Memory.
func (l *Limited) Free(b kernel.Buffer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used -= b.Size()
	l.Backend.Free(b)
}

// Stats implements kernel.Memory.
func (l *Limited) Stats() kernel.Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return kernel.Stats{InUse: l.used, Allocations: l.allocations}
}

// CachedAttention implements kernel.Layers.
func (l *Limited) CachedAttention(job kernel.CachedAttentionJob) error {
	l.mu.Lock()
	for _, span := range job.Spans {
		if padding := span.Position == 0 && span.Len == 1; !padding {
			l.rows += int(span.Len)
		}
	}
	l.mu.Unlock()
	return l.Backend.CachedAttention(job)
}

// Encoded returns how many tokens all layers together have put in a cache.
func (l *Limited) Encoded() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rows
}
