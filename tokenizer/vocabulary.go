package tokenizer

import (
	"errors"
	"fmt"
)

// maxID bounds the table of tokens by id. The largest vocabularies in use have about 260,000 tokens.
const maxID = 1 << 22

// vocabulary holds the model's tokens and the added ones.
type vocabulary struct {
	tokens   []entry // by id
	modelIDs map[string]int32
	added    map[string]*addedToken
	nextID   int // of an added token that the model lacks
}

// entry is a token. An id that is not in use has no text.
type entry struct {
	text           string
	added, special bool
}

func newVocabulary(ids map[string]int32, added []addedToken) (*vocabulary, error) {
	if len(ids) == 0 {
		return nil, errors.New("the model has no vocabulary")
	}
	v := &vocabulary{modelIDs: ids, added: map[string]*addedToken{}, nextID: len(ids)}
	for text, id := range ids {
		if id < 0 || id >= maxID {
			return nil, fmt.Errorf("the token %.50q has the id %d, want 0 to %d", text, id, maxID-1)
		}
		v.grow(int(id))
		if other := v.tokens[id].text; other != "" {
			return nil, fmt.Errorf("the tokens %.50q and %.50q share the id %d", min(text, other), max(text, other), id)
		}
		v.tokens[id].text = text
	}
	for _, token := range added {
		v.add(token)
	}
	return v, nil
}

func (v *vocabulary) grow(id int) {
	for len(v.tokens) <= id {
		v.tokens = append(v.tokens, entry{})
	}
}

// add adds a token, or changes its flags. Like the tokenizers library, it numbers new tokens in their order, whatever
// ids a file gives them.
func (v *vocabulary) add(token addedToken) {
	if token.Content == "" {
		return
	}
	var known bool
	token.id, known = v.id(token.Content)
	if !known {
		token.id = v.nextID
		v.grow(token.id)
	}
	v.nextID = max(v.nextID, token.id+1)
	v.added[token.Content] = &token
	v.tokens[token.id] = entry{text: token.Content, added: true, special: token.Special}
}

func (v *vocabulary) id(text string) (int, bool) {
	if token := v.added[text]; token != nil {
		return token.id, true
	}
	id, ok := v.modelIDs[text]
	return int(id), ok && text != ""
}
