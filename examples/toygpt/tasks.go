package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

const tasksHelp = `FILE holds tasks, as JSON Lines, a JSON array, CSV or Parquet. Each has a "prompt"
or a list of "messages", and an "answer".`

// task is a prompt with its right answer. Its ID counts from 1, through the training tasks and then the held-out ones.
type task struct {
	rl.Task
	answerIDs []int // with the end token; nil if it has no answer
}

// taskReader turns records into tasks for one model.
type taskReader struct {
	in                       *invocation
	prompt, messages, answer string // the names of the columns
	chat                     bool

	model   model
	rewards *rewardFlags
	fields  []map[string]json.RawMessage // of every task so far, for the reward command
}

func newTaskReader(in *invocation, rewards *rewardFlags) *taskReader {
	r := &taskReader{in: in, rewards: rewards}
	in.flags.StringVar(&r.prompt, "prompt-column", "prompt", "the `field` that holds a task's prompt")
	in.flags.StringVar(&r.messages, "messages-column", "messages", "the `field` that holds a task's chat, if it has no prompt")
	in.flags.StringVar(&r.answer, "answer-column", "answer", "the `field` that holds a task's answer")
	in.flags.BoolVar(&r.chat, "chat", false, "give each prompt to the model as a user's message, through its chat template")
	return r
}

// toScore converts a task whose completions will be sampled and rewarded.
func (r *taskReader) toScore(record records.Record) (task, error) {
	t, err := r.convert(record, len(r.rewards.rules) > 0)
	if err != nil {
		return t, err
	}
	return t, r.rewards.check(r.in, t.Answer, record)
}

// toTeach converts a task whose answer will be trained on.
func (r *taskReader) toTeach(record records.Record) (task, error) {
	t, err := r.convert(record, true)
	if length, context := len(t.Prompt)+len(t.answerIDs), r.model.Config().Context; err == nil && length > context {
		err = fmt.Errorf("the prompt and answer have %d tokens with the end token, but the model's context is %d", length, context)
	}
	return t, err
}

func (r *taskReader) convert(record records.Record, needsAnswer bool) (t task, err error) {
	r.fields = append(r.fields, record.Fields)
	t.ID = len(r.fields)
	var reply *string
	if t.Prompt, reply, err = r.encodePrompt(record); err != nil {
		return t, err
	}
	if context := r.model.Config().Context; len(t.Prompt) >= context {
		return t, fmt.Errorf("the prompt has %d tokens, which leaves no room in the model's context of %d", len(t.Prompt), context)
	}
	t.Answer, err = record.Text(r.answer)
	named := r.in.given("answer-column")
	if reply != nil && !named && !record.Has(r.answer) {
		t.Answer, err = *reply, nil
	}
	switch {
	case err != nil && (needsAnswer || named):
		return t, fmt.Errorf("%w; -answer-column names the field", err)
	case err != nil:
		return t, nil // the reward command makes of the fields what it will
	}
	t.answerIDs, err = r.model.encodeAnswer(t.Answer)
	return t, err
}

// promptColumn chooses by the record, unless the flags name one column alone: a misspelt name must not pass.
func (r *taskReader) promptColumn(record records.Record) string {
	namesPrompt, namesMessages := r.in.given("prompt-column"), r.in.given("messages-column")
	switch {
	case namesPrompt && !namesMessages:
		return r.prompt
	case namesMessages && !namesPrompt:
		return r.messages
	case record.Has(r.messages) && (namesMessages || !record.Has(r.prompt)):
		return r.messages
	}
	return r.prompt
}

// encodePrompt sets aside as reply a last message that is the assistant's.
func (r *taskReader) encodePrompt(record records.Record) (ids []int, reply *string, err error) {
	column := r.promptColumn(record)
	value, err := record.Field(column)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; -prompt-column or -messages-column names the field", err)
	}
	if column == r.prompt && value[0] != '[' {
		ids, err = r.encodeText(value)
		return ids, nil, err
	}
	messages, err := readMessages(record, column)
	if err != nil {
		return nil, nil, err
	}
	if last := len(messages) - 1; last > 0 && messages[last].Role == "assistant" {
		messages, reply = messages[:last], &messages[last].Content
	}
	ids, err = r.model.tokens.EncodeChat(messages, tokenizer.ChatOptions{})
	return ids, reply, err
}

func (r *taskReader) encodeText(value json.RawMessage) ([]int, error) {
	switch prompt, err := records.Text(r.prompt, value); {
	case err != nil:
		return nil, err
	case prompt == "":
		return nil, errors.New("the prompt is empty")
	case r.chat:
		return r.model.tokens.EncodeChat([]tokenizer.Message{{Role: "user", Content: prompt}}, tokenizer.ChatOptions{})
	default:
		return r.in.encodePrompt(r.model.tokens, prompt)
	}
}

func readMessages(record records.Record, column string) ([]tokenizer.Message, error) {
	items, err := record.List(column)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, fmt.Errorf("%q is empty", column)
	}
	messages := make([]tokenizer.Message, len(items))
	for i, item := range items {
		if err := json.Unmarshal(item, &messages[i]); err != nil {
			return nil, fmt.Errorf(`%s[%d] is %.40s, want {"role": ..., "content": ...}: %w`, column, i, item, err)
		}
	}
	return messages, nil
}

func (m model) encodeAnswer(answer string) ([]int, error) {
	stop := m.stopTokens()
	if len(stop) == 0 {
		return nil, errors.New("neither the model nor its tokenizer has a token that ends an answer")
	}
	ids, err := m.tokens.EncodeAnswer(answer)
	return append(ids, stop[0]), err
}

// longestAnswer counts the end token, and is 0 if no task has an answer.
func longestAnswer(tasks []task) int {
	return longest(tasks, func(t task) int { return len(t.answerIDs) })
}

func longest(tasks []task, length func(task) int) (most int) {
	for _, t := range tasks {
		most = max(most, length(t))
	}
	return most
}

// forTrainer gives each task's completions at most maxTokens.
func forTrainer(tasks []task, maxTokens int) []rl.Task {
	plain := make([]rl.Task, len(tasks))
	for i, t := range tasks {
		plain[i] = t.Task
		plain[i].MaxTokens = maxTokens
	}
	return plain
}
