package conformance

import (
	"testing"

	"github.com/logitless/logitless/internal/oracle"
)

// The oracle, with its results rounded to narrower types, must pass its own suite.
func TestOracle(t *testing.T) {
	b := oracle.NewBFloat16()
	t.Run("Memory", func(t *testing.T) { Memory(t, b) })
	t.Run("Heads", func(t *testing.T) { Heads(t, b) })
}
