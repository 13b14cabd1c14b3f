package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"

	"github.com/logitless/logitless/nn"
)

// tokenizer turns text into ids and back. Its last id, end, ends a text.
type tokenizer struct {
	name   string
	end    int
	encode func(string) ([]int, error)
	piece  func(id int) string
}

var gpt2Codec = sync.OnceValue(codec.NewR50kBase)

var tokenizers = map[string]tokenizer{
	"bytes": {
		name: "bytes", end: 256,
		encode: func(text string) ([]int, error) { return toInts([]byte(text)), nil },
		piece:  func(id int) string { return string([]byte{byte(id)}) },
	},
	"gpt2": {
		name: "gpt2", end: 50256,
		encode: func(text string) ([]int, error) {
			ids, _, err := gpt2Codec().Encode(text)
			return toInts(ids), err
		},
		piece: func(id int) string {
			piece, _ := gpt2Codec().Decode([]uint{uint(id)}) // it has every id below end
			return piece
		},
	},
}

func toInts[T byte | uint](ids []T) []int {
	ints := make([]int, len(ids))
	for i, id := range ids {
		ints[i] = int(id)
	}
	return ints
}

// decode returns the text of ids, up to any end token.
func (t tokenizer) decode(ids []int) string {
	if end := slices.Index(ids, t.end); end >= 0 {
		ids = ids[:end]
	}
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(t.piece(id))
	}
	return text.String()
}

// tokenizerKey is where a model's metadata names its tokenizer.
const tokenizerKey = "tokenizer"

func tokenizerOf(model *nn.Model) (tokenizer, error) {
	name := model.Metadata[tokenizerKey]
	t, known := tokenizers[name]
	switch {
	case name == "":
		return t, fmt.Errorf("the checkpoint records no tokenizer (%s), so it takes ids but not text", names(tokenizers))
	case !known:
		return t, fmt.Errorf("the checkpoint records the tokenizer %q, want one of %s", name, names(tokenizers))
	case model.Config().Vocab != t.end+1:
		return t, fmt.Errorf("the checkpoint has %d tokens, but its tokenizer, %s, has %d", model.Config().Vocab, name, t.end+1)
	}
	return t, nil
}
