package cpu_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/conformance"
	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/testenv"
)

var precisions = []kernel.DType{kernel.Float32, kernel.BFloat16}

func forEachVariant(t *testing.T, test func(*testing.T, *cpu.Backend)) {
	for _, narrow := range precisions {
		for _, name := range cpu.Variants(narrow) {
			t.Run(name+"/"+narrow.String(), func(t *testing.T) {
				b, err := cpu.NewVariant(name, narrow)
				require.NoError(t, err)
				test(t, b)
			})
		}
	}
}

// withoutFloat64 spares the suite that type, which does not depend on the precision.
type withoutFloat64 struct{ *cpu.Backend }

func (b withoutFloat64) Narrow(wide kernel.DType) (kernel.DType, error) {
	if wide == kernel.Float64 {
		return 0, errors.ErrUnsupported
	}
	return b.Backend.Narrow(wide)
}

func narrowOf(b kernel.Backend) kernel.DType {
	narrow, _ := b.Narrow(kernel.Float32) // every back end has float32
	return narrow
}

func TestConformance(t *testing.T) {
	forEachVariant(t, func(t *testing.T, variant *cpu.Backend) {
		var b kernel.Backend = variant
		if narrowOf(b) == kernel.BFloat16 {
			b = withoutFloat64{variant}
		}
		if isBest := strings.Contains(t.Name(), "/"+cpu.Variants(narrowOf(b))[0]+"/"); !isBest && !testing.Short() && !testenv.Long() {
			b = conformance.Sampled{Backend: b}
		}
		t.Run("Memory", func(t *testing.T) { conformance.Memory(t, b) })
		t.Run("Heads", func(t *testing.T) { conformance.Heads(t, b) })
		t.Run("Layers", func(t *testing.T) { conformance.Layers(t, b) })
		t.Run("Invariance", func(t *testing.T) { conformance.Invariance(t, b) })
		t.Run("HeadInvariance", func(t *testing.T) { conformance.HeadInvariance(t, b) })
	})
}
