package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/models"
)

var defaultRows = []string{
	"sample 0.5b 16 256 256", "decode 0.5b 8 8000 256",
	"sample 1.5b 32 256 4096", "decode 1.5b 1 256 256", "decode 1.5b 16 8000 256",
	"sample 4b 16 256 256", "sample 4b 16 1024 4096", "decode 4b 256 256 256", "decode 4b 16 8000 256",
	"train 124m 32 1024", "train 0.6b 8 2048", "train 0.6b 1 16384", "train 1.5b 4 4096",
	"step 0.5b 16 256 256", "step 1.5b+lora 16 256 1024",
}

var shapes = map[string]models.Llama{
	"tiny": {Vocab: 512, Hidden: 32, FeedForward: 64, Layers: 2, Heads: 2, KVHeads: 1, HeadDim: 16},
	"124m": {Vocab: 50304, Hidden: 768, FeedForward: 2048, Layers: 12, Heads: 12, KVHeads: 12, HeadDim: 64},
	"0.5b": {Vocab: 151936, Hidden: 896, FeedForward: 4864, Layers: 24, Heads: 14, KVHeads: 2, HeadDim: 64},
	"0.6b": {Vocab: 151936, Hidden: 1024, FeedForward: 3072, Layers: 28, Heads: 16, KVHeads: 8, HeadDim: 128},
	"1.5b": {Vocab: 151936, Hidden: 1536, FeedForward: 8960, Layers: 28, Heads: 12, KVHeads: 2, HeadDim: 128},
	"4b":   {Vocab: 151936, Hidden: 2560, FeedForward: 9728, Layers: 36, Heads: 32, KVHeads: 8, HeadDim: 128},
}

// row is some work on a model. A peer reads it as JSON.
type row struct {
	Kind                     string
	Model                    models.Llama
	Count, Tokens, MaxTokens int // prompts or sequences, the tokens of each, and the most of a completion

	rank int // of LoRA, or 0
	text string
}

var numbersOf = map[string]int{"sample": 3, "decode": 3, "step": 3, "train": 2}

func parseRow(text string) (row, error) {
	words := strings.Fields(text)
	if len(words) == 0 || numbersOf[words[0]] == 0 {
		return row{}, errors.New("it must start with sample, decode, step or train")
	}
	r := row{Kind: words[0], text: text}
	if len(words) != 2+numbersOf[r.Kind] {
		return row{}, fmt.Errorf("%s takes a shape and %d numbers, all in one argument", r.Kind, numbersOf[r.Kind])
	}
	name, lora := strings.CutSuffix(words[1], "+lora")
	if lora {
		r.rank = 16
	}
	var known bool
	r.Model, known = shapes[name]
	if !known {
		return row{}, fmt.Errorf("%q is none of %s", name, strings.Join(slices.Sorted(maps.Keys(shapes)), ", "))
	}
	r.Model.TiedHead = true
	r.Model.Context = 32768
	for i, word := range words[2:] {
		n, err := strconv.Atoi(word)
		if err != nil || n < 1 {
			return row{}, fmt.Errorf("%q is not a positive integer", word)
		}
		*[]*int{&r.Count, &r.Tokens, &r.MaxTokens}[i] = n
	}
	if r.Tokens+r.MaxTokens > r.Model.Context {
		return row{}, fmt.Errorf("%d tokens are more than the context of %d", r.Tokens+r.MaxTokens, r.Model.Context)
	}
	return r, nil
}

func (r row) generates() bool { return r.Kind == "sample" || r.Kind == "decode" }

func (r row) sharesPeer(other row) bool {
	return r.generates() && other.generates() && r.Model == other.Model && r.rank == other.rank
}
