//go:build gpu

package cuda

import (
	"math"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/room"
)

var memoryModule = kernels.Module{File: "memory.cu"}

// Alloc implements kernel.Memory.
func (b *Backend) Alloc(t kernel.DType, n int) (buf kernel.Buffer, err error) {
	err = b.dev.Do(func(c *driver.Call) {
		switch {
		case n <= 0:
			c.Failf("cannot allocate %d elements", n)
		case n > math.MaxInt/t.Size():
			c.Failf("%w: %d elements of %v are needed", kernel.ErrOutOfMemory, n, t)
		default:
			if a := c.Alloc(b, n*t.Size()); a != nil {
				buf = kernel.Buffer{Type: t, Len: n, Device: a}
			}
		}
	})
	return buf, err
}

// Free implements kernel.Memory.
func (b *Backend) Free(buf kernel.Buffer) {
	if buf.Device != nil {
		// Close has freed everything, and any other failure fails the next call too.
		_ = b.dev.Do(func(c *driver.Call) { c.Free(buf.Device) })
	}
}

var _ room.Measured = (*Backend)(nil)

// Room implements room.Measured.
func (b *Backend) Room() (free, total int, err error) {
	err = b.dev.Do(func(c *driver.Call) { free, total = c.Room() })
	return free, total, err
}

// Copy implements kernel.Memory.
func (b *Backend) Copy(dst, src kernel.Buffer) error {
	return b.do(func(c *driver.Call) {
		convertible := dst.Type == src.Type || dst.Type != kernel.Float64 && src.Type != kernel.Float64
		switch {
		case dst.Len != src.Len || !convertible:
			c.Failf("cannot copy %d %v to %d %v", src.Len, src.Type, dst.Len, dst.Type)
		case dst.Device != nil && src.Device != nil:
			b.convert(c, c.Ptr(dst), dst.Type, c.Ptr(src), src.Type, src.Len)
		default:
			chunk := driver.StagingChunk / max(dst.Type.Size(), src.Type.Size(), 1)
			for lo := 0; lo < src.Len && c.OK(); lo += chunk {
				hi := min(lo+chunk, src.Len)
				b.copyStaged(c, dst.Slice(lo, hi), src.Slice(lo, hi))
				c.Recycle()
			}
		}
	})
}

// copyStaged puts pinned memory in the place of each host buffer, so an upload need not wait.
func (b *Backend) copyStaged(c *driver.Call, dst, src kernel.Buffer) {
	locate := func(buf kernel.Buffer) ([]byte, driver.Ptr) {
		if buf.Device != nil {
			return nil, c.Ptr(buf)
		}
		return driver.Mapped[byte](c, buf.Size())
	}
	in, from := locate(src)
	out, to := locate(dst)
	if in != nil {
		copy(in, src.Bytes())
	}
	b.convert(c, to, dst.Type, from, src.Type, src.Len)
	if out != nil && c.Sync() {
		copy(dst.Bytes(), out)
	}
}

func (b *Backend) convert(
	c *driver.Call, dst driver.Ptr, dstType kernel.DType, src driver.Ptr, srcType kernel.DType, n int,
) {
	switch dstType {
	case srcType:
		c.Copy(dst, src, n*srcType.Size())
	case kernel.BFloat16:
		b.elementwise(c, "narrow", n, dst, src, driver.Int(n))
	default:
		b.elementwise(c, "widen", n, dst, src, driver.Int(n))
	}
}

func (b *Backend) elementwise(c *driver.Call, name string, n int, args ...driver.Arg) {
	c.Launch(memoryModule.Kernel(name), b.dev.Spread(ceilDiv(n, 4)), args...)
}

// Zero implements kernel.Memory.
func (b *Backend) Zero(buf kernel.Buffer) error {
	return b.do(func(c *driver.Call) { c.Zero(c.Ptr(buf), buf.Size()) })
}

// Scale implements kernel.Memory.
func (b *Backend) Scale(buf kernel.Buffer, factor float64) error {
	return b.do(func(c *driver.Call) {
		b.elementwise(c, "scale", buf.Len, pointer(c, buf, kernel.Float32), driver.Int(buf.Len), driver.Float(factor))
	})
}

// Add implements kernel.Memory.
func (b *Backend) Add(dst, x, y kernel.Buffer) error {
	return b.do(func(c *driver.Call) {
		if x.Len != dst.Len || y.Len != dst.Len {
			c.Failf("cannot add %d and %d elements into %d", x.Len, y.Len, dst.Len)
		}
		b.elementwise(c, "add", dst.Len, pointer(c, dst, kernel.Float32),
			pointer(c, x, kernel.Float32), pointer(c, y, kernel.Float32), driver.Int(dst.Len))
	})
}

// pointer is c.Ptr for a buffer that a kernel will read as type t.
func pointer(c *driver.Call, buf kernel.Buffer, t kernel.DType) driver.Ptr {
	if buf.Present() && buf.Type != t {
		c.Failf("got a buffer of %v where %v is needed", buf.Type, t)
	}
	return c.Ptr(buf)
}
