package nn

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/tokenizer"
)

// SetTokenizer has [Model.Save] write t with the model, in place of any tokenizer that it
// was loaded with. [tokenizer.Load] and transformers then find t in the model's folder.
// If t is new to the model, its end tokens join the model's.
func (m *Model) SetTokenizer(t *tokenizer.Tokenizer) error {
	return graph.Fail("Model.SetTokenizer", m.setTokenizer(t))
}

func (m *Model) setTokenizer(t *tokenizer.Tokenizer) error {
	if err := m.check(); err != nil {
		return err
	}
	if t == nil {
		return errors.New("the tokenizer is nil")
	}
	files := checkpoint.Companions(t.Files())
	if sameTokenizer(files, m.origin.companions) {
		return nil // and its files stay as they were, those for older readers too
	}
	if t.Size() > m.cfg.Vocab {
		return fmt.Errorf("the tokenizer has %d tokens, but the model only %d: see Model.Grown", t.Size(), m.cfg.Vocab)
	}
	if generation, ok := m.origin.companions[checkpoint.GenerationFile]; ok {
		files[checkpoint.GenerationFile] = generation
	}
	m.origin.companions = files
	m.addEndTokens(t.EndTokens())
	return nil
}

func sameTokenizer(a, b checkpoint.Companions) bool {
	differs := func(name string) bool { return !bytes.Equal(a.Essence(name), b.Essence(name)) }
	return !slices.ContainsFunc(checkpoint.TokenizerFiles, differs)
}
