package tokenizer

import (
	"testing"
	"time"
)

// ShortenMatchTimeout applies to the tokenizers that are loaded until the test ends.
func ShortenMatchTimeout(t testing.TB) {
	usual := matchTimeout
	matchTimeout = 100 * time.Millisecond
	t.Cleanup(func() { matchTimeout = usual })
}
