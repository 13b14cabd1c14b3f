package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/nn"
)

const modelUsage = "a checkpoint's folder, an adapter's folder, or a `name` on the Hugging Face hub"

// tokenizerKey is where a model's metadata names a built-in tokenizer.
const tokenizerKey = "tokenizer"

// model is a network with its tokenizer.
type model struct {
	*nn.Model
	tokens codec.Codec // nil if it has none, and so takes only ids

	cameWithAdapter, recompute bool
}

var errNoTokenizer = errors.New("the checkpoint records no tokenizer and has no tokenizer.json, so it takes ids but not text")

func (in *invocation) loadModel(name string) (m model, err error) {
	if _, err := hub.Model(in.ctx, name, downloads(in.stderr)); err != nil {
		return m, err
	}
	if m.Model, err = nn.Load(name, in.device); err != nil { // by name, which is how an adapter will record its base
		return m, err
	}
	_, m.cameWithAdapter = m.Adapter()
	return m, nil
}

// loadWithTokenizer is loadModel for a command that cannot do without text.
func (in *invocation) loadWithTokenizer(name string) (model, error) {
	m, err := in.loadModel(name)
	if err == nil {
		err = m.loadTokenizer(name)
	}
	return m, err
}

func (m *model) loadTokenizer(name string) (err error) {
	if m.tokens, err = openTokenizer(name, m.Metadata); err != nil {
		return err
	}
	if builtin, ok := m.tokens.(codec.Builtin); ok && builtin.Vocab != m.Config().Vocab {
		return fmt.Errorf("the checkpoint has %d tokens, but its tokenizer, %s, has %d", m.Config().Vocab, builtin.Name, builtin.Vocab)
	}
	return nil
}

// openTokenizer returns the built-in tokenizer that a model's metadata names, or else the one in its files.
func openTokenizer(name string, metadata map[string]string) (codec.Codec, error) {
	if recorded := metadata[tokenizerKey]; recorded != "" {
		if builtin, known := codec.Builtins[recorded]; known {
			return builtin, nil
		}
		return nil, fmt.Errorf("the checkpoint records the tokenizer %q, want one of %s", recorded, names(codec.Builtins))
	}
	tokens, err := codec.Load(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoTokenizer
	}
	return tokens, err
}

// stopTokens returns the tokens that end a completion. The first is the one that sft teaches.
func (m model) stopTokens() []int {
	if m.tokens != nil {
		if eos, ok := m.tokens.EOS(); ok {
			return slices.Concat([]int{eos}, m.Config().EndTokens)
		}
	}
	return m.Config().EndTokens
}

// encodePrompt warns of a space at the end, which most tokenizers expect at the start of the next word.
func (in *invocation) encodePrompt(tokens codec.Codec, prompt string) ([]int, error) {
	if tokens.Fingerprint() != "bytes" && strings.HasSuffix(prompt, " ") && strings.TrimSpace(prompt) != "" {
		in.warnf("the prompt %.60q ends in a space, which this tokenizer joins to the next word: the model may derail unless you remove it", prompt)
	}
	return tokens.Encode(prompt)
}
