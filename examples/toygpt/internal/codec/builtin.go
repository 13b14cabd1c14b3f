package codec

import (
	"fmt"
	"strings"
	"sync"

	tiktoken "github.com/tiktoken-go/tokenizer/codec"

	"github.com/logitless/logitless/tokenizer"
)

// Builtin is a tokenizer that needs no files. Its last id ends a text.
type Builtin struct {
	Name  string
	Vocab int

	endName string // what stands for the last id in a text, if anything does
	encode  func(string) ([]int, error)
	piece   func(id int) string
}

var gpt2 = sync.OnceValue(tiktoken.NewR50kBase)

// Builtins are the values of -tokenizer.
var Builtins = map[string]Builtin{
	"bytes": {
		Name: "bytes", Vocab: 257,
		encode: func(text string) ([]int, error) { return toInts([]byte(text)), nil },
		piece:  func(id int) string { return string([]byte{byte(id)}) },
	},
	"gpt2": {
		Name: "gpt2", Vocab: 50257, endName: "<|endoftext|>",
		encode: func(text string) ([]int, error) {
			ids, _, err := gpt2().Encode(text)
			return toInts(ids), err
		},
		piece: func(id int) string {
			piece, _ := gpt2().Decode([]uint{uint(id)}) // it has every id but the last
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

// Literal returns the tokenizer for which the name of the end token is text like any other.
func (b Builtin) Literal() Builtin {
	b.endName = ""
	return b
}

// Encode implements [Codec].
func (b Builtin) Encode(text string) (ids []int, err error) {
	if b.endName == "" {
		return b.encode(text)
	}
	for document := range strings.SplitSeq(text, b.endName) {
		part, err := b.encode(document)
		if err != nil {
			return nil, err
		}
		ids = append(append(ids, part...), b.Vocab-1)
	}
	return ids[:len(ids)-1], nil
}

// EncodeAnswer implements [Codec].
func (b Builtin) EncodeAnswer(text string) ([]int, error) { return b.encode(text) }

// EncodeChat implements [Codec], by refusing.
func (b Builtin) EncodeChat([]tokenizer.Message, tokenizer.ChatOptions) ([]int, error) {
	return nil, fmt.Errorf("the tokenizer %s has no chat template, so it takes plain text but not messages", b.Name)
}

// NewStream implements [Codec].
func (b Builtin) NewStream([]int) Stream { return pieces(b) }

// EOS implements [Codec].
func (b Builtin) EOS() (int, bool) { return b.Vocab - 1, true }

// Fingerprint implements [Codec].
func (b Builtin) Fingerprint() string { return b.Name }

type pieces Builtin

func (p pieces) Next(id int) string {
	if id == p.Vocab-1 {
		return ""
	}
	return p.piece(id)
}

func (pieces) Flush() string { return "" }
