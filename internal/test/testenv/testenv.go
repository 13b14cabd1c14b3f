// Package testenv runs tests of the public packages on every device: each CPU
// variant and a pretend GPU by default, and the real one under the tag gpu.
package testenv

import (
	"os"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Env is a device and a dtype to test with.
type Env struct {
	Name   string
	Device ops.Device
	Dtype  tensor.Dtype
}

// Each runs test on every device in Float32, and on the CPU in Float64 too.
func Each(t *testing.T, test func(*testing.T, Env)) {
	EachFloat32(t, test)
	if env := Best(t); !env.Backend().Remote() {
		env.Dtype = gorgonia.Float64
		t.Run("float64", func(t *testing.T) { test(t, env) })
	}
}

// EachFloat32 is Each for Float32 graphs alone.
func EachFloat32(t *testing.T, test func(*testing.T, Env)) {
	for _, env := range devices(t) {
		t.Run(env.Name, func(t *testing.T) { test(t, env) })
	}
}

// Best returns the fastest device, for tests too long to repeat on each.
func Best(t testing.TB) Env { return devices(t)[0] }

func envOf(name string, backend kernel.Backend) Env {
	return Env{Name: name, Device: ops.Device(device.Of(backend)), Dtype: gorgonia.Float32}
}

// Backend returns the device's kernels.
func (e Env) Backend() kernel.Backend { return device.Handle(e.Device).Backend() }

// BFloat16 reports whether the device rounds the operands of products.
func (e Env) BFloat16() bool {
	operandType, _ := e.Backend().OperandType(kernel.Float32) // every device has float32
	return operandType == kernel.BFloat16
}

// Tolerance returns the accuracy promised for a log-probability, and for a
// gradient relative to its largest element.
func (e Env) Tolerance() (logProb, gradient float64) {
	switch {
	case e.Dtype == gorgonia.Float64:
		return 1e-10, 1e-10
	case e.BFloat16():
		return 1e-4, 1e-2
	}
	return 2e-5, 1e-4
}

// Long reports whether the tests that take minutes are wanted.
func Long() bool { return os.Getenv("LOGITLESS_LONG") != "" }
