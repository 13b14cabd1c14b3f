package data_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/train"
)

func corpusConfig(t *testing.T, base string) data.CorpusConfig {
	e := encoderOf(t, base, "")
	return data.CorpusConfig{Tokenizer: e.Tokenizer, Model: e.Model, CacheDir: t.TempDir()}
}

func open(t *testing.T, c data.CorpusConfig, paths ...string) *data.Corpus {
	t.Helper()
	corpus, err := data.OpenCorpus(t.Context(), c, paths...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, corpus.Close()) })
	return corpus
}

func sequencesOf(t *testing.T, d train.Data, window int) (sequences [][]int) {
	for i := range d.Len() {
		item, err := d.Item(i)
		require.NoError(t, err)
		require.NotEmpty(t, item)
		predicted := 0
		for _, example := range item {
			predicted += len(example.IDs) - 1
			require.LessOrEqual(t, len(example.IDs), d.(interface{ Longest() int }).Longest())
			sequences = append(sequences, example.IDs)
		}
		require.LessOrEqual(t, predicted, window)
	}
	return sequences
}

// predicted returns the tokens that follow the first of each sequence.
func predicted(sequences [][]int) (ids []int) {
	for _, sequence := range sequences {
		ids = append(ids, sequence[1:]...)
	}
	return ids
}

func prose(seed uint64, words int) string {
	random := rand.New(rand.NewPCG(seed, 1))
	choices := []string{" the", " answer", "  is", " 100", ".\n\n", " 河", " café"}
	var text strings.Builder
	for range words {
		text.WriteString(choices[random.IntN(len(choices))])
	}
	return "It" + text.String()
}

func TestDocumentsOfEveryKindOfFile(t *testing.T) {
	dir := t.TempDir()
	writeIn(t, dir, "a.txt", "\uFEFFone\r\ntwo")
	writeIn(t, dir, "b/c.jsonl.gz", gzipped(t, `{"text": "three"} {"text": ""} {"text": "four"}`))
	writeIn(t, dir, "b/shard", `{"id": 1, "text": "five"}`)
	writeIn(t, dir, "d.csv", "id,text\n1,six\n")
	writeIn(t, dir, "e.txt", "")
	writeIn(t, dir, "README.md", "no document")
	var got []string
	for text, err := range data.Documents("", dir) {
		require.NoError(t, err)
		got = append(got, text)
	}
	for text, err := range data.Documents("question", "testdata/types.parquet") {
		require.NoError(t, err)
		got = append(got, text)
	}
	assert.Equal(t, []string{"one\ntwo", "three", "four", "five", "six", "1+1=", "café\n"}, got)
}

func TestWindowsPredictEachTokenOnceWithinItsDocument(t *testing.T) {
	for base, endName := range map[string]string{byteLevel: "<|endoftext|>", sentencePiece: "</s>"} {
		c := corpusConfig(t, base)
		end, _ := c.Tokenizer.ID(endName)
		var file string
		var want []int
		for i := range 40 {
			text := prose(uint64(i), i)
			file += fmt.Sprintf("{\"text\": %q}\n", text)
			ids, err := c.Tokenizer.Encode(text+endName, tokenizer.Bare)
			require.NoError(t, err)
			want = append(want, ids...)
		}
		path := write(t, "a.jsonl", file)
		for _, c.Window = range []int{1, 7, 300} {
			corpus := open(t, c, path)
			sequences := sequencesOf(t, corpus.Train, c.Window)
			heldOut := sequencesOf(t, corpus.HeldOut, c.Window)
			for _, ids := range slices.Concat(sequences, heldOut) {
				assert.NotContains(t, ids[1:len(ids)-1], end)
			}
			// A BOS is predicted only where a window ends with it.
			isBOS := func(id int) bool { return c.Tokenizer.Decode([]int{id}) == "<s>" }
			head := slices.DeleteFunc(predicted(sequences), isBOS)
			tail := slices.DeleteFunc(predicted(heldOut), isBOS)
			assert.Equal(t, want[:len(head)], head)
			assert.Equal(t, want[len(want)-len(tail):], tail)
			assert.InDelta(t, len(want)-1, len(head)+len(tail), 1)
			assert.InDelta(t, len(want)/10, len(tail), 6)
		}
	}
}

func TestALongDocumentHasTheTokensOfTheWholeText(t *testing.T) {
	text := prose(1, 20_000) + strings.Repeat("河水。\n", 8000) + prose(2, 10_000)
	for _, base := range []string{byteLevel, sentencePiece} {
		c := corpusConfig(t, base)
		want, err := c.Tokenizer.Encode(text, tokenizer.Bare)
		require.NoError(t, err)
		plain := open(t, c, write(t, "a.txt", text))
		got := predicted(sequencesOf(t, plain.Train, 300))
		require.Greater(t, len(c.Tokenizer.Decode(got)), 128<<10)
		assert.True(t, slices.Equal(want[:len(got)], got))
		row := open(t, c, write(t, "a.jsonl", fmt.Sprintf(`{"text": %q}`, text)))
		assert.Equal(t, plain.Train.Digest(), row.Train.Digest())
	}
}

func TestTheCacheServesUntilSomethingChanges(t *testing.T) {
	c := corpusConfig(t, byteLevel)
	path := write(t, "a.txt", prose(1, 100))
	reopen := func() (digest string, encoded bool) {
		c.Progress = func(int64) { encoded = true }
		corpus, err := data.OpenCorpus(t.Context(), c, path)
		require.NoError(t, err)
		require.NoError(t, corpus.Close())
		return corpus.Train.Digest(), encoded
	}
	digest, encoded := reopen()
	require.True(t, encoded)
	again, encoded := reopen()
	assert.Equal(t, digest, again)
	assert.False(t, encoded)

	files, err := filepath.Glob(filepath.Join(c.CacheDir, "*.tokens"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	whole, err := os.ReadFile(files[0])
	require.NoError(t, err)
	damaged := [][]byte{nil, whole[:len(whole)-1], whole[2:]}
	for at := 0; at < len(whole); at += 8 {
		flipped := slices.Clone(whole)
		flipped[at] ^= 1
		damaged = append(damaged, flipped)
	}
	for _, content := range damaged {
		require.NoError(t, os.WriteFile(files[0], content, 0o600))
		again, encoded = reopen()
		require.Equal(t, digest, again)
		require.True(t, encoded)
	}

	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte("At"+prose(1, 100)[2:]), 0o600))
	require.NoError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	again, _ = reopen()
	assert.NotEqual(t, digest, again)
	left, err := os.ReadDir(c.CacheDir)
	require.NoError(t, err)
	assert.Len(t, left, 2, "the tokens and their lock")

	for seed := range uint64(2) {
		setStdin(t, prose(seed, 100))
		assert.Equal(t, seed == 1, open(t, c, "-").Train.Digest() == digest)
	}
}

func TestBadCorporaAreRefused(t *testing.T) {
	c := corpusConfig(t, byteLevel)
	c.Model.Vocab = 443
	for _, bad := range []struct{ name, text, want string }{
		{"a.txt", " \n", "a.txt is empty"},
		{"a.txt", "short", "a.txt: it has 6 tokens, but training and validation need at least 20"},
		{"a.txt", prose(1, 99) + "<think>", "a.txt: it has the id 443, which is outside the model's vocabulary"},
		{"a.bin", "a\n\x00\x01", "a.bin, line 2: not UTF-8 text: it is binary"},
		{"a.jsonl", `{"text": "a"}` + "\n" + `{"body": "a"}`, `a.jsonl, line 2: "text" is missing`},
	} {
		_, err := data.OpenCorpus(t.Context(), c, write(t, bad.name, bad.text))
		assert.ErrorContains(t, err, bad.want)
	}
	path := write(t, "a.txt", prose(1, 99))
	_, err := data.OpenCorpus(t.Context(), c, path+"x")
	assert.ErrorIs(t, err, os.ErrNotExist)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	setStdin(t, prose(1, 99))
	_, err = data.OpenCorpus(ctx, c, "-")
	assert.ErrorIs(t, err, context.Canceled)
	drafts, err := filepath.Glob(filepath.Join(c.CacheDir, "*.draft"))
	require.NoError(t, err)
	assert.Empty(t, drafts)

	c.Window = 301
	_, err = data.OpenCorpus(t.Context(), c, path)
	assert.ErrorContains(t, err, "the window is 301, want 1 to the model's context of 300")
}
