package tokenizer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/logitless/logitless/tokenizer/internal/template"
)

// layout is a chat that is ready for its template. It renders the chat, or any start of it, as escaped text.
type layout struct {
	template  chatTemplate
	messages  []template.Value
	variables map[string]template.Value // the others that transformers gives a template
}

func (t *Tokenizer) newLayout(messages []Message, o ChatOptions) (l layout, err error) {
	l.template, err = t.templates.choose(len(o.Tools) > 0)
	if err != nil {
		return l, fmt.Errorf("tokenizer: %w", err)
	}
	if len(messages) == 0 {
		return l, errors.New("tokenizer: the chat has no messages")
	}
	escape := t.escape
	escapeReply := func(text string) string { return t.escapeMarkup(text, l.template.source) }
	if o.TrustMessages {
		escape = escapeMarks
		escapeReply = escapeMarks
	}
	l.messages = make([]template.Value, len(messages))
	for i, m := range messages {
		if m.isFromTool() {
			l.messages[i], err = m.value(escapeReply)
		} else {
			l.messages[i], err = m.value(escape)
		}
		if err != nil {
			return l, fmt.Errorf("tokenizer: message %d: %w", i, err)
		}
	}
	l.variables, err = t.variables(o, escape)
	return l, err
}

func (m Message) value(escape func(string) string) (template.Value, error) {
	if err := m.check(); err != nil {
		return template.Value{}, err
	}
	return template.ValueOf(m, escape)
}

func (t *Tokenizer) variables(o ChatOptions, escape func(string) string) (map[string]template.Value, error) {
	if o.Date.IsZero() {
		o.Date = time.Now()
	}
	variables := map[string]template.Value{"strftime_now": template.Clock(o.Date)}
	for role, token := range t.roles {
		variables[role] = template.Text(token)
	}
	given := map[string]any{"documents": nil}
	maps.Copy(given, o.Variables)
	given["tools"] = nil
	if len(o.Tools) > 0 {
		given["tools"] = o.Tools
	}
	for name, given := range given {
		value, err := template.ValueOf(given, escape)
		if err != nil {
			return nil, fmt.Errorf("tokenizer: %s: %w", name, err)
		}
		variables[name] = value
	}
	return variables, nil
}

// render lays out the first n messages.
func (l layout) render(n int, generationPrompt bool) (string, error) {
	l.variables["messages"] = template.List(l.messages[:n:n])
	l.variables["add_generation_prompt"] = template.Bool(generationPrompt)
	text, err := l.template.render(l.variables)
	if err != nil {
		return "", l.fault(err)
	}
	return text, nil
}

// around lays out the first n messages, and cuts the text at the end of the content of message i.
func (l layout) around(i, n int, generationPrompt bool) (before, after string, err error) {
	l.messages = slices.Clone(l.messages)
	l.messages[i] = template.Appended(l.messages[i], "content", placeholder)
	text, err := l.render(n, generationPrompt)
	if err != nil {
		return "", "", err
	}
	if count := strings.Count(text, placeholder); count != 1 {
		return "", "", l.fault(fmt.Errorf("it writes the assistant's reply %d times, want once", count))
	}
	before, after, _ = strings.Cut(text, placeholder)
	return before, after, nil
}

// checkWritten refuses a template that passes over one of next, which are the last messages and follow a reply.
// The assistant's are not checked, since a template may write their calls alone.
func (l layout) checkWritten(next []Message, generationPrompt bool) error {
	const probe = "Zq7probe%d." // in ASCII, which no filter escapes
	reply := len(l.messages) - len(next) - 1
	l.messages = slices.Clone(l.messages)
	marked := l.messages[reply+1:]
	for i := range marked {
		marked[i] = template.Appended(marked[i], "content", fmt.Sprintf(probe, i))
	}
	_, after, err := l.around(reply, len(l.messages), generationPrompt)
	if err != nil {
		return err
	}
	for i, m := range next {
		if m.Role != assistant && !strings.Contains(after, fmt.Sprintf(probe, i)) {
			return l.fault(fmt.Errorf("it leaves out message %d after the reply, which has the role %.40q", i, m.Role))
		}
	}
	return nil
}

func (l layout) fault(err error) error {
	return fmt.Errorf("tokenizer: the chat template in %s: %w", l.template.path, err)
}
