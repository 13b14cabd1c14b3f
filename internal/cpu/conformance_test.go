package cpu_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/conformance"
	"github.com/logitless/logitless/internal/test/testenv"
)

var precisions = []kernel.DType{kernel.Float32, kernel.BFloat16}

func forEachVariant(t *testing.T, test func(*testing.T, *cpu.Backend)) {
	for _, operandType := range precisions {
		for _, name := range cpu.Variants(operandType) {
			t.Run(name+"/"+operandType.String(), func(t *testing.T) {
				b, err := cpu.NewVariant(name, operandType)
				require.NoError(t, err)
				test(t, b)
			})
		}
	}
}

// withoutFloat64 spares the suite that type, which does not depend on the precision.
type withoutFloat64 struct{ *cpu.Backend }

func (b withoutFloat64) OperandType(fullType kernel.DType) (kernel.DType, error) {
	if fullType == kernel.Float64 {
		return 0, errors.ErrUnsupported
	}
	return b.Backend.OperandType(fullType)
}

func operandTypeOf(b kernel.Backend) kernel.DType {
	operandType, _ := b.OperandType(kernel.Float32) // every back end has float32
	return operandType
}

var suites = map[string]func(*testing.T, kernel.Backend){
	"Memory": conformance.Memory, "Heads": conformance.Heads, "Layers": conformance.Layers,
	"Invariance": conformance.Invariance, "HeadInvariance": conformance.HeadInvariance,
}

// The oracle takes most of the time, on one core. So the suites run side by side, each on a back end of its own.
func TestConformance(t *testing.T) {
	forEachVariant(t, func(t *testing.T, variant *cpu.Backend) {
		t.Parallel()
		for name, suite := range suites {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				suite(t, conformingTwin(t, variant))
			})
		}
	})
}

// conformingTwin returns a new back end like variant, which tells the suites what to leave out.
func conformingTwin(t *testing.T, variant *cpu.Backend) kernel.Backend {
	name := strings.Split(t.Name(), "/")[1]
	operandType := operandTypeOf(variant)
	twin, err := cpu.NewVariant(name, operandType)
	require.NoError(t, err)
	var b kernel.Backend = twin
	if operandType == kernel.BFloat16 {
		b = withoutFloat64{twin}
	}
	if isBest := name == cpu.Variants(operandType)[0]; !isBest && !testing.Short() && !testenv.Long() {
		return conformance.Sampled{Backend: b}
	}
	return b
}
