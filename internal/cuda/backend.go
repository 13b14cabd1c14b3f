//go:build gpu

// Package cuda implements the kernel contract on an NVIDIA GPU. Package driver
// owns the device and package kernels the device code; this package checks
// operands, chooses a path and launches it.
package cuda

import (
	"fmt"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// Config chooses a GPU and how it computes.
type Config struct {
	Ordinal int

	// OperandType is BFloat16, from compute capability 8.0 up, or Float32, from 7.5
	// up. Float32 is never rounded to TF32.
	OperandType kernel.DType

	// Portable rules out the Hopper kernels.
	Portable bool
}

// Backend is an open GPU. Several may be open on the same one.
type Backend struct {
	dev         *driver.Device
	operandType kernel.DType
	hopper      bool // its kernels may be used
	layers      layerState

	recording *driver.Recording // set in the copy that Record hands out

	headState
}

var _ kernel.Backend = (*Backend)(nil)

// leastCapability is ten times the compute capability that each operand type needs.
var leastCapability = map[kernel.DType]int{kernel.Float32: 75, kernel.BFloat16: 80}

// Open returns a back end on one GPU. Kernels are compiled when first used.
func Open(cfg Config) (*Backend, error) {
	least, ok := leastCapability[cfg.OperandType]
	if !ok {
		return nil, fmt.Errorf("cuda: products take bfloat16 or float32, not %v", cfg.OperandType)
	}
	dev, err := driver.Open(cfg.Ordinal)
	if err != nil {
		return nil, err
	}
	capability := 10*dev.Major + dev.Minor
	if capability < least {
		_ = dev.Close() // the capability says more
		return nil, fmt.Errorf("%s: %v needs compute capability %d.%d, and the %s has %d.%d",
			dev, cfg.OperandType, least/10, least%10, dev.Name, dev.Major, dev.Minor)
	}
	if err := kernels.CheckArch(dev.Major, dev.Minor); err != nil {
		_ = dev.Close() // likewise
		return nil, fmt.Errorf("%s (%s): %w", dev, dev.Name, err)
	}
	hopper := capability == 90 && cfg.OperandType == kernel.BFloat16 && !cfg.Portable
	return &Backend{dev: dev, operandType: cfg.OperandType, hopper: hopper}, nil
}

// do queues the work of f or, while b is being recorded, adds it to the recording.
func (b *Backend) do(f func(c *driver.Call)) error {
	if b.recording != nil {
		return b.recording.Do(f)
	}
	return b.dev.Do(f)
}

// Driver returns the device below b.
func (b *Backend) Driver() *driver.Device { return b.dev }

func (b *Backend) String() string { return b.dev.String() }

// Remote implements kernel.Memory.
func (b *Backend) Remote() bool { return true }

// OperandType implements kernel.Memory.
func (b *Backend) OperandType(fullType kernel.DType) (kernel.DType, error) {
	if fullType != kernel.Float32 {
		return 0, fmt.Errorf("%s computes in float32, not %v", b, fullType)
	}
	return b.operandType, nil
}

// Sync implements kernel.Memory.
func (b *Backend) Sync() error { return b.dev.Do(func(c *driver.Call) { c.Sync() }) }

// Stats implements kernel.Memory.
func (b *Backend) Stats() kernel.Stats { return b.dev.Stats() }

// Close implements kernel.Memory.
func (b *Backend) Close() error { return b.dev.Close() }

// typed returns the module of a source with the line "// variant T: float bf16".
func typed(file string, t kernel.DType) kernels.Module {
	if t == kernel.BFloat16 {
		return kernels.Module{File: file, Defines: "T=bf16"}
	}
	return kernels.Module{File: file, Defines: "T=float"}
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }
