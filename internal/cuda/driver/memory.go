//go:build gpu

package driver

import (
	"errors"
	"runtime"
	"weak"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/kernel"
)

// Ptr is an address on the device. It is an Arg, so it goes into a launch as it is.
type Ptr = Arg

// Add returns the address that is bytes further on. An absent operand stays absent.
func (p Ptr) Add(bytes int) Ptr {
	if p == 0 {
		return 0
	}
	return p + Ptr(bytes)
}

// Alignment divides the address of every piece of scratch and staging.
const Alignment = 256

// span is memory from the CUDA driver.
type span struct {
	ptr   Ptr
	bytes int
}

// block is a span that has been handed out as an Allocation.
type block struct {
	span
	allocation weak.Pointer[kernel.Allocation]
	cleanup    runtime.Cleanup
}

// reserve allocates, collecting garbage if the first attempt finds no room.
func (c *Call) reserve(bytes int) span {
	if !c.OK() {
		return span{}
	}
	ptr, err := cu.MemAlloc(int64(bytes))
	if errors.Is(err, cu.OutOfMemory) {
		c.collect()
		ptr, err = cu.MemAlloc(int64(bytes))
	}
	if errors.Is(err, cu.OutOfMemory) {
		free, total, _ := cu.MemInfo()
		c.Failf("%w: %d bytes are needed, %d of %d are free, and this device holds %d",
			kernel.ErrOutOfMemory, bytes, free, total, c.d.stats.InUse)
	}
	c.check("allocating", err)
	if err != nil {
		return span{}
	}
	c.d.stats.Allocations++
	c.d.stats.InUse += bytes
	return span{Ptr(ptr), bytes}
}

func (c *Call) release(s *span) {
	if s.ptr == 0 {
		return
	}
	c.Sync() // queued work may still use it
	c.check("freeing", cu.MemFree(cu.DevicePtr(s.ptr)))
	c.d.stats.InUse -= s.bytes
	*s = span{}
}

// collect frees unreachable blocks now. Their cleanups would wait for this call to end.
func (c *Call) collect() {
	runtime.GC()
	c.freeUnreachable()
}

func (c *Call) freeUnreachable() {
	for ptr := range c.d.blocks {
		c.freeIfUnreachable(ptr)
	}
}

func (c *Call) freeIfUnreachable(ptr Ptr) {
	if b := c.d.blocks[ptr]; b != nil && b.allocation.Value() == nil {
		c.freeBlock(ptr)
	}
}

func (c *Call) freeBlock(ptr Ptr) {
	b := c.d.blocks[ptr]
	delete(c.d.blocks, ptr)
	b.cleanup.Stop()
	if a := b.allocation.Value(); a != nil {
		a.Addr = 0
	}
	c.release(&b.span)
}

// Room returns the bytes that no process has taken, and those that the GPU has in all.
func (c *Call) Room() (free, total int) {
	c.freeUnreachable()
	freeBytes, totalBytes, err := cu.MemInfo()
	c.check("asking for the free memory", err)
	return int(freeBytes), int(totalBytes)
}

// Alloc returns memory that lasts until Free, Close, or its collection as garbage.
func (c *Call) Alloc(owner kernel.Memory, bytes int) *kernel.Allocation {
	s := c.reserve(bytes)
	if s.ptr == 0 {
		return nil
	}
	a := &kernel.Allocation{Owner: owner, Addr: uintptr(s.ptr), Bytes: bytes}
	c.d.blocks[s.ptr] = &block{s, weak.Make(a), runtime.AddCleanup(a, c.d.cleanUp, s.ptr)}
	return a
}

func (d *Device) cleanUp(ptr Ptr) {
	// The device may be busy for long, and the runtime's cleanups must not wait.
	// A device that fails here fails the next call too, where there is someone to tell.
	go func() { _ = d.Do(func(c *Call) { c.freeIfUnreachable(ptr) }) }()
}

// Free releases a, unless it is freed already or belongs to another device.
func (c *Call) Free(a *kernel.Allocation) {
	if c.owns(a) {
		c.freeBlock(Ptr(a.Addr))
	}
}

// owns reads a.Addr only if this device's lock guards it.
func (c *Call) owns(a *kernel.Allocation) bool {
	owner, ok := a.Owner.(interface{ Driver() *Device })
	return ok && owner.Driver() == c.d && a.Addr != 0
}

// Ptr returns b's address, or 0 if b is absent. It fails the call unless b is
// live memory of this device.
func (c *Call) Ptr(b kernel.Buffer) Ptr {
	switch {
	case !b.Present():
	case b.Device == nil:
		c.Failf("a buffer of %d %v is in host memory, not on the device", b.Len, b.Type)
	case !c.owns(b.Device):
		c.Failf("a buffer of %d %v has been freed, or belongs to another device (it came from %v)",
			b.Len, b.Type, b.Device.Owner)
	default:
		c.held = append(c.held, b.Device)
		return Ptr(b.Addr())
	}
	return 0
}

// ScratchSize returns the bytes that Scratch needs for pieces of these sizes.
func ScratchSize(sizes ...int) int {
	total := 0
	for _, size := range sizes {
		total += (size + Alignment - 1) / Alignment * Alignment
	}
	return total
}

// Scratch returns a piece of memory for each size in bytes, and 0 for a size of
// 0. The pieces hold anything, and last until the next use of Scratch.
func (c *Call) Scratch(sizes ...int) []Ptr {
	d := c.d
	c.refuseRecording()
	d.scratchUses++
	if total := ScratchSize(sizes...); total > d.scratch.bytes && c.OK() {
		c.release(&d.scratch)
		d.scratch = c.reserve(total)
	}
	pieces := make([]Ptr, len(sizes))
	next := d.scratch.ptr
	for i, size := range sizes {
		if size > 0 {
			pieces[i] = next
			next = next.Add(ScratchSize(size))
		}
	}
	return pieces
}

// ScratchUses counts the uses of Scratch. While it stays the same, the pieces keep their content.
func (c *Call) ScratchUses() int { return c.d.scratchUses }

// Copy queues a copy between addresses of the device or of Mapped memory.
func (c *Call) Copy(dst, src Ptr, bytes int) {
	if c.recording != nil {
		c.recording.add(false, func(c *Call, _ bool) { c.Copy(dst, src, bytes) })
	} else if c.OK() && bytes > 0 {
		c.check("copying", cu.MemcpyAsync(cu.DevicePtr(dst), cu.DevicePtr(src), int64(bytes), c.d.stream))
	}
}

// Zero queues the clearing of memory. It skips an absent operand.
func (c *Call) Zero(dst Ptr, bytes int) {
	if c.recording != nil {
		c.recording.add(false, func(c *Call, _ bool) { c.Zero(dst, bytes) })
	} else if c.OK() && dst != 0 && bytes > 0 {
		c.check("clearing", cu.MemsetD8Async(cu.DevicePtr(dst), 0, int64(bytes), c.d.stream))
	}
}
