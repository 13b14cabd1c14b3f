package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Message is one turn of a chat. In JSON it is an object with "role", "content" and the keys of Extra.
type Message struct {
	Role    string // such as "system", "user", "assistant" or "tool"
	Content string
	Extra   map[string]json.RawMessage // further keys that a template reads, such as "tool_calls" or "name"
}

// MarshalJSON writes the role, the content, and then the other keys in sorted order.
func (m Message) MarshalJSON() ([]byte, error) {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // a string cannot fail
		return quoted
	}
	data := fmt.Appendf(nil, `{"role":%s,"content":%s`, quote(m.Role), quote(m.Content))
	for _, key := range slices.Sorted(maps.Keys(m.Extra)) {
		if key == "role" || key == "content" || !json.Valid(m.Extra[key]) {
			return nil, fmt.Errorf("a message's Extra[%q] must be JSON, and must not be the role or the content", key)
		}
		data = fmt.Appendf(data, ",%s:%s", quote(key), m.Extra[key])
	}
	return append(data, '}'), nil
}

// UnmarshalJSON reads a message. Its role and content must be strings, but a message with tool calls needs no content.
func (m *Message) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return fmt.Errorf(`a message must be an object with "role" and "content", not %.40s`, data)
	}
	if content := string(fields["content"]); fields["tool_calls"] != nil && (content == "" || content == "null") {
		fields["content"] = json.RawMessage(`""`)
	}
	role, roleErr := takeString(fields, "role")
	content, contentErr := takeString(fields, "content")
	if len(fields) == 0 {
		fields = nil
	}
	*m = Message{Role: role, Content: content, Extra: fields}
	return cmp.Or(roleErr, contentErr)
}

func takeString(fields map[string]json.RawMessage, key string) (string, error) {
	value, present := fields[key]
	if !present {
		return "", fmt.Errorf("a message has no %q", key)
	}
	delete(fields, key)
	var text *string
	if json.Unmarshal(value, &text) != nil || text == nil {
		return "", fmt.Errorf("the %q of a message must be a string, not %.40s", key, value)
	}
	return *text, nil
}

func (m Message) check() error {
	if m.Role == "" {
		return errors.New("it has no role")
	}
	return cmp.Or(checkUTF8(m.Role), checkUTF8(m.Content))
}
