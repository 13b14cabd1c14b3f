package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readText returns a file's text, without a byte-order mark and with plain newlines.
func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return "", fmt.Errorf("%s, line %d: %w: save the file as UTF-8", path, 1+bytes.Count(text, []byte("\n")), err)
	}
	return newlines.Replace(string(text)), nil
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// readLines decodes each line of a JSON Lines file that is not blank, and passes it to use.
func readLines[T any](path string, use func(T) error) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	if strings.TrimSpace(text) == "" {
		return fmt.Errorf("%s is empty", path)
	}
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		var value T
		if line[0] != '{' {
			err = fmt.Errorf("want one JSON object on each line, but it starts %.20q", line)
		} else if err = json.Unmarshal([]byte(line), &value); err == nil {
			err = use(value)
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", path, i+1, err)
		}
	}
	return nil
}

// field is a JSON value that should be a string or a number.
type field = json.RawMessage

// textOf returns a string as it is, and a number in its shortest decimal form.
func textOf(name string, f field) (text string, err error) {
	raw := string(f)
	switch {
	case raw == "" || raw == "null":
		return "", fmt.Errorf("%q is missing", name)
	case raw[0] == '"':
		err = json.Unmarshal(f, &text)
		return text, err
	case strings.Trim(raw, "-0123456789") == "":
		return raw, nil // it may have more digits than a float64
	}
	number, err := strconv.ParseFloat(raw, 64)
	if err != nil {
		return "", fmt.Errorf("%q is %.40s, want a string or a number", name, raw)
	}
	return strconv.FormatFloat(number, 'f', -1, 64), nil
}

// task is a prompt with its right answer.
type task struct {
	prompt, answer string

	promptIDs []int
	answerIDs []int // with the end token
}

func newTask(t tokenizer, prompt, answer string) (task, error) {
	if prompt == "" {
		return task{}, errors.New("the prompt is empty")
	}
	promptIDs, promptErr := t.encode(prompt)
	answerIDs, answerErr := t.encode(answer)
	return task{prompt, answer, promptIDs, append(answerIDs, t.end)}, cmp.Or(promptErr, answerErr)
}

// readTasks reads lines of {"prompt": ..., "answer": ...}. Each prompt must leave
// room in the context: for its answer if that is to be taught, or else for one token.
func readTasks(path string, t tokenizer, context int, teach bool) (tasks []task, err error) {
	err = readLines(path, func(line struct{ Prompt, Answer field }) error {
		prompt, promptErr := textOf("prompt", line.Prompt)
		answer, answerErr := textOf("answer", line.Answer)
		next, err := newTask(t, prompt, answer)
		switch err = cmp.Or(promptErr, answerErr, err); {
		case err != nil:
			return err
		case len(next.promptIDs) >= context:
			return fmt.Errorf("the prompt has %d tokens, which leaves no room in the model's context of %d", len(next.promptIDs), context)
		case teach && len(next.promptIDs)+len(next.answerIDs) > context:
			return fmt.Errorf("the prompt and answer have %d tokens with the end token, but the model's context is %d",
				len(next.promptIDs)+len(next.answerIDs), context)
		}
		tasks = append(tasks, next)
		return nil
	})
	return tasks, err
}

// longest returns the most tokens in a prompt, in an answer, and in the two together.
func longest(tasks []task) (prompt, answer, both int) {
	for _, t := range tasks {
		prompt, answer, both = max(prompt, len(t.promptIDs)), max(answer, len(t.answerIDs)), max(both, len(t.promptIDs)+len(t.answerIDs))
	}
	return prompt, answer, both
}
