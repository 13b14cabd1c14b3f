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

func TestConformance(t *testing.T) {
	forEachVariant(t, func(t *testing.T, variant *cpu.Backend) {
		var b kernel.Backend = variant
		if operandTypeOf(b) == kernel.BFloat16 {
			b = withoutFloat64{variant}
		}
		if isBest := strings.Contains(t.Name(), "/"+cpu.Variants(operandTypeOf(b))[0]+"/"); !isBest && !testing.Short() && !testenv.Long() {
			b = conformance.Sampled{Backend: b}
		}
		t.Run("Memory", func(t *testing.T) { conformance.Memory(t, b) })
		t.Run("Heads", func(t *testing.T) { conformance.Heads(t, b) })
		t.Run("Layers", func(t *testing.T) { conformance.Layers(t, b) })
		t.Run("Invariance", func(t *testing.T) { conformance.Invariance(t, b) })
		t.Run("HeadInvariance", func(t *testing.T) { conformance.HeadInvariance(t, b) })
	})
}
