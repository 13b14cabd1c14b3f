package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/models"
)

var defaultRows = []string{
	"sample 0.5b 16 256 256", "decode 0.5b 8 8000 256",
	"sample 1.5b 32 256 4096", "decode 1.5b 1 256 256", "decode 1.5b 16 8000 256",
	"sample 4b 16 256 256", "sample 4b 16 1024 4096", "decode 4b 256 256 256", "decode 4b 16 8000 256",
	"sample hybrid 16 256 256", "sample hybrid 16 256 2048",
	"train 124m 32 1024", "train 0.6b 8 2048", "train 0.6b 1 16384", "train 1.5b 4 4096", "train hybrid 8 2048",
	"step 0.5b 16 256 256", "step 1.5b+lora 16 256 1024", "step 0.6b 16 256 2048", "step hybrid 16 256 2048",
}

func llama(vocab, hidden, feedForward, layers, heads, kvHeads, headDim int) whole.Shape {
	return whole.Shape{Llama: models.Llama{
		Vocab: vocab, Hidden: hidden, FeedForward: feedForward, Layers: layers,
		Heads: heads, KVHeads: kvHeads, HeadDim: headDim, Context: 32768, TiedHead: true,
	}}
}

var shapes = map[string]whole.Shape{
	"tiny":   llama(512, 32, 64, 2, 2, 1, 16),
	"124m":   llama(50304, 768, 2048, 12, 12, 12, 64),
	"0.5b":   llama(151936, 896, 4864, 24, 14, 2, 64),
	"0.6b":   llama(151936, 1024, 3072, 28, 16, 8, 128),
	"1.5b":   llama(151936, 1536, 8960, 28, 12, 2, 128),
	"4b":     llama(151936, 2560, 9728, 36, 32, 8, 128),
	"hybrid": whole.Hybrid,
}

// row is some work on a model. A peer reads it as JSON.
type row struct {
	Kind                     string
	Model                    whole.Shape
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
