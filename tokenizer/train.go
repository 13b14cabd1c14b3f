package tokenizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/logitless/logitless/tokenizer/internal/bpe"
)

// TrainConfig says what tokenizer [Train] makes.
type TrainConfig struct {
	// Size counts all tokens: the 256 bytes, the learnt ones, <|endoftext|> and those of [Tokenizer.WithChat].
	Size int

	// Pattern is a regular expression that finds the words of a text, which no token spans. Empty means [Words].
	Pattern string
}

// Words is the default pattern of [Train]. A word is an English contraction, letters with the space or sign
// before them, one digit, so that a small model can learn arithmetic, a run of signs, or one of space.
const Words = `'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{M}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` +
	`|\s*[\r\n]|\s+(?!\S)|\s+`

const (
	endOfText = "<|endoftext|>"

	minTrainedSize = 256 + 1 + ChatTokens
)

// Train learns a byte-level BPE tokenizer from documents, which it reads once, and gives it the chat template
// of [Tokenizer.WithChat]. It uses all cores, and its memory does not grow with the text: beyond about a
// million different words it samples the rare ones. The same documents give the same tokenizer on any machine.
func Train(ctx context.Context, documents iter.Seq2[string, error], c TrainConfig) (*Tokenizer, error) {
	b, err := learn(ctx, documents, c)
	if err != nil {
		return nil, fail(err)
	}
	t, err := New(b)
	if err != nil {
		return nil, err
	}
	return t.WithChat()
}

func learn(ctx context.Context, documents iter.Seq2[string, error], c TrainConfig) (BPE, error) {
	if c.Size < minTrainedSize {
		return BPE{}, fmt.Errorf("the size is %d, want at least %d for the bytes and the special tokens",
			c.Size, minTrainedSize)
	}
	b := BPE{Pattern: cmp.Or(c.Pattern, Words), End: endOfText}
	find, err := findRegexp(b.Pattern)
	if err != nil {
		return BPE{}, err
	}
	counts, err := countWords(ctx, documents, splitter{find: find, behavior: isolated})
	if err != nil {
		return BPE{}, err
	}
	if len(counts) == 0 {
		return BPE{}, errors.New("the documents hold no text")
	}
	if b.Merges, err = bpe.Learn(ctx, counts, c.Size-minTrainedSize); err != nil {
		return BPE{}, err
	}
	if supported := minTrainedSize + len(b.Merges); supported < c.Size {
		return BPE{}, fmt.Errorf("the size is %d, but the text supports at most %d tokens: by then each of its "+
			"%d different words is one token", c.Size, supported, len(counts))
	}
	for value := range 256 {
		b.Tokens = append(b.Tokens, string([]byte{byte(value)}))
	}
	for _, pair := range b.Merges {
		b.Tokens = append(b.Tokens, b.Tokens[pair[0]]+b.Tokens[pair[1]])
	}
	return b, nil
}
