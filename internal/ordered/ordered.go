// Package ordered holds JSON objects with their keys in order. A chat template writes keys in the order
// in which it gets them, so that order decides tokens.
package ordered

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

// Member is a key with its value.
type Member struct {
	Key   string
	Value json.RawMessage
}

// Object is a JSON object. Its methods return changed copies.
type Object []Member

// Parse reads an object. Of two equal keys the last counts, as in Python.
func Parse(data []byte) (Object, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, fmt.Errorf("want a JSON object, but found %.40s", data)
	}
	var object Object
	places := map[string]int{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var member Member
		member.Key, _ = token.(string) // the decoder allows nothing else here
		if err := decoder.Decode(&member.Value); err != nil {
			return nil, err
		}
		if place, repeated := places[member.Key]; repeated {
			object[place] = member
			continue
		}
		places[member.Key] = len(object)
		object = append(object, member)
	}
	_, err := decoder.Token()
	return object, err
}

func (o Object) index(key string) int {
	return slices.IndexFunc(o, func(m Member) bool { return m.Key == key })
}

// Get returns the value of a key, or nil.
func (o Object) Get(key string) json.RawMessage {
	if i := o.index(key); i >= 0 {
		return o[i].Value
	}
	return nil
}

// With gives a key a value. A new key comes last.
func (o Object) With(key string, value json.RawMessage) Object {
	o = slices.Clone(o)
	if i := o.index(key); i >= 0 {
		o[i].Value = value
		return o
	}
	return append(o, Member{key, value})
}

// Renamed gives a key another name, unless that name is taken.
func (o Object) Renamed(key, name string) Object {
	i := o.index(key)
	if i < 0 || o.index(name) >= 0 {
		return o
	}
	o = slices.Clone(o)
	o[i].Key = name
	return o
}

// Keys returns the keys in their order.
func (o Object) Keys() []string {
	keys := make([]string, len(o))
	for i, member := range o {
		keys[i] = member.Key
	}
	return keys
}

// JSON writes the object. It does not check the values.
func (o Object) JSON() json.RawMessage {
	data := []byte{'{'}
	for i, member := range o {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(data, String(member.Key)...)
		data = append(data, ':')
		data = append(data, member.Value...)
	}
	return append(data, '}')
}

// String returns text as a JSON string.
func String(text string) json.RawMessage {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return bytes.TrimSuffix(data.Bytes(), []byte{'\n'})
}

// List returns items as a JSON array.
func List(items []json.RawMessage) json.RawMessage {
	data := []byte{'['}
	for i, item := range items {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(data, item...)
	}
	return append(data, ']')
}

// IsNull reports whether a value is null or missing.
func IsNull(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }
