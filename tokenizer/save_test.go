package tokenizer_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

func saved(t *testing.T, tok *tokenizer.Tokenizer) string {
	dir := filepath.Join(t.TempDir(), "new")
	require.NoError(t, tok.Save(dir))
	return dir
}

// abc has the tokens "ab" and "abc" after the bytes.
func abc() tokenizer.BPE {
	b := tokenizer.BPE{Merges: [][2]int{{'a', 'b'}, {256, 'c'}}, Pattern: `\d|\D+`, End: "<end>"}
	for value := range 256 {
		b.Tokens = append(b.Tokens, string([]byte{byte(value)}))
	}
	b.Tokens = append(b.Tokens, "ab", "abc")
	return b
}

func TestNewEncodesByItsMerges(t *testing.T) {
	tok, err := tokenizer.New(abc())
	require.NoError(t, err)
	const text = "abcab é<end>"
	want := []int{257, 256, ' ', 0xc3, 0xa9, 258}
	for _, tok := range []*tokenizer.Tokenizer{tok, load(t, saved(t, tok))} {
		require.Equal(t, want, encode(t, tok, text))
		require.Equal(t, text, tok.Decode(want))
		end, _ := tok.EOS()
		require.Equal(t, 258, end)
	}
}

func TestNewRefusesWhatCannotEncode(t *testing.T) {
	for want, spoil := range map[string]func(*tokenizer.BPE){
		"lacks the byte 0x07":         func(b *tokenizer.BPE) { b.Tokens[7] = "xy" },
		`Tokens[257] is "ab"`:         func(b *tokenizer.BPE) { b.Tokens[257] = "ab" },
		"Merges[1] is [256 258]":      func(b *tokenizer.BPE) { b.Merges[1][1] = 258 },
		`merge 1 joins "ab" and "d"`:  func(b *tokenizer.BPE) { b.Merges[1][1] = 'd' },
		"End: a token's text is":      func(b *tokenizer.BPE) { b.End = "" },
		`"abc", which is one of the`:  func(b *tokenizer.BPE) { b.End = "abc" },
		"Split pattern is not suppor": func(b *tokenizer.BPE) { b.Pattern = "(" },
	} {
		b := abc()
		spoil(&b)
		_, err := tokenizer.New(b)
		require.ErrorContains(t, err, want)
	}
}

func TestSaveKeepsTheFingerprint(t *testing.T) {
	// This one has its end token from the model's config alone.
	beside := copyOf(t, byteLevel)
	require.NoError(t, os.Remove(filepath.Join(beside, "tokenizer_config.json")))
	writeFile(t, filepath.Join(beside, "config.json"), `{"model_type": "gpt2"}`)
	_, ok := load(t, beside).EOS()
	require.True(t, ok)

	for _, tok := range []*tokenizer.Tokenizer{fixture(t, byteLevel), fixture(t, sentencePiece), load(t, beside)} {
		dir := saved(t, tok)
		require.Equal(t, tok.Fingerprint(), load(t, dir).Fingerprint())
		require.NoError(t, tok.Save(dir))
	}
}

func TestSaveReplacesNothing(t *testing.T) {
	tok, err := tokenizer.New(abc())
	require.NoError(t, err)
	for _, name := range []string{"tokenizer.json", "chat_template.jinja"} {
		dir := t.TempDir()
		writeFile(t, filepath.Join(dir, name), "mine")
		require.ErrorContains(t, tok.Save(dir), name+" is of another tokenizer")
		entries, _ := os.ReadDir(dir)
		require.Len(t, entries, 1)
		require.Equal(t, "mine", readFile(t, filepath.Join(dir, name)))
	}
}

func TestAddedTokensFollowTheOthers(t *testing.T) {
	corpus := readFile(t, "testdata/corpus.txt")
	for _, kind := range bothKinds {
		base := fixture(t, kind)
		size, fingerprint := base.Size(), base.Fingerprint()
		end, _ := base.EOS()
		added, err := base.WithTokens(
			tokenizer.Token{Text: "<plain>"}, tokenizer.Token{Text: base.Decode([]int{end})},
			tokenizer.Token{Text: "<control>", Special: true}, tokenizer.Token{Text: "<plain>"},
		)
		require.NoError(t, err)
		for _, tok := range []*tokenizer.Tokenizer{added, load(t, saved(t, added))} {
			require.Equal(t, size+2, tok.Size())
			require.Equal(t, encode(t, base, corpus), encode(t, tok, corpus))
			text := "<control><plain>" + base.Decode([]int{end})
			require.Equal(t, []int{size + 1, size, end}, encode(t, tok, text, tokenizer.Bare))
			require.False(t, slices.Contains(encode(t, tok, "<control>", tokenizer.Literal), size+1))
			require.Equal(t, "<plain>", tok.Decode([]int{size, size + 1, end}, tokenizer.SkipSpecial))
			require.True(t, tok.HasChatTemplate())
		}
		require.Equal(t, fingerprint, load(t, saved(t, base)).Fingerprint())
		require.Equal(t, size, base.Size())

		_, err = base.WithTokens(tokenizer.Token{Text: "\xff"})
		require.ErrorContains(t, err, "not UTF-8")
		_, err = base.WithChat()
		require.ErrorContains(t, err, "has a chat template already")
	}
}
