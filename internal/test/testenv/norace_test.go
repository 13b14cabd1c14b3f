//go:build !race

package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// The race detector's pointer checks turn these panics into fatal errors.
func TestPretendMemoryCannotBeReadInPlace(t *testing.T) {
	remote, err := Pretend().Backend().Alloc(kernel.Float32, 4)
	require.NoError(t, err)
	require.Panics(t, func() { remote.Bytes() })
	require.Panics(t, func() { remote.At(0) })
}
