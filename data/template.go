package data

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
	"github.com/logitless/logitless/tokenizer"
)

// A template passes over what it does not know. So the first time that a row has a part, such as tool calls, a small
// chat with the word probe in that part shows whether the template writes it.
const (
	probe      = "Zq7probe"
	probeTool  = `{"type": "function", "function": {"name": "f", "description": "` + probe + `", "parameters": {}}}`
	probeCalls = `[{"id": "abcdefghi", "type": "function", "function": {"name": "%s", "arguments": %s}}]`
)

var reasoningKeys = []string{"reasoning_content", "reasoning", "thinking"}

var question = tokenizer.Message{Role: user, Content: "Hi"}

func replyWith(content, key, value string) tokenizer.Message {
	return tokenizer.Message{Role: assistant, Content: content, Extra: map[string]json.RawMessage{key: []byte(value)}}
}

func callOf(name, arguments, content string) tokenizer.Message {
	return replyWith(content, "tool_calls", fmt.Sprintf(probeCalls, name, arguments))
}

// writes reports whether a chat's text holds want. It returns ifRaised for a template that refuses the chat.
func (r *reader) writes(part, want string, ifRaised bool, o tokenizer.ChatOptions, chat ...tokenizer.Message) bool {
	part = fmt.Sprint(part, len(o.Tools) > 0) // chats with tools may have a template of their own
	written, known := r.written[part]
	if !known {
		o.NoGenerationPrompt = true
		text, err := r.Tokenizer.RenderChat(chat, o)
		written = err == nil && strings.Contains(text, want) || err != nil && ifRaised
		r.written[part] = written
	}
	return written
}

// fit gives the template a chat's parts in the form that it reads, and refuses a chat that would lose some in silence.
func (r *reader) fit(e *entry) error {
	if len(e.options.Tools) > 0 {
		o := e.options
		o.Tools = []json.RawMessage{[]byte(probeTool)}
		if !r.writes("tools", probe, true, o, question) {
			if err := r.lose(e.row, "the row's tools"); err != nil {
				return err
			}
		}
	}
	for i, m := range slices.Concat(e.messages, e.completion) { // the copies share Extra
		err := cmp.Or(r.checkRole(e, m.Role), r.fitCalls(e, m), r.fitReasoning(e, m))
		if err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	return nil
}

// lose is for a part without which a chat still makes sense.
func (r *reader) lose(row Row, part string) error {
	cause := "the model's chat template leaves out " + part
	if r.Warn == nil {
		return fmt.Errorf("%s; set Encoder.Warn to go on without", cause)
	}
	r.warn(row, cause)
	return nil
}

func (r *reader) checkRole(e *entry, role string) error {
	m := tokenizer.Message{Role: role, Content: probe}
	chat := []tokenizer.Message{question, callOf("f", "{}", ""), m}
	switch role {
	case user, assistant:
		return nil
	case system, "developer":
		chat = []tokenizer.Message{m, question}
	}
	if !r.writes("role "+role, probe, true, e.options, chat...) {
		return fmt.Errorf("the model's chat template leaves out messages with the role %.40q", role)
	}
	return nil
}

func (r *reader) fitCalls(e *entry, m tokenizer.Message) (err error) {
	const key = "tool_calls"
	if m.Extra[key] == nil {
		return nil
	}
	if !r.writes(key, probe, true, e.options, question, callOf(probe, "{}", "")) {
		return errors.New("the model's chat template leaves out tool calls")
	}
	if m.Content != "" && !r.writes("text", probe, true, e.options, question, callOf("f", "{}", probe)) {
		if err := r.lose(e.row, "the text beside a tool call"); err != nil {
			return err
		}
	}
	m.Extra[key], err = r.fitArguments(e, m.Extra[key])
	return err
}

// fitArguments unpacks those that are JSON in a string, as OpenAI's are, unless the template writes them as they are.
func (r *reader) fitArguments(e *entry, calls json.RawMessage) (json.RawMessage, error) {
	var items []json.RawMessage
	_ = json.Unmarshal(calls, &items) // usualCalls made a list
	for i, item := range items {
		call, _ := ordered.Parse(item)
		function, _ := ordered.Parse(call.Get("function"))
		if function.Get("name") == nil {
			return nil, fmt.Errorf(`the tool call %.40s has no "name"`, item)
		}
		if key := misnamedArguments(function); key != "" {
			return nil, fmt.Errorf(`the tool call %.40s has %q, want "arguments"`, item, key)
		}
		arguments := function.Get("arguments")
		if isEmpty(arguments) {
			arguments = json.RawMessage("{}")
		} else if !r.writesPackedArguments(e) {
			arguments = unpacked(arguments)
		}
		items[i] = call.With("function", function.With("arguments", arguments).JSON()).JSON()
	}
	return ordered.List(items), nil
}

// misnamedArguments returns the key, if there is one, under which a template would miss a call's arguments.
func misnamedArguments(function ordered.Object) string {
	for _, key := range []string{"parameters", "args", "input"} {
		if isEmpty(function.Get("arguments")) && !isEmpty(function.Get(key)) {
			return key
		}
	}
	return ""
}

func (r *reader) writesPackedArguments(e *entry) bool {
	const arguments = `{"` + probe + `":1}`
	reply := callOf("f", string(ordered.String(arguments)), "")
	return r.writes("arguments", arguments, false, e.options, question, reply)
}

// fitReasoning gives the reasoning under the key that the template reads.
func (r *reader) fitReasoning(e *entry, m tokenizer.Message) error {
	if m.Role == assistant && strings.Contains(m.Content, "</think>") {
		reply := tokenizer.Message{Role: assistant, Content: "<think>" + probe + "</think>Hello"}
		if !r.writes("think", probe, true, e.options, question, reply) {
			return r.lose(e.row, "the assistant's reasoning")
		}
	}
	reasoning := m.Reasoning()
	if reasoning == "" {
		return nil
	}
	for _, key := range reasoningKeys {
		if r.writes(key, probe, true, e.options, question, replyWith("Hello", key, `"`+probe+`"`)) {
			m.Extra[key] = ordered.String(reasoning)
			return nil
		}
	}
	return r.lose(e.row, "the assistant's reasoning")
}
