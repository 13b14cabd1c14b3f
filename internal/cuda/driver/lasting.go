//go:build gpu

package driver

import (
	"math/bits"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/kernel"
)

// lasting is memory that recordings may use. All can share it, since they run in turn. When it
// has to grow, a recording keeps the memory that it was made with.
type lasting struct{ buffer kernel.Buffer }

// take returns at least so many bytes, which are zeros when they are new.
func (l *lasting) take(c *Call, owner kernel.Memory, bytes int) kernel.Buffer {
	const least = 64 << 10
	if l.buffer.Size() >= bytes && l.buffer.Present() {
		return l.buffer
	}
	bytes = max(least, 1<<bits.Len(uint(bytes-1)))
	a := c.Alloc(owner, bytes)
	if !c.OK() {
		return kernel.Buffer{}
	}
	c.check("clearing", cu.MemsetD8Async(cu.DevicePtr(a.Addr), 0, int64(bytes), c.d.stream))
	l.buffer = kernel.Buffer{Type: kernel.Float32, Len: bytes / 4, Device: a}
	return l.buffer
}

// LastingScratch is scratch that can be recorded. It holds anything, and a kernel may touch it only
// after awaitPrevious.
func (c *Call) LastingScratch(owner kernel.Memory, bytes int) Ptr {
	return c.Ptr(c.d.lastingScratch.take(c, owner, bytes))
}

// Counters is LastingScratch for n zeros of 32 bits. The kernel must leave them so.
func (c *Call) Counters(owner kernel.Memory, n int) Ptr {
	return c.Ptr(c.d.counters.take(c, owner, 4*n))
}
