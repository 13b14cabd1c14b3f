package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
)

// EncodePrompt returns the ids of a text that a model is to continue. Unlike Encode, it adds no token after the text,
// and none before a text that already starts with it.
func (t *Tokenizer) EncodePrompt(text string) ([]int, error) {
	ids, err := t.Encode(text, Bare)
	if err != nil {
		return nil, err
	}
	return slices.Concat(t.missingStart(ids), ids), nil
}

// EncodeAnswer returns the sequence that teaches an answer to a plain prompt, without an end token. The two are
// encoded as one text, and a token that spans both is trained. The name of a special token stays text in the answer.
func (t *Tokenizer) EncodeAnswer(prompt, answer string) (s Sequence, err error) {
	if err := cmp.Or(checkUTF8(prompt), checkUTF8(answer)); err != nil {
		return s, fmt.Errorf("tokenizer: %w", err)
	}
	escapePrompt := escapeMarks
	if t.literal {
		escapePrompt = t.escape
	}
	ids, context, err := t.encodeParts(escapePrompt(prompt), t.escape(answer))
	if err != nil {
		return s, err
	}
	start := t.missingStart(ids)
	s.add(slices.Concat(start, ids), len(start)+context)
	return s, nil
}

// missingStart returns the tokens that the model wants before a text, unless ids start with them.
func (t *Tokenizer) missingStart(ids []int) []int {
	if commonPrefix(ids, t.frame.before) == len(t.frame.before) {
		return nil
	}
	return t.frame.before
}
