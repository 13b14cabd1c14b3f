package tokenizer_test

import (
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
	Chats []expectedChat
}

type expectedChat struct {
	tokenizer.ChatOptions
	Messages []tokenizer.Message
	Text     string
	IDs      []int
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
		c.check(t, tok)
	}
}

func (c expectedChat) check(t *testing.T, tok *tokenizer.Tokenizer) {
	text, err := tok.RenderChat(c.Messages, c.ChatOptions)
	require.NoError(t, err)
	require.Equal(t, c.Text, text)
	ids, err := tok.EncodeChat(c.Messages, c.ChatOptions)
	require.NoError(t, err)
	require.Equal(t, c.IDs, ids, c.Text)
}

func optional(id int, ok bool) *int {
	if !ok {
		return nil
	}
	return &id
}

// variant is a fixture with changes to the keys of its files.
type variant struct {
	expected
	Name, Base string
	Changes    map[string]object
}

func readVariants(t testing.TB) (variants []variant) {
	readJSON(t, "testdata/expected.json", &variants)
	require.NotEmpty(t, variants)
	return variants
}

func TestEveryPartAndSettingMatchesTransformers(t *testing.T) {
	for _, v := range readVariants(t) {
		t.Run(v.Name, func(t *testing.T) {
			dir := copyOf(t, v.Base)
			for file, keys := range v.Changes {
				change(t, filepath.Join(dir, file), keys)
			}
			v.check(t, load(t, dir))
		})
	}
}
