//go:build !windows

package reward

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/rl"
)

const secret = "sk-secret"

// script returns the path of a program, in which a shell would find several words.
func script(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "my verifier; 1")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body), 0o700))
	return path
}

func start(t *testing.T, command string, timeout time.Duration) *Program {
	p, err := Start("judge", command, timeout)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func startScript(t *testing.T, body string) *Program {
	return start(t, `"`+script(t, body)+`" --api-key=`+secret, 0)
}

func completions(texts ...string) (samples []rl.Sample) {
	for _, text := range texts {
		samples = append(samples, rl.Sample{Text: text})
	}
	return samples
}

type parts = map[string]float64

func TestOneProcessServesEveryRequest(t *testing.T) {
	path := script(t, `n=0
while read -r line; do
	printf '%s\n' "$line" >>"$1"
	n=$((n+1))
	if [ $n = 2 ]; then echo '{"reward": null}'; else printf '\n{"reward": %d, "why": "x"}\r\n' $n; fi
done`)
	t.Chdir(t.TempDir())
	score := start(t, `"`+path+`" '$HOME *'`, 0).Reward().Parts
	task := rl.Task{Fields: []byte(`{"id": 9007199254740993, "tests": [1,` + "\n" + ` 2]}`)}
	got, err := score(t.Context(), []rl.Sample{{Task: task, Text: "a\n$(b)", Truncated: true}, {Task: task}})
	require.NoError(t, err)
	require.Equal(t, parts{"": 1}, got[0])
	require.True(t, math.IsNaN(got[1][""]))
	got, err = score(t.Context(), []rl.Sample{
		sample("c", "7"),
		{Task: rl.Task{Fields: []byte(`{"completion": "own"}`)}, Text: "d"},
	})
	require.NoError(t, err)
	require.Equal(t, []parts{{"": 3}, {"": 4}}, got)

	received, err := os.ReadFile("$HOME *")
	require.NoError(t, err)
	require.Equal(t, `{"completion":"a\n$(b)","id":9007199254740993,"tests":[1,2],"truncated":true}
{"completion":"","id":9007199254740993,"tests":[1,2],"truncated":false}
{"answer":"7","completion":"c","id":1,"truncated":false}
{"completion":"d","id":2,"task_completion":"own","truncated":false}
`, string(received))
}

func TestPartsOfAReward(t *testing.T) {
	p := startScript(t, `read -r l; printf '\357\273\277{"rewards": {"format": 1, "correct": 0.5}}\n'
read -r l; echo '{"rewards": {"format": null}}'
read -r l; echo '{"rewards": null}'`)
	got, err := p.Reward().Parts(t.Context(), completions("a", "b", "c"))
	require.NoError(t, err)
	assert.Equal(t, parts{"format": 1, "correct": 0.5}, got[0])
	assert.True(t, math.IsNaN(got[1]["format"]))
	assert.Empty(t, got[2])
}

// swapsPairs pays each completion the number that it is, and answers every two requests in reverse.
const swapsPairs = `answer() { printf '%s\n' "$1" | sed 's/"completion":"\([0-9]*\)"/"reward":\1/; s/é/\\u00e9/'; }
while read -r first && read -r second; do answer "$second"; answer "$first"; done`

func TestAnswersOutOfOrderAreMatchedByID(t *testing.T) {
	for name, rows := range map[string][2]string{
		"ids of ours":    {`{}`, `{}`},
		"the tasks' own": {`{"id": "é"}`, `{"id": {"file": 1.0}}`},
		"a null":         {`{"id": "x"}`, `{"id": null}`},
	} {
		var samples []rl.Sample
		var want []parts
		for i := range 8 {
			samples = append(samples, rl.Sample{Task: rl.Task{Fields: []byte(rows[i/4])}, Text: strconv.Itoa(i)})
			want = append(want, parts{"": float64(i)})
		}
		got, err := startScript(t, swapsPairs).Reward().Parts(t.Context(), samples)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestSeveralProgramsAndCallersAtOnce(t *testing.T) {
	var callers sync.WaitGroup
	for program := range 2 {
		score := startScript(t, swapsPairs).Reward().Parts
		for caller := range 3 {
			callers.Go(func() {
				n := 100*program + 10*caller
				got, err := score(t.Context(), completions(strconv.Itoa(n), strconv.Itoa(n+1)))
				assert.NoError(t, err)
				assert.Equal(t, []parts{{"": float64(n)}, {"": float64(n + 1)}}, got)
			})
		}
	}
	callers.Wait()
}

func TestABatchLargerThanThePipesDoesNotBlock(t *testing.T) {
	p := startScript(t, `while read -r line; do printf '{"reward": 1, "echo": %s}\n' "$line"; done`)
	got, err := p.Reward().Parts(t.Context(), slices.Repeat(completions(strings.Repeat("x", 1000)), 200))
	require.NoError(t, err)
	require.Equal(t, slices.Repeat([]parts{{"": 1}}, 200), got)
}

func TestFailuresAreNamedWithoutTheCommand(t *testing.T) {
	for body, want := range map[string]string{
		`exit 3`:                              "it exited without an answer (exit status 3)",
		`sleep 600 & exit 4`:                  "it exited without an answer (exit status 4)",
		`echo '{"reward": 1}'`:                `"b" of the task with ID 0, it exited without an answer (exit status 0)`,
		`kill -9 $$`:                          "signal: killed",
		`echo hello`:                          `it wrote "hello", want a JSON object`,
		`echo 1`:                              `it wrote "1"`,
		`echo '{"reward": NaN}'`:              "want a JSON object",
		`echo '{"score": 1}'`:                 `want {"reward": number or null}`,
		`echo '{"reward": "1"}'`:              "want {",
		`echo '{"reward": 1e999}'`:            "want {",
		`echo '{"rewards": [1]}'`:             "want {",
		`echo '{"rewards": {"a": "1"}}'`:      "want {",
		`echo '{"id": 7, "reward": 1}'`:       "the id 7, which is unknown",
		`yes '{"id": 2, "reward": 1}'`:        "the id 2, which is unknown or has been answered",
		`head -c 17000000 /dev/zero; sleep 9`: "a line of more than",
	} {
		p := startScript(t, "read -r a; read -r b; "+body)
		_, err := p.Reward().Parts(t.Context(), completions("a", "b"))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), secret)
		assert.NotContains(t, err.Error(), "verifier")

		_, err = p.Reward().Parts(t.Context(), completions("c"))
		assert.Error(t, err, "it has been ended")
	}
}

func TestAProgramThatHangsIsEnded(t *testing.T) {
	p := start(t, script(t, "sleep 600"), 50*time.Millisecond)
	_, err := p.Reward().Parts(t.Context(), completions(strings.Repeat("x", 1<<20)))
	require.ErrorContains(t, err, "no answer within 50ms")
	require.Equal(t, "signal: killed", p.process.cmd.ProcessState.String())

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = startScript(t, "sleep 600").Reward().Parts(ctx, completions("a"))
	require.ErrorIs(t, err, context.Canceled)
}

func TestAnAnswerTooManyIsFound(t *testing.T) {
	for _, body := range []string{
		`read -r l; echo '{"reward": 1}'; echo '{"reward": 2}'; read -r l`,
		`read -r l; echo '{"reward": 1}'; read -r l; echo '{"reward": 2}'`,
	} {
		p, err := Start("judge", script(t, body), 0)
		require.NoError(t, err)
		_, err = p.Reward().Parts(t.Context(), completions("a"))
		require.ErrorContains(t, errors.Join(err, p.Close()), "unasked")
	}
}

func TestCommandsThatCannotRun(t *testing.T) {
	for command, want := range map[string]string{
		"no-such-verifier " + secret: "executable file not found",
		"KEY=" + secret + " cat":     "executable file not found",
		"./" + secret:                "no such file",
		"cat | cat " + secret:        "no shell runs it",
		"cat > " + secret:            "no shell runs it",
		`cat "` + secret:             "balanced quotes",
		" ":                          "want a program",
	} {
		_, err := Start("judge", command, 0)
		require.ErrorContains(t, err, `the program "judge": `)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), secret)
	}
}

func TestADigestTellsCommandsApart(t *testing.T) {
	assert.Equal(t, "ba7816bf8f01cfea", Digest("abc")) // the start of SHA-256's first test vector
	assert.NotEqual(t, Digest("judge --key=a"), Digest("judge --key=b"))
}
