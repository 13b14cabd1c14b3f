package data

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/logitless/logitless/tokenizer"
)

// The usual names of the columns, of which the first that a row fills counts.
var (
	chatColumns   = []string{"messages", "conversations", "conversation"}
	promptColumns = []string{"prompt", alpacaPrompt}
	answerColumns = []string{"answer", "completion", "output", "response", "reward_model.ground_truth"}
)

const alpacaPrompt = "instruction"

// entry is what a row says, whatever its layout.
type entry struct {
	row Row

	text      string              // a plain prompt, if there are no messages
	messages  []tokenizer.Message // a prompt, or a whole chat
	wholeChat bool                // they come from a column of chats, so a last message of the assistant's is a reply
	options   tokenizer.ChatOptions

	answer     string
	completion []tokenizer.Message // if the answer is a chat
	noAnswer   error               // why there is none
}

func (e entry) endsWithAssistant() bool {
	return len(e.messages) > 1 && e.messages[len(e.messages)-1].Role == assistant
}

func (r *reader) entries(rows Rows) iter.Seq2[entry, error] {
	return each(rows, func(row Row) (entry, error) {
		e, err := r.entry(row)
		return e, at(row.Place, err)
	})
}

func (r *reader) entry(row Row) (e entry, err error) {
	if r.Tokenizer == nil {
		return e, ErrNoTokenizer
	}
	e.row = row
	if err := r.readPrompt(&e); err != nil {
		return e, err
	}
	if err := r.readAnswer(&e); err != nil {
		return e, err
	}
	if e.messages == nil && (r.Chat || r.System != "" || e.completion != nil) {
		e.messages = []tokenizer.Message{{Role: user, Content: e.text}}
	}
	if e.messages != nil {
		return e, r.completeChat(&e)
	}
	if row.first("tools") != "" {
		r.warn(row, `the row's "tools" are left out, since its prompt is plain text and not a chat`)
	}
	if strings.HasSuffix(e.text, " ") && r.joinsSpaces() {
		r.warn(row, "the prompt ends in a space, which this tokenizer joins to the next word: "+
			"the model may derail unless you remove it")
	}
	return e, nil
}

func (r *reader) joinsSpaces() bool {
	ids, _ := r.Tokenizer.Encode(" a", tokenizer.Continued)
	return len(ids) == 1
}

// promptColumn chooses by the row, among the named columns if there are any: a misspelt name must not pass.
func (r *reader) promptColumn(row Row) (name string, holdsChats bool) {
	chats, prompts := chatColumns, promptColumns
	if r.MessagesColumn != "" || r.PromptColumn != "" {
		chats, prompts = []string{r.MessagesColumn}, []string{r.PromptColumn}
	}
	names := slices.DeleteFunc(slices.Concat(chats, prompts), func(name string) bool { return name == "" })
	name = cmp.Or(row.choose(names), prompts[0], chats[0])
	return name, slices.Contains(chats, name) || slices.Contains(chatColumns, name)
}

// choose returns the first of names whose field holds something, or else the first that is there at all.
func (r Row) choose(names []string) string {
	if i := slices.IndexFunc(names, r.Has); i >= 0 {
		return cmp.Or(r.first(names...), names[i])
	}
	return ""
}

func (r *reader) readPrompt(e *entry) (err error) {
	column, holdsChats := r.promptColumn(e.row)
	value, err := e.row.Field(column)
	if err != nil {
		return inColumn("prompt", err)
	}
	if holdsChats || isChat(value) {
		e.wholeChat = holdsChats
		e.messages, err = e.row.messages(column)
		return err
	}
	e.text, err = textOf(column, value)
	switch {
	case err != nil:
		return inColumn("prompt", err)
	case e.text == "":
		return errors.New("the prompt is empty")
	case strings.EqualFold(column, alpacaPrompt):
		return r.readInstruction(e)
	}
	return nil
}

// readInstruction adds the input that Alpaca's and Dolly's instructions refer to. An instruction is a user's message,
// for any model that has a chat template.
func (r *reader) readInstruction(e *entry) error {
	if e.row.first("history") != "" {
		return errors.New(`a "history" beside an instruction is not supported: write the row as "messages"`)
	}
	if column := e.row.first("input", "context"); column != "" {
		input, err := e.row.Text(column)
		if err != nil {
			return err
		}
		e.text += "\n\n" + input
	}
	if r.Tokenizer.HasChatTemplate() {
		e.messages = []tokenizer.Message{{Role: user, Content: e.text}}
	}
	return nil
}

// readAnswer fails only for an answer that was asked for by name. Who needs one looks at noAnswer.
func (r *reader) readAnswer(e *entry) (err error) {
	column := cmp.Or(r.AnswerColumn, e.row.choose(answerColumns), answerColumns[0])
	value, err := e.row.Field(column)
	switch {
	case err != nil:
	case isChat(value):
		e.completion, err = e.row.messages(column)
		if err != nil {
			return err
		}
		last := e.completion[len(e.completion)-1]
		if last.Role != assistant {
			return fmt.Errorf("the last message in %q is from %q, want the assistant", column, last.Role)
		}
		e.answer = last.Content
	case isEmpty(value) && e.endsWithAssistant() && r.AnswerColumn == "":
		err = fmt.Errorf("%q is empty", column)
	default:
		e.answer, err = textOf(column, value)
	}
	e.noAnswer = inColumn("answer", err)
	if r.AnswerColumn != "" {
		return e.noAnswer
	}
	return nil
}
