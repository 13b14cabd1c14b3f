package template

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/ardanlabs/jinja"
)

// Value is the value of a variable.
type Value = jinja.Value

// Text returns a string as a value.
func Text(s string) Value { return jinja.NewString(s) }

// Bool returns a truth value.
func Bool(b bool) Value { return jinja.NewBool(b) }

// List returns a list of items.
func List(items []Value) Value { return jinja.NewList(items) }

// Appended returns a copy of a dictionary in which text follows the string at key.
func Appended(dictionary Value, key, text string) Value {
	old := dictionary.AsDict()
	copied := jinja.NewDict()
	for _, k := range old.Keys {
		copied.AsDict().Set(k, old.Data[k])
	}
	if start := old.Data[key]; start.IsString() {
		text = start.AsString() + text
	}
	copied.AsDict().Set(key, Text(text))
	return copied
}

// maxJSONDepth bounds the nesting of a variable. It leaves room below maxDepth for a template to wrap it.
const maxJSONDepth = 48

// ValueOf returns what a template sees of v: its JSON, with the keys in their order, and with each string
// passed through text.
func ValueOf(v any, text func(string) string) (Value, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nothing, err
	}
	r := jsonReader{json.NewDecoder(bytes.NewReader(data)), text}
	r.UseNumber()
	return r.value(maxJSONDepth)
}

type jsonReader struct {
	*json.Decoder
	text func(string) string
}

func (r jsonReader) value(depth int) (Value, error) {
	token, err := r.Token()
	switch token := token.(type) {
	case string:
		return jinja.NewString(r.text(token)), nil
	case json.Delim:
		items, err := r.items(depth - 1)
		if token == '[' || err != nil {
			return jinja.NewList(items), err
		}
		dict := jinja.NewDict()
		for i := 0; i < len(items); i += 2 {
			dict.AsDict().Set(items[i].AsString(), items[i+1])
		}
		return dict, nil
	}
	return jinja.FromGoValue(token), err
}

// items reads the rest of an array, or the keys and values of an object by turns.
func (r jsonReader) items(depth int) (items []Value, err error) {
	if depth < 0 {
		return nil, fmt.Errorf("values are nested more than %d deep", maxJSONDepth)
	}
	for r.More() {
		item, err := r.value(depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err = r.Token()
	return items, err
}

// members returns the items of a list, or the values of a dictionary.
func members(v Value) (items []Value) {
	if v.IsList() {
		return v.AsList().Items
	}
	if v.IsDict() {
		for _, key := range v.AsDict().Keys {
			items = append(items, v.AsDict().Data[key])
		}
	}
	return items
}
