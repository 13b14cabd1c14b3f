package builtin

import (
	"slices"

	tiktoken "github.com/tiktoken-go/tokenizer/codec"

	"github.com/logitless/logitless/tokenizer"
)

const gpt2Tokens = 50256 // without the one that ends a text

func newGPT2() (*tokenizer.Tokenizer, error) {
	b := tokenizer.BPE{End: "<|endoftext|>"}
	codec := tiktoken.NewR50kBase()
	earlier := make(map[string]int, gpt2Tokens)
	for id := range gpt2Tokens {
		token, err := codec.Decode([]uint{uint(id)})
		if err != nil {
			return nil, err
		}
		if len(token) > 1 {
			b.Merges = append(b.Merges, mergeOf(token, earlier))
		}
		b.Tokens = append(b.Tokens, token)
		earlier[token] = id
	}
	return tokenizer.New(b)
}

// mergeOf finds the two tokens that a token was made of, which tiktoken does not list. The ids are in
// the order of the merges, so they are what the earlier tokens make of its bytes.
func mergeOf(token string, earlier map[string]int) [2]int {
	cuts := make([]int, len(token)+1)
	for i := range cuts {
		cuts[i] = i
	}
	for len(cuts) > 3 {
		first, least := 1, gpt2Tokens
		for i := 1; i < len(cuts)-1; i++ {
			if id, ok := earlier[token[cuts[i-1]:cuts[i+1]]]; ok && id < least {
				first, least = i, id
			}
		}
		cuts = slices.Delete(cuts, first, first+1)
	}
	return [2]int{earlier[token[:cuts[1]]], earlier[token[cuts[1]:]]}
}
