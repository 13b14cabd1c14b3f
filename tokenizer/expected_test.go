package tokenizer_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

// expected is what testdata/reference.py records of a tokenizer.
type expected struct {
	Size     int
	BOS, EOS *int
	Texts    []struct {
		Text         string
		IDs, Literal []int
		Decoded      *string // if it is not Text
	}
	Decodings []struct {
		IDs         []int
		Text, Plain string
	}
	Chats []struct {
		tokenizer.ChatOptions
		Messages []tokenizer.Message
		Text     string
		IDs      []int
	}
}

func (want expected) check(t *testing.T, tok *tokenizer.Tokenizer) {
	assert.Equal(t, want.Size, tok.Size())
	assert.Equal(t, want.BOS, optional(tok.BOS()), "BOS")
	assert.Equal(t, want.EOS, optional(tok.EOS()), "EOS")
	require.NotEmpty(t, want.Texts)
	for _, c := range want.Texts {
		require.Equal(t, c.IDs, encode(t, tok, c.Text), "%+q", c.Text)
		if c.Literal != nil {
			require.Equal(t, c.Literal, encode(t, tok, c.Text, tokenizer.Bare, tokenizer.Literal), "%+q", c.Text)
		}
		if c.Decoded != nil {
			c.Text = *c.Decoded
		}
		require.Equal(t, c.Text, tok.Decode(c.IDs))
	}
	for _, c := range want.Decodings {
		require.Equal(t, c.Text, tok.Decode(c.IDs), c.IDs)
		require.Equal(t, c.Plain, tok.Decode(c.IDs, tokenizer.SkipSpecial), c.IDs)
	}
	for _, c := range want.Chats {
		text, err := tok.RenderChat(c.Messages, c.ChatOptions)
		require.NoError(t, err)
		require.Equal(t, c.Text, text)
		ids, err := tok.EncodeChat(c.Messages, c.ChatOptions)
		require.NoError(t, err)
		require.Equal(t, c.IDs, ids, c.Text)
	}
}

func optional(id int, ok bool) *int {
	if !ok {
		return nil
	}
	return &id
}

func TestEveryPartAndSettingMatchesTransformers(t *testing.T) {
	var variants []struct {
		expected
		Name, Base string
		Changes    map[string]object
	}
	readJSON(t, "testdata/expected.json", &variants)
	require.NotEmpty(t, variants)
	for _, v := range variants {
		t.Run(v.Name, func(t *testing.T) {
			dir := copyOf(t, v.Base)
			for file, keys := range v.Changes {
				change(t, filepath.Join(dir, file), keys)
			}
			v.check(t, load(t, dir))
		})
	}
}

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
