//go:build gpu

package driver

import "bytes"

// lastTables is what UploadTables last put on the device.
type lastTables struct {
	span
	content, next []byte
}

// UploadTables is Upload for several slices, which last until its next use. It copies
// nothing if they are those of the use before, as they are for every layer but the first.
func UploadTables(c *Call, pieces ...[]byte) []Ptr {
	c.refuseRecording()
	t := &c.d.lastTables
	addresses := make([]Ptr, len(pieces))
	t.next = t.next[:0]
	for i, piece := range pieces {
		addresses[i] = Ptr(len(t.next))
		t.next = append(append(t.next, piece...), make([]byte, ScratchSize(len(piece))-len(piece))...)
	}
	if !bytes.Equal(t.content, t.next) && c.OK() {
		if len(t.next) > t.bytes {
			c.release(&t.span)
			t.span = c.reserve(max(leastTables, 2*len(t.next)))
		}
		host, mapped := Mapped[byte](c, len(t.next))
		copy(host, t.next)
		c.Copy(t.ptr, mapped, len(host))
		t.content = t.content[:0]
		if c.OK() {
			t.content = append(t.content, t.next...)
		}
	}
	for i := range addresses {
		addresses[i] += t.ptr
	}
	return addresses
}
