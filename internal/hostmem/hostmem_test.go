package hostmem

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLiveMemoryCountsAndGarbageDoesNot(t *testing.T) {
	const mib = 1 << 20
	held := make([]byte, 64*mib)
	require.ErrorContains(t, check(64*mib, 100*mib),
		"0.06 GiB are needed beside the 0.06 GiB in use, and it allows 0.10 GiB")
	runtime.KeepAlive(held)
	require.NoError(t, check(64*mib, 100*mib))
}
