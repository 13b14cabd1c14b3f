//go:build gpu

package driver

// #include <cuda.h>
import "C"

import (
	"slices"
	"unsafe"

	"gorgonia.org/cu"
)

// Mailbox is pinned memory for results that the host reads in a later call, while
// the device goes on with other work. A Device keeps its mailboxes for reuse.
type Mailbox struct {
	host    unsafe.Pointer
	bytes   int
	arrived cu.Event
	taken   bool
}

// TakeMailbox is Mapped for memory that lasts until Collect.
func TakeMailbox[T any](c *Call, n int) (*Mailbox, []T, Ptr) {
	d := c.d
	bytes := n * int(unsafe.Sizeof(*new(T)))
	i := slices.IndexFunc(d.mailboxes, func(m *Mailbox) bool { return !m.taken && m.bytes >= bytes })
	if i < 0 {
		i = len(d.mailboxes)
		d.mailboxes = append(d.mailboxes, c.newMailbox(max(2*bytes, 64<<10)))
	}
	if !c.OK() {
		return nil, make([]T, n), 0
	}
	m := d.mailboxes[i]
	return m, unsafe.Slice((*T)(m.host), n), Ptr(uintptr(m.host))
}

func (c *Call) newMailbox(bytes int) *Mailbox {
	m := new(Mailbox)
	var err error
	m.arrived, err = cu.MakeEvent(cu.DisableTiming)
	c.check("creating an event", err)
	c.check("allocating pinned memory", result(C.cuMemHostAlloc(&m.host, C.size_t(bytes), C.CU_MEMHOSTALLOC_DEVICEMAP)))
	if c.OK() {
		m.bytes = bytes
	}
	return m
}

// Post notes that the work queued so far fills m. A mailbox that is not posted is free again when the call ends.
func (c *Call) Post(m *Mailbox) {
	if c.OK() {
		c.check("recording an event", m.arrived.Record(c.d.stream))
		m.taken = c.OK()
	}
}

// Collect waits for the work that fills m, and reports whether all has gone well.
// Its content lasts until this call ends.
func (c *Call) Collect(m *Mailbox) bool {
	c.check("running kernels", m.arrived.Synchronize())
	m.taken = false
	return c.OK()
}

func (c *Call) closeMailboxes() {
	for _, m := range c.d.mailboxes {
		if m.arrived != (cu.Event{}) {
			c.check("destroying an event", cu.DestroyEvent(&m.arrived))
		}
		c.freeArea(area{host: m.host})
	}
	c.d.mailboxes = nil
}
