package tokenizer_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

// published returns the folder that .ci/steps/tokenizers fills, and the tokenizers in it.
func published(t testing.TB) (root string, dirs []string) {
	if root = os.Getenv("LOGITLESS_TOKENIZERS"); root == "" {
		t.Skip("LOGITLESS_TOKENIZERS is not set; .ci/steps/tokenizers runs this test")
	}
	files, err := filepath.Glob(filepath.Join(root, "*", "tokenizer.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		dirs = append(dirs, filepath.Dir(file))
	}
	return root, dirs
}

func TestPublishedTokenizers(t *testing.T) {
	_, dirs := published(t)
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			var want expected
			readJSON(t, filepath.Join(dir, "expected.json"), &want)
			want.check(t, load(t, dir))
		})
	}
}

func TestPublishedTemplates(t *testing.T) {
	root, _ := published(t)
	var templates []struct {
		Name, Source string
		Chats        []expectedChat
	}
	readJSON(t, filepath.Join(root, "templates.json"), &templates)
	require.NotEmpty(t, templates)
	for _, template := range templates {
		t.Run(template.Name, func(t *testing.T) {
			tok := load(t, withTemplate(t, sentencePiece, template.Source))
			require.NotEmpty(t, template.Chats)
			for _, c := range template.Chats {
				c.check(t, tok)
			}
		})
	}
}

func BenchmarkPublishedTokenizers(b *testing.B) {
	root, dirs := published(b)
	var documents []string
	readJSON(b, filepath.Join(root, "documents.json"), &documents)
	for _, dir := range dirs {
		b.Run(filepath.Base(dir)+"/load", func(b *testing.B) {
			for b.Loop() {
				load(b, dir)
			}
		})
		b.Run(filepath.Base(dir)+"/encode", func(b *testing.B) { benchmarkEncode(b, load(b, dir), documents) })
	}
}

// The rate stays the same at every length if the time is linear.
func BenchmarkPublishedTokenizersOnOneWord(b *testing.B) {
	_, dirs := published(b)
	rng := rand.New(rand.NewPCG(1, 1))
	letters := make([]byte, 4_000_000)
	for i := range letters {
		letters[i] = "etaoinshr"[rng.IntN(9)]
	}
	for _, dir := range dirs {
		tok := load(b, dir)
		for _, length := range []int{40_000, 400_000, 4_000_000} {
			words := []string{string(letters[:length]), strings.Repeat("a", length), strings.Repeat(" ", length)}
			b.Run(fmt.Sprintf("%s/%d", filepath.Base(dir), length), func(b *testing.B) { benchmarkEncode(b, tok, words) })
		}
	}
}

func benchmarkEncode(b *testing.B, tok *tokenizer.Tokenizer, texts []string) {
	b.SetBytes(int64(len(strings.Join(texts, ""))))
	for b.Loop() {
		for _, text := range texts {
			encode(b, tok, text)
		}
	}
}
