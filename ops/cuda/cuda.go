// Package cuda opens an NVIDIA GPU as an [ops.Device].
//
// It needs the build tag gpu, cgo, and CUDA 12 or 13 with cuBLAS and NVRTC; see
// docs/cuda.md. Without the tag it still compiles, and [Open] says how to build it.
// With the tag, a program exits at start-up if there is no GPU, since
// gorgonia.org/cu does.
package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Precision is [ops.Precision]. Its zero value means BFloat16 on a GPU.
type Precision = ops.Precision

// The precisions.
const (
	BFloat16 = ops.BFloat16 // on tensor cores; needs compute capability 8.0
	Float32  = ops.Float32  // true float32, not TF32; needs compute capability 7.5
)

// Config chooses a GPU and how to use it. The zero Config is the first GPU, in bfloat16.
type Config struct {
	Ordinal   int
	Precision Precision

	// Portable keeps to the kernels that run on every card, even on a Hopper GPU.
	// [ops.Device.Stats] tells which an op has used.
	Portable bool
}

// Open opens a GPU. Close it when done.
func Open(cfg Config) (ops.Device, error) {
	var operandType kernel.DType
	switch cfg.Precision {
	case ops.DefaultPrecision, BFloat16:
		operandType = kernel.BFloat16
	case Float32:
		operandType = kernel.Float32
	default:
		return ops.Device{}, fmt.Errorf("cuda: precision is %d, want BFloat16 or Float32", cfg.Precision)
	}
	backend, err := open(cfg, operandType)
	if err != nil {
		return ops.Device{}, err
	}
	return ops.Device(device.Of(backend)), nil
}
