// Package kernel is the contract between the graph ops and the code that
// computes: the CPU, CUDA, and the float64 oracle that both are tested against.
// It knows nothing of Gorgonia.
//
// The letters are N rows, H hidden size, V vocabulary and K candidates.
// Matrices are dense and row-major. Large operands are Buffers in the back
// end's memory; whatever holds a few numbers per row is a Go slice.
//
// A Buffer is in one of two precisions. Sums, gradients and biases are in full
// precision, which is Float32, or Float64 in a float64 graph. The operands of a
// product are in operand precision, which may be lower: Backend.OperandType.
//
// Callers have checked shapes, ids and types. A back end overwrites every
// element of its outputs unless told to add, keeps no slice after it returns,
// and gives the same bits for the same inputs whatever its number of threads.
// It may return before outputs in device memory are written, as long as later
// calls see them.
package kernel

import "errors"

// Errors that callers of the public packages can test for.
var (
	ErrWorkspace   = errors.New("workspace too small")
	ErrOutOfMemory = errors.New("out of device memory")
	ErrClosed      = errors.New("device is closed")
)

// Backend computes on one device. It is safe for concurrent use.
type Backend interface {
	Memory
	Heads
	Distiller
	Layers
}

// Memory is the part of a Backend that owns buffers.
type Memory interface {
	// String names the device, as in "cpu" or "cuda:0".
	String() string

	// Remote reports whether Alloc returns memory that Go cannot address.
	Remote() bool

	// OperandType returns the one that goes with a full-precision type, or an
	// error if the back end does not compute in that type.
	OperandType(fullType DType) (DType, error)

	// Alloc returns n > 0 elements with any content. They are released by Free,
	// by Close, or once no Buffer refers to them.
	Alloc(t DType, n int) (Buffer, error)

	// Free does nothing for an absent buffer.
	Free(b Buffer)

	// Copy sets dst to src, converting between Float32 and BFloat16 if their
	// types differ. Either may be host memory; the call is then finished with it.
	Copy(dst, src Buffer) error

	Zero(b Buffer) error

	// Scale multiplies a full-precision buffer by factor.
	Scale(b Buffer, factor float64) error

	// Add sets dst = a + b for full-precision buffers. dst may be a or b.
	Add(dst, a, b Buffer) error

	// Sync waits for the work that earlier calls left running.
	Sync() error

	Stats() Stats

	// Close releases the device. Later calls fail with ErrClosed.
	Close() error
}

// Stats describes what a back end has done.
type Stats struct {
	Kernel       string // the path that the last call of Heads took, such as "avx512" or "hopper"
	Workspace    int    // bytes of scratch that the call needed
	InUse        int    // bytes of device memory held now, scratch included
	Allocations  int    // device allocations so far
	Compilations int    // kernel compilations so far, not counting those found in the cache
}
