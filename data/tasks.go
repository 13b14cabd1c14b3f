package data

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

// Tasks returns a task for each row, for reinforcement learning or evaluation. Their IDs count from 1.
//
// In a column of chats, a last message from the assistant is the answer. In a column of prompts that has an answer
// beside it, such a message is the start of the reply. A column "choices" gives the task's candidates.
func (e Encoder) Tasks(rows Rows) ([]rl.Task, error) {
	r := e.newReader()
	questions := each(r.entries(rows), func(e entry) (entry, error) {
		err := r.separateAnswer(&e)
		return e, at(e.row.Place, err)
	})
	tasks, err := collect(inParallel(questions, func(e entry) (rl.Task, error) {
		task, err := r.task(e)
		return task, at(e.row.Place, err)
	}))
	for i := range tasks {
		tasks[i].ID = i + 1
	}
	return tasks, err
}

// separateAnswer leaves only the prompt in an entry's messages, and checks its answer.
func (r *reader) separateAnswer(e *entry) error {
	if e.endsWithAssistant() {
		last := len(e.messages) - 1
		switch reply := e.messages[last].Content; {
		case e.noAnswer != nil:
			e.answer, e.noAnswer = reply, nil
			e.completion = e.messages[last:]
			e.messages = e.messages[:last]
		case reply == e.answer, e.wholeChat && r.HasSolutions:
			e.messages = e.messages[:last]
		case e.wholeChat:
			return errors.New(`the chat ends with a message from the assistant, but the row has another answer: ` +
				`remove the message, or put the chat in "prompt" to make it the start of the reply`)
		default:
			e.options.Continue = true
		}
	}
	switch {
	case r.CheckAnswer == nil:
		return nil
	case e.noAnswer != nil:
		return e.noAnswer
	case e.completion != nil && e.completion[len(e.completion)-1].Extra["tool_calls"] != nil:
		return errors.New("the answer is a tool call, but the reward compares only text: " +
			"give the row an answer in words, or score it with a reward of your own")
	}
	return r.CheckAnswer(e.answer)
}

func (r *reader) task(e entry) (task rl.Task, err error) {
	task = rl.Task{Answer: e.answer, Fields: e.row.JSON()}
	if e.messages == nil {
		task.Prompt, err = r.Tokenizer.EncodePrompt(e.text)
	} else {
		task.Chat = &rl.Chat{Messages: e.messages, Options: e.options}
		task.Prompt, err = r.Tokenizer.EncodeChat(e.messages, e.options)
	}
	if err != nil {
		return task, err
	}
	task.Prompt = slices.Clone(task.Prompt) // without spare capacity
	switch n, context := len(task.Prompt), r.Model.Context; {
	case n == 0:
		return task, errors.New("the prompt has no tokens")
	case context > 0 && n >= context:
		return task, fmt.Errorf("the prompt has %d tokens, which leaves no room in the model's context of %d",
			n, context)
	}
	if err := checkIDs(task.Prompt, r.Model.Vocab); err != nil {
		return task, err
	}
	task.Candidates, err = r.candidates(e)
	task.InReasoning = task.Candidates == nil && r.opensReasoning(task.Prompt)
	return task, err
}

// opensReasoning is false if the tags are special tokens, since a reward would never see the closing one.
func (r *reader) opensReasoning(prompt []int) bool {
	const tag = "<think>"
	const tokensOfOpening = 16 // enough for the tag and white space, byte by byte
	end := prompt[max(len(prompt)-tokensOfOpening, 0):]
	opens := strings.HasSuffix(strings.TrimSpace(r.Tokenizer.Decode(end)), tag)
	return opens && strings.Contains(r.Tokenizer.Decode(end, tokenizer.SkipSpecial), tag)
}

func (r *reader) candidates(e entry) (tokens []int, err error) {
	const column = "choices"
	if e.row.first(column) == "" {
		return nil, nil
	}
	items, err := e.row.list(column)
	if err != nil {
		return nil, err
	}
	answerable := r.CheckAnswer == nil
	for i, item := range items {
		choice, err := textOf(fmt.Sprintf("%s[%d]", column, i), item)
		if err != nil {
			return nil, err
		}
		ids, err := r.encodeChoice(choice)
		switch {
		case err != nil:
			return nil, err
		case len(ids) != 1:
			return nil, fmt.Errorf("the choice %.40q has %d tokens, want one", choice, len(ids))
		case slices.Contains(tokens, ids[0]):
			return nil, fmt.Errorf("the choice %.40q is there twice", choice)
		}
		tokens = append(tokens, ids[0])
		if strings.Contains(strings.ToLower(e.answer), strings.ToLower(strings.TrimSpace(choice))) {
			answerable = true
		}
	}
	if !answerable {
		return nil, fmt.Errorf("the answer %.40q is none of the choices", e.answer)
	}
	return tokens, checkIDs(tokens, r.Model.Vocab)
}

// encodeChoice prefers the token with the space that a tokenizer may put before a text, but digits have none.
func (r *reader) encodeChoice(choice string) ([]int, error) {
	ids, err := r.Tokenizer.Encode(choice, tokenizer.Bare, tokenizer.Literal)
	if err != nil || len(ids) == 1 {
		return ids, err
	}
	return r.Tokenizer.Encode(choice, tokenizer.Continued, tokenizer.Literal)
}

// Repeated counts the held-out tasks whose prompt is also that of a training task.
func Repeated(heldOut, training []rl.Task) int {
	keys := make([]promptKey, len(training))
	for i, task := range training {
		keys[i] = keyOf(task.Prompt, task.Chat)
	}
	return countAmong(heldOut, keys)
}

func countAmong(tasks []rl.Task, keys []promptKey) (count int) {
	keys = slices.Sorted(slices.Values(keys))
	for _, task := range tasks {
		if _, found := slices.BinarySearch(keys, keyOf(task.Prompt, task.Chat)); found {
			count++
		}
	}
	return count
}

// promptKey is a hash of a chat's roles and contents, or else of a plain prompt's ids.
type promptKey uint64

func keyOf(ids []int, chat *rl.Chat) promptKey {
	hash := fnv.New64a()
	encoder := json.NewEncoder(hash) // a hash takes everything
	if chat == nil {
		_ = encoder.Encode(ids)
		return promptKey(hash.Sum64())
	}
	for _, m := range chat.Messages {
		_ = encoder.Encode([]string{m.Role, m.Content})
	}
	return promptKey(hash.Sum64())
}
