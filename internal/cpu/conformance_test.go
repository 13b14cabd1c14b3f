package cpu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/conformance"
	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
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

func TestConformance(t *testing.T) {
	forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
		t.Run("Memory", func(t *testing.T) { conformance.Memory(t, b) })
		t.Run("Heads", func(t *testing.T) { conformance.Heads(t, b) })
		t.Run("Layers", func(t *testing.T) { conformance.Layers(t, b) })
		t.Run("Invariance", func(t *testing.T) { conformance.Invariance(t, b) })
		t.Run("HeadInvariance", func(t *testing.T) { conformance.HeadInvariance(t, b) })
	})
}
