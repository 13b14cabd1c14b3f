package tokenizer

import (
	"maps"
	"slices"

	"github.com/logitless/logitless/tokenizer/internal/bpe"
)

// build puts a tokenizer together from what its files say.
func build(s *spec, c *config, templates chatTemplates) (t *Tokenizer, err error) {
	s.applyPrefixSpace(c)
	t = &Tokenizer{literal: c.literal, templates: templates}
	if t.vocabulary, err = newVocabulary(s.model.Vocab, s.added); err != nil {
		return nil, err
	}
	c.addTokens(t.vocabulary)
	t.roles = c.roleNames()
	if err := t.buildStages(s); err != nil {
		return nil, err
	}
	t.indexAddedTokens()
	t.fingerprint = fingerprint(t, s)
	return t, nil
}

func (t *Tokenizer) buildStages(s *spec) error {
	for _, p := range s.normalizers {
		n, err := newNormalizer(p)
		if err != nil {
			return err
		}
		t.normalizers = append(t.normalizers, n)
	}
	for _, p := range s.preTokenizers {
		steps, err := newPreTokenizers(p)
		if err != nil {
			return err
		}
		t.preTokenizers = append(t.preTokenizers, steps...)
	}
	model, err := bpe.New(s.model)
	if err != nil {
		return err
	}
	t.wordEncoders.New = func() any { return model.NewEncoder() }
	if t.frame, err = newFrame(s.postProcessors, t.Size()); err != nil {
		return err
	}
	t.decoder, err = newDecoder(s.decoders)
	return err
}

func (t *Tokenizer) indexAddedTokens() {
	for _, content := range slices.Sorted(maps.Keys(t.added)) {
		token := t.added[content]
		if token.Special {
			t.specialTokens.insert(content, token)
		}
		if !token.Normalized {
			t.rawTokens.insert(content, token)
			continue
		}
		normal := normalize(t.normalizers, piece{content, textStart})
		t.normalizedTokens.insert(normal, token)
		t.tokens[token.id].text = normal // so that it decodes with the space that it swallows
	}
}

// applyPrefixSpace lets add_prefix_space in tokenizer_config.json overrule tokenizer.json, for the classes that read
// it.
func (s *spec) applyPrefixSpace(c *config) {
	if c.prefixSpace == nil {
		return
	}
	for _, p := range slices.Concat(s.preTokenizers, s.decoders) {
		if p.Type == "ByteLevel" && (c.class == "GPT2Tokenizer" || c.class == "Qwen2Tokenizer") ||
			p.Type == "Metaspace" && c.class == "LlamaTokenizer" {
			p.AddPrefixSpace = c.prefixSpace
		}
	}
	if c.class == "LlamaTokenizer" && !*c.prefixSpace {
		s.normalizers = slices.DeleteFunc(s.normalizers, func(p *part) bool { return p.Type == "Prepend" })
		s.decoders = slices.DeleteFunc(s.decoders, func(p *part) bool { return p.Type == "Strip" })
	}
}
