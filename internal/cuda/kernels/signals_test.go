//go:build gpu

package kernels

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSignalsReachGoAfterCompiling(t *testing.T) {
	received := make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(received)
	_, err := newProgram(Module{File: "memory.cu"}, "sm_80").compile()
	require.NoError(t, err)

	// A handler without Go's flags is fatal only on a thread that is running Go code.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, sent := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		require.NoError(t, syscall.Tgkill(os.Getpid(), syscall.Gettid(), sent))
		require.Equal(t, sent, <-received)
	}
}
