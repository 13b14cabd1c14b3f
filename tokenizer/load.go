package tokenizer

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/checkpoint"
)

// maxSpecBytes bounds tokenizer.json. The largest in use has 35 MB.
const maxSpecBytes = 256 << 20

// Load reads the tokenizer of a model. name is a folder, or a name on the Hugging Face hub as package hub describes it;
// no weights are needed or fetched. An adapter without a tokenizer of its own gets that of its base model.
// If there is no such model, or it has no tokenizer.json, the error wraps [fs.ErrNotExist].
func Load(name string) (*Tokenizer, error) {
	t, err := load(name)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return t, nil
}

func load(name string) (*Tokenizer, error) {
	dir, err := hub.Tokenizer(context.Background(), name, nil)
	if err != nil {
		return nil, err
	}
	if !checkpoint.Has(dir, checkpoint.TokenizerFile) {
		return nil, fmt.Errorf("%s has no %s, which transformers' save_pretrained writes: %w", dir, checkpoint.TokenizerFile, fs.ErrNotExist)
	}
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	templates, err := readTemplates(dir, c.template)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, checkpoint.TokenizerFile)
	data, err := checkpoint.ReadFile(path, maxSpecBytes)
	if err != nil {
		return nil, err
	}
	s, err := parseSpec(data)
	if err != nil {
		return nil, checkpoint.InFile(path, err)
	}
	t, err := build(s, c, templates)
	return t, checkpoint.InFile(path, err)
}
