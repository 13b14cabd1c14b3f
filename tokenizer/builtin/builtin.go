// Package builtin has two tokenizers that need no files. It is apart from package
// tokenizer, since it puts GPT-2's vocabulary into a program.
package builtin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/tokenizer"
)

var byName = map[string]func() (*tokenizer.Tokenizer, error){
	"bytes": sync.OnceValues(newBytes),
	"gpt2":  sync.OnceValues(newGPT2),
}

// Names lists the tokenizers:
//
//   - "bytes" has each byte as the token of its value, and 256 to end a text.
//   - "gpt2" is GPT-2's, whose 50,257 tokens end with <|endoftext|>.
func Names() []string { return slices.Sorted(maps.Keys(byName)) }

// Named returns one of the tokenizers that [Names] lists.
func Named(name string) (*tokenizer.Tokenizer, error) {
	open, ok := byName[name]
	if !ok {
		return nil, fmt.Errorf("tokenizer: %.50q is none of the built-in ones, %q", name, Names())
	}
	return open()
}

func newBytes() (*tokenizer.Tokenizer, error) {
	// Corpora hold the usual <|endoftext|>, which is bytes like any others here.
	b := tokenizer.BPE{End: "<|end_of_bytes|>"}
	for value := range 256 {
		b.Tokens = append(b.Tokens, string([]byte{byte(value)}))
	}
	return tokenizer.New(b)
}

// nameKey is where the weights of format versions 1 and 2 may name a built-in tokenizer.
const nameKey = "logitless.metadata.tokenizer"

// Load is [tokenizer.Load], but also for a checkpoint that has no tokenizer.json and names a
// built-in tokenizer in its metadata, as toygpt's did in the format versions 1 and 2.
func Load(model string) (*tokenizer.Tokenizer, error) {
	t, err := tokenizer.Load(model)
	if !errors.Is(err, fs.ErrNotExist) {
		return t, err
	}
	name, readErr := recordedName(model)
	switch {
	case readErr != nil && !errors.Is(readErr, fs.ErrNotExist):
		return nil, fmt.Errorf("tokenizer: %w", readErr)
	case name == "":
		return nil, err
	}
	return Named(name)
}

func recordedName(model string) (string, error) {
	dir := model
	if !checkpoint.IsAdapter(dir) && !checkpoint.HasWeights(dir) {
		var err error
		if dir, err = hub.Tokenizer(context.Background(), model, nil); err != nil {
			return "", err
		}
	}
	file := checkpoint.WeightsFile
	if checkpoint.IsAdapter(dir) {
		file = checkpoint.AdapterWeightsFile
	}
	weights, err := checkpoint.Open(filepath.Join(dir, file))
	if err != nil {
		return "", err
	}
	defer weights.Close()
	return weights.Metadata[nameKey], nil
}
