//go:build gpu

package driver

// #include <cuda.h>
import "C"

import (
	"unsafe"

	"gorgonia.org/cu"
)

// StagingChunk is how much a call can stage between uses of Recycle without
// making the staging area grow.
const StagingChunk = 1 << 20

const initialStaging = 4 * StagingChunk

// area is pinned host memory with a twin of the same size on the device.
type area struct {
	host unsafe.Pointer
	twin span
}

// staging hands out an area from front to back, so that the host can fill one
// piece while the device still reads an earlier one. Each round of use starts
// in the front half, and the area is kept twice as large as any round has needed.
type staging struct {
	area
	used     int    // bytes that the device may still be using
	round    int    // bytes handed out since Recycle
	outgrown []area // replaced during this round
}

func (c *Call) growStaging(bytes int) {
	next := area{twin: c.reserve(bytes)}
	if c.OK() {
		status := C.cuMemHostAlloc(&next.host, C.size_t(bytes), C.CU_MEMHOSTALLOC_DEVICEMAP)
		c.check("allocating pinned memory", result(status))
	}
	if !c.OK() {
		c.freeArea(next)
		return
	}
	s := &c.d.staging
	s.outgrown = append(s.outgrown, s.area)
	s.area, s.used = next, 0
}

func (c *Call) freeArea(a area) {
	c.release(&a.twin)
	if a.host != nil {
		c.check("freeing pinned memory", cu.MemFreeHost(a.host))
	}
}

func (c *Call) closeStaging() {
	for _, a := range append(c.d.staging.outgrown, c.d.staging.area) {
		c.freeArea(a)
	}
	c.d.staging = staging{}
}

// Recycle ends the life of all that Mapped and Upload have returned, though work
// that is queued already may still use it. The end of a call does the same.
func (c *Call) Recycle() {
	s := &c.d.staging
	if 2*s.round > s.twin.bytes {
		c.growStaging(4 * s.round)
	}
	for _, a := range s.outgrown {
		c.freeArea(a)
	}
	if 2*s.used > s.twin.bytes {
		c.Sync()
		s.used = 0
	}
	s.round, s.outgrown = 0, nil
}

func stage[T any](c *Call, n int) (host []T, mapped, twin Ptr) {
	c.refuseRecording()
	s := &c.d.staging
	bytes := ScratchSize(n * int(unsafe.Sizeof(*new(T))))
	if s.used+bytes > s.twin.bytes {
		c.growStaging(2 * (s.round + bytes))
	}
	if !c.OK() || n == 0 {
		return make([]T, n), 0, 0
	}
	start := unsafe.Add(s.host, s.used)
	twin = s.twin.ptr.Add(s.used)
	s.used += bytes
	s.round += bytes
	return unsafe.Slice((*T)(start), n), Ptr(uintptr(start)), twin
}

// Mapped returns n elements of host memory, with any content, and the address at
// which kernels read and write them across the bus. The host sees what they
// wrote after Sync. T holds no pointers.
func Mapped[T any](c *Call, n int) ([]T, Ptr) {
	host, mapped, _ := stage[T](c, n)
	return host, mapped
}

// Upload queues a copy of values to the device, and returns its address there,
// or 0 if there are none. It does not wait, and is finished with values.
func Upload[T any](c *Call, values []T) Ptr {
	return UploadFilled(c, len(values), func(host []T) { copy(host, values) })
}

// UploadFilled is Upload for n values that fill writes in place.
func UploadFilled[T any](c *Call, n int, fill func(host []T)) Ptr {
	host, mapped, twin := stage[T](c, n)
	fill(host)
	c.Copy(twin, mapped, n*int(unsafe.Sizeof(*new(T))))
	return twin
}

// Bytes returns the memory of values.
func Bytes[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}
