package kernel

import (
	"fmt"
	"math"
	"unsafe"
)

// DType is the type of a Buffer's elements.
type DType uint8

// The element types.
const (
	Float32 DType = iota + 1
	Float64
	BFloat16
)

// Size returns the bytes in one element.
func (t DType) Size() int {
	return [...]int{Float32: 4, Float64: 8, BFloat16: 2}[t]
}

func (t DType) String() string {
	return [...]string{"no type", "float32", "float64", "bfloat16"}[t]
}

// Float is the Go type of a full-precision element.
type Float interface{ float32 | float64 }

// Element is the Go type of any element.
type Element interface{ Float | BF16 }

// BF16 is a bfloat16: the upper half of a float32.
type BF16 uint16

// ToBF16 rounds to nearest even and keeps NaN a NaN.
func ToBF16(f float32) BF16 {
	bits := math.Float32bits(f)
	if f != f {
		return BF16(bits>>16 | 0x40)
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns b exactly.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

// Allocation is a block of device memory.
type Allocation struct {
	Owner Memory
	Addr  uintptr // 0 once freed
	Bytes int
}

// Buffer is a run of elements in host or device memory. The zero Buffer stands
// for an operand that is absent.
type Buffer struct {
	Type   DType
	Len    int
	Device *Allocation // nil for host memory
	Offset int         // bytes from Device.Addr
	host   unsafe.Pointer
}

// Host returns a Buffer that shares s's memory.
func Host[E Element](s []E) Buffer {
	return Buffer{Type: TypeOf[E](), Len: len(s), host: unsafe.Pointer(unsafe.SliceData(s))}
}

// NewHost returns n zeros in host memory.
func NewHost(t DType, n int) Buffer {
	switch t {
	case Float64:
		return Host(make([]float64, n))
	case BFloat16:
		return Host(make([]BF16, n))
	default:
		return Host(make([]float32, n))
	}
}

// TypeOf returns the DType of E.
func TypeOf[E Element]() DType {
	var e E
	return [...]DType{2: BFloat16, 4: Float32, 8: Float64}[unsafe.Sizeof(e)]
}

// View returns the elements of a host Buffer, or nil for an absent one. Asking
// for the wrong type, or for device memory, is a bug in the caller.
func View[E Element](b Buffer) []E {
	if b.Len == 0 {
		return nil
	}
	if b.host == nil || b.Type != TypeOf[E]() {
		panic(fmt.Sprintf("kernel: %v buffer (on host: %t) viewed as %v", b.Type, b.host != nil, TypeOf[E]()))
	}
	return unsafe.Slice((*E)(b.host), b.Len)
}

// Present reports whether b has elements.
func (b Buffer) Present() bool { return b.Len > 0 }

// Size returns b's length in bytes.
func (b Buffer) Size() int { return b.Len * b.Type.Size() }

// Bytes returns the memory of a host Buffer.
func (b Buffer) Bytes() []byte { return unsafe.Slice((*byte)(b.host), b.Size()) }

// Addr returns the address of a device Buffer, or 0 for any other.
func (b Buffer) Addr() uintptr {
	if b.Device == nil || b.Device.Addr == 0 {
		return 0
	}
	return b.Device.Addr + uintptr(b.Offset)
}

// Slice returns elements lo to hi of b.
func (b Buffer) Slice(lo, hi int) Buffer {
	if lo < 0 || hi < lo || hi > b.Len {
		panic(fmt.Sprintf("kernel: slice [%d:%d] of a buffer of %d", lo, hi, b.Len))
	}
	if lo == hi {
		return Buffer{Type: b.Type}
	}
	skip := lo * b.Type.Size()
	b.Len, b.Offset = hi-lo, b.Offset+skip
	if b.host != nil {
		b.host = unsafe.Add(b.host, skip)
	}
	return b
}

// At returns element i of a full-precision host Buffer.
func (b *Buffer) At(i int) float64 {
	if b.Type == Float64 {
		return unsafe.Slice((*float64)(b.host), b.Len)[i]
	}
	return float64(unsafe.Slice((*float32)(b.host), b.Len)[i])
}

// Set sets element i of a full-precision host Buffer.
func (b *Buffer) Set(i int, x float64) {
	if b.Type == Float64 {
		unsafe.Slice((*float64)(b.host), b.Len)[i] = x
	} else {
		unsafe.Slice((*float32)(b.host), b.Len)[i] = float32(x)
	}
}
