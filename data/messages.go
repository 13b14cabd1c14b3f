package data

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
	"github.com/logitless/logitless/tokenizer"
)

const (
	system    = "system"
	user      = "user"
	assistant = "assistant"
)

// usualRoles translates the roles of ShareGPT and its kin.
var usualRoles = map[string]string{
	"human": user, "gpt": assistant, "chatgpt": assistant, "bot": assistant, "model": assistant,
	"function_call": assistant, "observation": "tool", "function": "tool", "function_response": "tool",
}

var (
	startOfChat = regexp.MustCompile(`^\s*\[\s*\{\s*['"]`)
	keyOfRole   = regexp.MustCompile(`['"](role|from)['"]\s*:`)
)

// isChat reports whether a value is meant as a list of messages, or as a string that holds one.
func isChat(value json.RawMessage) bool {
	text, isString := stringOf(value)
	if !isString {
		text = string(value)
	}
	return startOfChat.MatchString(text) && keyOfRole.MatchString(text)
}

func (r Row) messages(column string) ([]tokenizer.Message, error) {
	items, err := r.list(column)
	if err != nil {
		return nil, inColumn("prompt", err)
	}
	if len(items) == 0 {
		return nil, fmt.Errorf("%q is empty", column)
	}
	messages := make([]tokenizer.Message, len(items))
	for i, item := range items {
		if err := json.Unmarshal(usualMessage(r.withoutPadding(item)), &messages[i]); err != nil {
			return nil, fmt.Errorf(`%s[%d] is %.40s, want {"role": ..., "content": ...}: %w`, column, i, item, err)
		}
	}
	return messages, nil
}

// usualMessage rewrites the ways in which data sets spell a message as the one that templates read.
func usualMessage(item json.RawMessage) json.RawMessage {
	m, err := ordered.Parse(item)
	if err != nil {
		return item
	}
	m = m.Renamed("from", "role").Renamed("value", "content")
	role, hasRole := stringOf(m.Get("role"))
	role = strings.ToLower(strings.TrimSpace(role))
	usualRole := cmp.Or(usualRoles[role], role)
	if hasRole {
		m = m.With("role", ordered.String(usualRole))
	}
	switch content := m.Get("content"); {
	case role == "function_call":
		m = m.With("content", ordered.String("")).With("tool_calls", content)
	case ordered.IsNull(content) || content[0] == '"':
	case !holdsParts(content), usualRole == "tool" && holdsRecords(content): // a number, or a tool's result
		m = m.With("content", ordered.String(string(content)))
	}
	if call := m.Get("function_call"); !isEmpty(call) && isEmpty(m.Get("tool_calls")) { // OpenAI's older form
		m = m.With("function_call", json.RawMessage("null")).With("tool_calls", call)
	}
	if calls := m.Get("tool_calls"); calls != nil {
		m = m.With("tool_calls", usualCalls(calls))
	}
	return m.JSON()
}

func holdsParts(content json.RawMessage) bool {
	type part struct{ Type, Text *string }
	var parts []part
	return json.Unmarshal(content, &parts) == nil && !slices.Contains(parts, part{})
}

// holdsRecords reports whether a list is a tool's data, of which joining the texts would lose the rest.
func holdsRecords(list json.RawMessage) bool {
	var items []json.RawMessage
	_ = json.Unmarshal(list, &items) // holdsParts has seen a list
	return len(items) == 0 || slices.ContainsFunc(items, isRecord)
}

func isRecord(item json.RawMessage) bool {
	object, _ := ordered.Parse(item)
	return ordered.IsNull(object.Get("type")) && slices.ContainsFunc(object, func(member ordered.Member) bool {
		return member.Key != "text" && !ordered.IsNull(member.Value)
	})
}

// usualCalls returns a list of {"type": "function", "function": {…}}, or null if there is no call.
func usualCalls(calls json.RawMessage) json.RawMessage {
	calls = unpacked(calls)
	items := []json.RawMessage{calls}
	_ = json.Unmarshal(calls, &items) // one call may stand alone
	if isEmpty(calls) || len(items) == 0 {
		return json.RawMessage("null")
	}
	for i, item := range items {
		if call, _ := ordered.Parse(item); call.Get("name") != nil && call.Get("function") == nil {
			items[i] = ordered.Object{}.With("type", ordered.String("function")).With("function", item).JSON()
		}
	}
	return ordered.List(items)
}

// withoutPadding drops the nulls that Parquet adds for keys that only other rows have. A content stays null.
func (r Row) withoutPadding(value json.RawMessage) json.RawMessage {
	if !r.padded || !strings.Contains(string(value), "null") {
		return value
	}
	var items []json.RawMessage
	if value[0] == '[' && json.Unmarshal(value, &items) == nil {
		for i, item := range items {
			items[i] = r.withoutPadding(item)
		}
		return ordered.List(items)
	}
	object, err := ordered.Parse(value)
	if err != nil {
		return value
	}
	var kept ordered.Object
	for _, member := range object {
		if !ordered.IsNull(member.Value) || member.Key == "content" && object.Get("role") != nil {
			kept = append(kept, ordered.Member{Key: member.Key, Value: r.withoutPadding(member.Value)})
		}
	}
	return kept.JSON()
}

// completeChat adds the row's system message, tools and variables to its messages, and fits all to the template.
func (r *reader) completeChat(e *entry) (err error) {
	text := r.System
	if e.row.first("system") != "" && e.row.first("conversations", alpacaPrompt) != "" {
		text, err = e.row.Text("system")
		if err != nil {
			return err
		}
	}
	if text != "" && e.messages[0].Role != system {
		e.messages = slices.Insert(e.messages, 0, tokenizer.Message{Role: system, Content: text})
	}
	e.options = r.Options
	if err := cmp.Or(e.readTools(), e.readVariables()); err != nil {
		return err
	}
	return r.fit(e)
}

func (e *entry) readTools() (err error) {
	if e.row.first("tools") == "" {
		return nil
	}
	e.options.Tools, err = e.row.list("tools")
	for i, tool := range e.options.Tools {
		e.options.Tools[i] = unpacked(e.row.withoutPadding(tool))
	}
	return err
}

func (e *entry) readVariables() error {
	const column = "chat_template_kwargs"
	if e.row.first(column) == "" {
		return nil
	}
	value, err := e.row.Field(column)
	if err != nil {
		return err
	}
	object, err := ordered.Parse(unpacked(e.row.withoutPadding(value)))
	if err != nil {
		return fmt.Errorf("%q: %w", column, err)
	}
	variables := map[string]any{}
	maps.Copy(variables, e.options.Variables)
	for _, member := range object {
		if !ordered.IsNull(member.Value) {
			variables[member.Key] = member.Value
		}
	}
	e.options.Variables = variables
	return nil
}
