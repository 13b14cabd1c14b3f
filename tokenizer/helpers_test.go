package tokenizer_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

// The fixtures' folders.
const (
	byteLevel     = "bytelevel"
	sentencePiece = "sentencepiece"
)

var bothKinds = []string{byteLevel, sentencePiece}

type object = map[string]any

func load(t testing.TB, name string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(name)
	require.NoError(t, err)
	return tok
}

func fixture(t testing.TB, base string) *tokenizer.Tokenizer {
	return load(t, filepath.Join("testdata", base))
}

func encode(t testing.TB, tok *tokenizer.Tokenizer, text string, opts ...tokenizer.EncodeOption) []int {
	t.Helper()
	ids, err := tok.Encode(text, opts...)
	require.NoError(t, err)
	return ids
}

func copyOf(t testing.TB, base string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", base))))
	return dir
}

func readFile(t testing.TB, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func writeFile(t testing.TB, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func readJSON[T any](t testing.TB, path string, into *T) {
	require.NoError(t, json.Unmarshal([]byte(readFile(t, path)), into))
}

func parse(t testing.TB, text string) (o object) {
	require.NoError(t, json.Unmarshal([]byte(text), &o))
	return o
}

// change sets keys in a JSON file, which need not exist. The keys under "model" are set inside the model.
func change(t testing.TB, path string, keys object) {
	content := object{}
	if _, err := os.Stat(path); err == nil {
		readJSON(t, path, &content)
	}
	for key, value := range keys {
		if model, ok := value.(object); ok && key == "model" {
			maps.Copy(content[key].(object), model)
		} else {
			content[key] = value
		}
	}
	data, err := json.MarshalIndent(content, "", "  ")
	require.NoError(t, err)
	writeFile(t, path, string(data))
}
