package tokenizer_test

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

func id(t testing.TB, tok *tokenizer.Tokenizer, token string) int {
	id, ok := tok.ID(token)
	require.True(t, ok, token)
	return id
}

func TestSpecialTokenInTextIsOneToken(t *testing.T) {
	tok := fixture(t, byteLevel)
	end := id(t, tok, "<|endoftext|>")
	assert.Equal(t, []int{id(t, tok, "a"), end}, encode(t, tok, "a<|endoftext|>"))
	assert.NotContains(t, encode(t, tok, "a<|endoftext|>", tokenizer.Literal), end)
	_, ok := tok.ID("no such token")
	assert.False(t, ok)
}

func TestTextMustBeUTF8(t *testing.T) {
	_, err := fixture(t, byteLevel).Encode("é\uFFFD\xe9t")
	assert.EqualError(t, err, "tokenizer: not UTF-8 text: byte 5 is 0xe9")
}

func TestEndlessPatternIsStopped(t *testing.T) {
	tokenizer.ShortenMatchTimeout(t)
	dir := copyOf(t, byteLevel)
	change(t, filepath.Join(dir, specFile),
		parse(t, `{"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a|aa)+$"}}}`))
	_, err := load(t, dir).Encode(strings.Repeat("a", 100) + "b")
	assert.ErrorContains(t, err, `the pattern "(a|aa)+$" of tokenizer.json: no match within`)
}

func TestVeryLongWordsComeBack(t *testing.T) {
	for _, base := range bothKinds {
		tok := fixture(t, base)
		for _, unit := range []string{"ab", " ", "\n ", "🙂", "1", "\u0323"} {
			text := strings.Repeat(unit, 50_000)
			require.True(t, text == tok.Decode(encode(t, tok, text, tokenizer.Bare)), "%s, %q", base, unit)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	text := readFile(t, "testdata/corpus.txt")
	want := encodeChat(t, fixture(t, byteLevel), user(text))
	tok := fixture(t, byteLevel)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			ids, err := tok.EncodeChat([]tokenizer.Message{user(text)}, tokenizer.ChatOptions{})
			assert.NoError(t, err)
			assert.Equal(t, want, ids)
		})
	}
	group.Wait()
}

func TestStreamGivesWholeCharactersAsSoonAsItCan(t *testing.T) {
	tok := fixture(t, byteLevel)
	rng := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var ids []int
		text, stream := "", tok.NewStream(nil)
		for range 20 {
			ids = append(ids, rng.IntN(tok.Size()+2)-1)
			next := stream.Next(ids[len(ids)-1])
			require.True(t, utf8.ValidString(next))
			text += next
			require.Contains(t, []string{text, text + "\uFFFD"}, tok.Decode(ids), ids)
		}
		require.Equal(t, tok.Decode(ids), text+stream.Flush())
	}
}

func TestContinuationAddsUpWithItsPrompt(t *testing.T) {
	const text = "  the river\n\n🙂é rose 水\n in"
	for _, base := range bothKinds {
		tok := fixture(t, base)
		ids := encode(t, tok, text)
		for cut := range ids {
			after := tok.DecodeAfter(ids[:cut], ids[cut:], tokenizer.SkipSpecial)
			before, ok := strings.CutSuffix(text, after)
			require.True(t, ok, "%s: %q after %d ids", base, after, cut)
			// A prompt that ends inside a character leaves that character to the continuation.
			if prompt := tok.Decode(ids[:cut], tokenizer.SkipSpecial); !strings.Contains(prompt, "\uFFFD") {
				require.Equal(t, prompt, before)
			}
		}
	}
}
