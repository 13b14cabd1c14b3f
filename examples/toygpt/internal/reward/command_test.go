//go:build !windows

package reward

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// script returns the path of a program, in which a shell would find several words.
func script(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "my verifier; 1")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body), 0o700))
	return path
}

func start(t *testing.T, line string, timeout time.Duration) *Command {
	c, err := Start(line, timeout)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func TestOneProcessServesEveryRequest(t *testing.T) {
	path := script(t, `n=0
while read -r line; do
	printf '%s\n' "$line" >>"$1"
	n=$((n+1))
	if [ $n = 2 ]; then echo '{"reward": null}'; else printf '\n{"reward": %d, "why": "x"}\r\n' $n; fi
done`)
	t.Chdir(t.TempDir())
	c := start(t, `"`+path+`" '$HOME *'`, time.Minute)
	task := map[string]json.RawMessage{"id": []byte("9007199254740993"), "tests": []byte("[1,\n 2]")}
	rewards, err := c.Score(t.Context(), []Request{{task, "a\n$(b)", true}, {task, "", false}})
	require.NoError(t, err)
	require.Equal(t, 1.0, rewards[0])
	require.True(t, math.IsNaN(rewards[1]))
	rewards, err = c.Score(t.Context(), []Request{{nil, "c", false}})
	require.NoError(t, err)
	require.Equal(t, []float64{3}, rewards)

	received, err := os.ReadFile("$HOME *")
	require.NoError(t, err)
	require.Equal(t, `{"completion":"a\n$(b)","id":9007199254740993,"tests":[1,2],"truncated":true}
{"completion":"","id":9007199254740993,"tests":[1,2],"truncated":false}
{"completion":"c","truncated":false}
`, string(received))
}

func TestABatchLargerThanThePipesDoesNotBlock(t *testing.T) {
	c := start(t, script(t, `while read -r line; do printf '{"reward": 1, "echo": %s}\n' "$line"; done`), time.Minute)
	rewards, err := c.Score(t.Context(), slices.Repeat([]Request{{Completion: strings.Repeat("x", 1000)}}, 300))
	require.NoError(t, err)
	require.Equal(t, slices.Repeat([]float64{1}, 300), rewards)
}

func TestFailuresAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		`exit 3`:                               "it exited without an answer (exit status 3)",
		`read -r l; echo '{"reward": 1}'`:      `for the completion "b", it exited without an answer (exit status 0)`,
		`kill -9 $$`:                           "signal: killed",
		`read -r l; echo hello`:                `it answered "hello", want {"reward": number or null}`,
		`read -r l; echo 1`:                    `it answered "1"`,
		`read -r l; echo '{"score": 1}'`:       "want {",
		`read -r l; echo '{"reward": "1"}'`:    "want {",
		`read -r l; echo '{"reward": NaN}'`:    "want {",
		`read -r l; echo '{"reward": 1e999}'`:  "want {",
		`read -r l; head -c 2000000 /dev/zero`: "a line of more than",
	} {
		path := script(t, body)
		_, err := start(t, path, time.Minute).Score(t.Context(), []Request{{Completion: "a"}, {Completion: "b"}})
		assert.ErrorContains(t, err, `the reward command "`+path+`": `)
		assert.ErrorContains(t, err, want)
	}
}

func TestAProgramThatHangsIsEnded(t *testing.T) {
	c := start(t, script(t, "sleep 600"), 50*time.Millisecond)
	_, err := c.Score(t.Context(), []Request{{Completion: strings.Repeat("x", 1<<20)}})
	require.ErrorContains(t, err, "no answer within 50ms")
	require.Equal(t, "signal: killed", c.cmd.ProcessState.String())

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = start(t, script(t, "sleep 600"), time.Hour).Score(ctx, []Request{{}})
	require.ErrorIs(t, err, context.Canceled)
}

func TestAnAnswerTooManyIsFound(t *testing.T) {
	c := start(t, script(t, `while read -r l; do echo '{"reward": 1}'; echo '{"reward": 2}'; done`), time.Minute)
	_, err := c.Score(t.Context(), []Request{{}})
	if err == nil { // the second line had not arrived yet
		require.Eventually(t, func() bool { return len(c.lines) > 0 }, time.Minute, time.Millisecond)
		_, err = c.Score(t.Context(), []Request{{}})
	}
	require.ErrorContains(t, err, "unasked")
}

func TestCommandLinesThatCannotRun(t *testing.T) {
	for line, want := range map[string]string{
		"no-such-verifier x": "executable file not found",
		"cat | cat":          "no shell runs it",
		"cat > file":         "no shell runs it",
		`cat "x`:             "balanced quotes",
		" ":                  "want a program",
	} {
		_, err := Start(line, time.Minute)
		assert.ErrorContains(t, err, want)
	}
}
