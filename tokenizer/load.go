package tokenizer

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/checkpoint"
)

// Load reads the tokenizer of a model. name is a folder, or a name on the Hugging Face hub as package hub
// describes it; no weights are needed or fetched. An adapter without a tokenizer of its own gets that of its base
// model. If there is no such model, or it has no tokenizer.json, the error wraps [fs.ErrNotExist].
func Load(name string) (*Tokenizer, error) {
	t, err := load(name)
	return t, fail(err)
}

// fail heads an error, unless it is nil.
func fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("tokenizer: %w", err)
}

func load(name string) (*Tokenizer, error) {
	dir, err := hub.Tokenizer(context.Background(), name, nil)
	if err != nil {
		return nil, err
	}
	if !checkpoint.Has(dir, checkpoint.TokenizerFile) {
		return nil, fmt.Errorf("%s has no %s, which transformers' save_pretrained writes: %w",
			dir, checkpoint.TokenizerFile, fs.ErrNotExist)
	}
	f, err := readFiles(dir)
	if err != nil {
		return nil, err
	}
	return f.open()
}
