package ops

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Errors to test for with [errors.Is].
var (
	// ErrWorkspace means that [WithWorkspace] leaves no room for one row.
	ErrWorkspace = kernel.ErrWorkspace

	// ErrOutOfMemory means that a device is full. It remains usable.
	ErrOutOfMemory = kernel.ErrOutOfMemory

	// ErrClosed means that a device was used after [Device.Close].
	ErrClosed = kernel.ErrClosed
)

// Device is where ops compute. The zero Device is the CPU in full precision, [CPU] offers bfloat16
// too, and package [github.com/logitless/logitless/ops/cuda] opens a GPU. It is safe for concurrent use.
type Device device.Handle

// Precision is how a device stores and multiplies the matrices of Float32 nodes.
// Sums, log-probabilities and gradients are float32 under any.
type Precision int

// The precisions.
const (
	DefaultPrecision Precision = iota // Float32 on the CPU, and BFloat16 on a GPU
	Float32                           // that of the zero Device
	BFloat16                          // on any processor, with its bfloat16 instructions if it has them
)

// CPU returns the processor as a Device with the given precision; see docs/cpu.md.
// Float64 graphs compute in float64 under any.
func CPU(precision Precision) (Device, error) {
	switch precision {
	case DefaultPrecision, Float32:
		return Device{}, nil
	case BFloat16:
		return Device(device.BFloat16CPU()), nil
	default:
		return Device{}, fmt.Errorf("ops: precision is %d, want Float32 or BFloat16", precision)
	}
}

func (d Device) backend() kernel.Backend { return device.Handle(d).Backend() }

// String names the device, as in "cpu" or "cuda:0".
func (d Device) String() string { return d.backend().String() }

// Upload returns a copy of a float tensor that lives on the device. Bind it with
// [gorgonia.WithValue] or [gorgonia.Let]; its gradient stays on the device too.
// A bfloat16 device rounds everything but vectors to bfloat16, while the node's
// dtype remains Float32.
//
// A tensor on a GPU or in bfloat16 serves the ops of this module, [Values] and [gorgonia.Read],
// but neither stock ops nor stock solvers. Its memory is released when it is
// garbage, or by Close.
func (d Device) Upload(t tensor.Tensor) (tensor.Tensor, error) {
	uploaded, err := graph.Upload(d.backend(), t)
	return uploaded, graph.Fail("Upload", err)
}

// Sync waits for the work that a run has left on the device. Only timing needs it.
func (d Device) Sync() error { return d.backend().Sync() }

// Close releases a GPU and all its tensors. On the CPU it does nothing.
func (d Device) Close() error { return d.backend().Close() }

// DeviceStats describes what a device has done.
type DeviceStats struct {
	// Kernel is the path that the last op on a head took: "amx", "avx512bf16", "avx512", "avx2",
	// "neon", "hopper" or "portable".
	Kernel string

	Workspace    int // bytes of scratch that the op needed
	InUse        int // bytes of GPU memory held now
	Allocations  int // allocations of GPU memory so far
	Compilations int // kernels compiled so far, not counting those found in the cache
}

// Stats returns what the device has done.
func (d Device) Stats() DeviceStats { return DeviceStats(d.backend().Stats()) }
