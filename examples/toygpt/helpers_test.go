package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/rl"
)

// asCommand, in the environment, turns the test binary into toygpt.
const asCommand = "TOYGPT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	if err := os.Setenv("HF_HUB_OFFLINE", "1"); err != nil { // a misspelt folder looks like a name on the hub
		panic(err)
	}
	cache, err := os.MkdirTemp("", "corpora")
	if err := errors.Join(err, os.Setenv("XDG_CACHE_HOME", cache)); err != nil {
		panic(err)
	}
	m.Run()
	_ = os.RemoveAll(cache) // it is among the temporary files anyway
}

var source, _ = os.Getwd() // a failure shows when it is read

const metricsName = "metrics.jsonl"

// small are the flags of a model that trains in moments.
const small = "-layers 1 -hidden 32 -heads 2 -context 16 "

// try runs a command line, whose arguments follow line's own.
func try(t *testing.T, line string, args ...string) (stdout, stderr string, err error) {
	var out, log bytes.Buffer
	err = run(t.Context(), slices.Concat(strings.Fields(line), args), &out, &log)
	return out.String(), log.String(), err
}

func toygpt(t *testing.T, line string, args ...string) string {
	stdout, stderr, err := try(t, line, args...)
	require.NoError(t, err, stderr)
	return stdout
}

func write(t *testing.T, name, text string) {
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
}

func read(t *testing.T, name string) string {
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

// sums is a task file in which the answers are strings.
func sums() string {
	var lines strings.Builder
	for i := range 16 {
		fmt.Fprintf(&lines, `{"prompt": "%d+%d=", "answer": "%d"}`+"\n", i%4*5, i/4, i%4*5+i/4)
	}
	return lines.String()
}

// workspace moves to an empty folder with the files text.txt and sums.jsonl.
func workspace(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "text.txt", strings.Repeat("one two three four\n", 40))
	write(t, "sums.jsonl", sums())
}

// taught is workspace, with a model in the folder sft that gets some sums right.
func taught(t *testing.T) {
	workspace(t)
	if taughtFiles != nil {
		require.NoError(t, os.CopyFS("sft", taughtFiles))
		return
	}
	toygpt(t, "sft -out sft -steps 120 -batch 16 -rate 5e-3 "+small+"sums.jsonl")
	files := fstest.MapFS{}
	require.NoError(t, fs.WalkDir(os.DirFS("sft"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = &fstest.MapFile{Data: []byte(read(t, "sft/"+name))}
		}
		return err
	}))
	taughtFiles = files
}

// taughtFiles are those of the first call of taught, which later ones copy.
var taughtFiles fs.FS

// lastChange returns the two figures in the last line of stdout.
func lastChange(t *testing.T, label, stdout string) (before, after float64) {
	lines := strings.Split(strings.TrimSuffix(stdout, "\n"), "\n")
	_, err := fmt.Sscanf(lines[len(lines)-1], label+": %f -> %f", &before, &after)
	require.NoError(t, err, stdout)
	return before, after
}

func metricsOf(t *testing.T, dir string) []rl.Metrics {
	metrics, err := rl.ReadMetrics(filepath.Join(dir, metricsName))
	require.NoError(t, err)
	return metrics
}

// decodeLines returns the values of JSON Lines.
func decodeLines[T any](t *testing.T, text string) (values []T) {
	for line := range strings.Lines(text) {
		var value T
		require.NoError(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

// requireWarnsOnce requires a command to succeed, with one warning that has some words.
func requireWarnsOnce(t *testing.T, words, line string, args ...string) {
	_, stderr, err := try(t, line, args...)
	require.NoError(t, err)
	require.Len(t, regexp.MustCompile("warning: .*"+regexp.QuoteMeta(words)).FindAllString(stderr, -1), 1, stderr)
}

func requireSameRun(t *testing.T, a, b string) {
	require.Equal(t, metricsOf(t, a), metricsOf(t, b))
	require.True(t, read(t, a+"/model.safetensors") == read(t, b+"/model.safetensors"), "the checkpoints differ")
}

// requireSameSteps is for runs that add up in another order.
func requireSameSteps(t *testing.T, a, b string) {
	want, got := metricsOf(t, a), metricsOf(t, b)
	require.Len(t, got, len(want))
	for i := range want {
		require.Positive(t, want[i]["gradient_norm"])
		require.InDeltaMapValues(t, want[i], got[i], 1e-3)
	}
}
