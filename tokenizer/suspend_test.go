//go:build unix

package tokenizer_test

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

func TestEncodingGoesOnAfterTheProcessWasSuspended(t *testing.T) {
	tokenizer.ShortenMatchTimeout(t)
	tok, text := load(t, copyOf(t, byteLevel)), readFile(t, "testdata/corpus.txt")
	want := encode(t, tok, text)
	suspend := exec.Command("sh", "-c", `for i in 1 2 3; do sleep 0.2; kill -STOP "$0"; sleep 0.4; kill -CONT "$0"; done`,
		strconv.Itoa(os.Getpid()))
	done := make(chan error, 1)
	go func() { done <- suspend.Run() }()
	for len(done) == 0 {
		require.Equal(t, want, encode(t, tok, text))
	}
	require.NoError(t, <-done)
}
