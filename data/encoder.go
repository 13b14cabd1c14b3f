package data

import (
	"errors"
	"fmt"
	"time"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

// Encoder turns rows into tokens for one model. It needs only Tokenizer and Model.
type Encoder struct {
	Tokenizer *tokenizer.Tokenizer
	Model     nn.Config // its Vocab, Context and EndTokens count; a size of 0 is not checked

	// The fields that hold a row's prompt, chat and answer. Empty means the usual names. Every row must have a field
	// that is named, or one of the first two if both are.
	PromptColumn, MessagesColumn, AnswerColumn string

	Chat     bool   // make a user's message of each plain prompt
	System   string // a system message for each chat that has none
	LastTurn bool   // teach only a chat's last turn, not every turn of the assistant

	// Options are those of each chat. A row's "tools" replace the tools, and its "chat_template_kwargs" add variables.
	Options tokenizer.ChatOptions

	// HasSolutions says that the last message of a chat with an answer is a worked solution, which is no part of the
	// task, as in the held-out rows of supervised training. Otherwise Tasks refuses to drop it.
	HasSolutions bool

	// CheckAnswer refuses an answer that a reward cannot score. If it is set, every task needs an answer.
	CheckAnswer func(answer string) error

	// Warn is told, once for each cause, of rows that are used although something is amiss. If it is nil, rows whose
	// tools or reasoning the chat template would leave out are refused.
	Warn func(message string)
}

// ErrNoTokenizer means that a row holds text, but [Encoder.Tokenizer] is nil.
var ErrNoTokenizer = errors.New("there is no tokenizer")

// ColumnError means that a column is missing or of the wrong kind.
type ColumnError struct {
	Kind string // what the column is to hold: "prompt", "answer" or "text"
	Err  error
}

func (e *ColumnError) Error() string { return e.Err.Error() }
func (e *ColumnError) Unwrap() error { return e.Err }

func inColumn(kind string, err error) error {
	if err == nil {
		return nil
	}
	return &ColumnError{kind, err}
}

// reader is one pass of an Encoder over rows. Its methods that read a row serve one goroutine.
type reader struct {
	Encoder
	written map[string]bool // whether the template writes a part of a chat, for the parts that rows have had
	warned  map[string]bool
}

func (e Encoder) newReader() *reader {
	if e.Options.Date.IsZero() {
		e.Options.Date = time.Now() // the same for all rows
	}
	return &reader{e, map[string]bool{}, map[string]bool{}}
}

func (r *reader) warn(row Row, cause string) {
	if r.Warn != nil && !r.warned[cause] {
		r.warned[cause] = true
		r.Warn(row.Place + ": " + cause)
	}
}

func checkIDs(ids []int, vocab int) error {
	for i, id := range ids {
		if id < 0 || vocab > 0 && id >= vocab {
			return fmt.Errorf("id %d at position %d is outside the vocabulary of %d", id, i, vocab)
		}
	}
	return nil
}

// endOfText returns the token that follows a plain text.
func endOfText(t *tokenizer.Tokenizer, model nn.Config) (int, error) {
	if eos, ok := t.EOS(); ok {
		return eos, nil
	}
	if len(model.EndTokens) == 0 {
		return 0, errors.New("neither the model nor its tokenizer has a token that ends a text")
	}
	return model.EndTokens[0], nil
}
