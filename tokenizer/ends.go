package tokenizer

import (
	"slices"
	"sync"
)

// turnEnds holds the tokens with which a template ends the assistant's turn, once they have been looked for.
type turnEnds struct {
	once sync.Once
	ids  []int
}

// EndTokens returns the tokens that end what a model writes: those with which the chat template ends the assistant's
// turn, and the EOS token. A base model's config often lacks the first, so stop on these as well as on the model's.
func (t *Tokenizer) EndTokens() []int {
	ids := slices.Clone(t.endsOfTurn())
	if eos, ok := t.EOS(); ok && !slices.Contains(ids, eos) {
		ids = append(ids, eos)
	}
	return ids
}

func (t *Tokenizer) endsOfTurn() []int {
	t.turnEnds.once.Do(func() { t.turnEnds.ids = t.findEndsOfTurn() })
	return t.turnEnds.ids
}

// findEndsOfTurn returns the first special token after a reply, at the end of a chat and within it.
// A template that is missing or fails has none: using it gives the error.
func (t *Tokenizer) findEndsOfTurn() (ids []int) {
	question := Message{Role: "user", Content: "Hi"}
	l, err := t.newLayout([]Message{question, {Role: assistant}, question}, ChatOptions{})
	if err != nil {
		return nil
	}
	for _, messages := range []int{2, 3} {
		_, after, _ := l.around(1, messages, false)
		id, found := t.firstSpecial(after)
		if !found {
			break
		}
		ids = append(ids, id)
	}
	return slices.Compact(ids)
}

func (t *Tokenizer) firstSpecial(text string) (id int, found bool) {
	for at := range text {
		if token, _ := t.specialTokens.longest(text[at:]); token != nil {
			return token.id, true
		}
	}
	return 0, false
}
