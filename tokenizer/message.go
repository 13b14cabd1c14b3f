package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/logitless/logitless/internal/ordered"
)

// Message is one turn of a chat. In JSON it is an object with "role", "content" and the keys of Extra.
type Message struct {
	Role    string // such as "system", "user", "assistant" or "tool"
	Content string
	Extra   map[string]json.RawMessage // further keys that a template reads, such as "tool_calls" or "name"

	// What a template can see of the JSON that the message was read from.
	order       []string // its keys, unless they are in the usual order
	nullContent bool
}

const assistant = "assistant"

// reasoningKeys are the names that templates and data sets have for a message's reasoning.
var reasoningKeys = []string{"reasoning_content", "reasoning", "thinking"}

// Reasoning returns what the assistant thought before it replied: the message's "reasoning_content",
// "reasoning" or "thinking".
func (m Message) Reasoning() string {
	for _, key := range reasoningKeys {
		var text string
		if json.Unmarshal(m.Extra[key], &text) == nil && text != "" {
			return text
		}
	}
	return ""
}

func (m Message) usualOrder() []string {
	return append([]string{"role", "content"}, slices.Sorted(maps.Keys(m.Extra))...)
}

// MarshalJSON writes the keys in the order in which they were read. Otherwise the role and the content come first,
// and the other keys are sorted.
func (m Message) MarshalJSON() ([]byte, error) {
	values := map[string]json.RawMessage{"role": ordered.String(m.Role)}
	switch {
	case m.Content == "" && m.nullContent:
		values["content"] = json.RawMessage("null")
	case m.Content != "" || m.order == nil || slices.Contains(m.order, "content"):
		values["content"] = ordered.String(m.Content)
	}
	for key, value := range m.Extra {
		if key == "role" || key == "content" || !json.Valid(value) {
			return nil, fmt.Errorf("a message's Extra[%q] must be JSON, and must not be the role or the content", key)
		}
		values[key] = value
	}
	var object ordered.Object
	for _, key := range slices.Concat(m.order, m.usualOrder()) {
		if value, left := values[key]; left {
			object = append(object, ordered.Member{Key: key, Value: value})
			delete(values, key)
		}
	}
	return object.JSON(), nil
}

// UnmarshalJSON reads a message. Its content is a string or a list of text parts, which are joined. Beside tool calls
// or reasoning it may be null or missing, and stays so. Any other key that is null is dropped.
func (m *Message) UnmarshalJSON(data []byte) error {
	object, err := ordered.Parse(data)
	if err != nil {
		return fmt.Errorf(`a message must be an object with "role" and "content", not %.40s`, data)
	}
	object = slices.DeleteFunc(object, func(member ordered.Member) bool {
		return member.Key != "content" && ordered.IsNull(member.Value)
	})
	*m = Message{}
	for _, member := range object {
		if member.Key == "role" || member.Key == "content" {
			continue
		}
		if m.Extra == nil {
			m.Extra = map[string]json.RawMessage{}
		}
		m.Extra[member.Key] = member.Value
	}
	if keys := object.Keys(); !slices.Equal(keys, m.usualOrder()) {
		m.order = keys
	}
	return cmp.Or(readString("role", object.Get("role"), &m.Role), m.readContent(object.Get("content")))
}

func (m *Message) readContent(value json.RawMessage) error {
	if ordered.IsNull(value) && (m.Extra["tool_calls"] != nil || m.Reasoning() != "") {
		m.nullContent = value != nil
		return nil
	}
	if ordered.IsNull(value) || value[0] != '[' {
		return readString("content", value, &m.Content)
	}
	var parts []struct {
		Type string
		Text *string
	}
	if json.Unmarshal(value, &parts) != nil {
		return fmt.Errorf(`the "content" of a message must be a string or a list of text parts, not %.40s`, value)
	}
	var text []byte
	for i, part := range parts {
		if part.Text == nil || !slices.Contains([]string{"", "text", "input_text", "output_text"}, part.Type) {
			return fmt.Errorf(`part %d of a message's "content" is not text, but has the type %.40q`, i, part.Type)
		}
		text = append(text, *part.Text...)
	}
	m.Content = string(text)
	return nil
}

func readString(key string, value json.RawMessage, into *string) error {
	if value == nil {
		return fmt.Errorf("a message has no %q", key)
	}
	if ordered.IsNull(value) || json.Unmarshal(value, into) != nil {
		return fmt.Errorf("the %q of a message must be a string, not %.40s", key, value)
	}
	return nil
}

// isFromTool reports whether the message comes from a program, and not from a person or the model.
func (m Message) isFromTool() bool {
	return !slices.Contains([]string{"system", "developer", "user", assistant}, m.Role)
}

func (m Message) check() error {
	if m.Role == "" {
		return errors.New("it has no role")
	}
	return cmp.Or(checkUTF8(m.Role), checkUTF8(m.Content))
}
