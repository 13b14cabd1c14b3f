package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"
)

// Limits of a JSON file, far above those of any published model.
const (
	MaxObjectBytes = 16 << 20
	maxDepth       = 32
)

var errLFSPointer = errors.New("it is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder")

func isLFSPointer(start []byte) bool {
	return bytes.HasPrefix(start, []byte("version https://git-lfs"))
}

// Object is a JSON object whose values are not decoded yet.
type Object map[string]json.RawMessage

// ReadObject reads a JSON file.
func ReadObject(path string) (Object, error) {
	data, err := ReadFile(path, MaxObjectBytes)
	if err != nil {
		return nil, err
	}
	object, err := ParseObject(data)
	return object, InFile(path, err)
}

// Text checks the content of a text file, and returns it without any byte-order mark.
func Text(data []byte) ([]byte, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if isLFSPointer(data) {
		return nil, errLFSPointer
	}
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8 text, or is cut off")
	}
	return data, nil
}

// ParseObject decodes the content of a JSON file.
func ParseObject(data []byte) (Object, error) {
	data, err := Text(data)
	if err != nil {
		return nil, err
	}
	if nestsDeeperThan(maxDepth, data) {
		return nil, fmt.Errorf("its values are nested more than %d deep", maxDepth)
	}
	var object Object
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, fmt.Errorf("it is not a JSON object: %w", err)
	}
	if object == nil {
		return nil, errors.New("it is not a JSON object, but null")
	}
	return object, nil
}

// nestsDeeperThan looks at bytes, since json.Decoder's tokens take over a second for a large tokenizer.json.
func nestsDeeperThan(limit int, data []byte) bool {
	depth := 0
	inString := false
	for i := 0; i < len(data) && depth <= limit; i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > limit
}

// Set encodes a value, which must be one that JSON can hold.
func Set[T any](o Object, key string, value T) {
	o[key], _ = json.Marshal(value)
}

// Bytes returns o with a key to a line. Values are not indented, so that a
// file that was read never grows much by being written.
func (o Object) Bytes() []byte {
	out := bytes.NewBufferString("{")
	for i, key := range slices.Sorted(maps.Keys(o)) {
		if i > 0 {
			out.WriteByte(',')
		}
		quoted, _ := json.Marshal(key)
		fmt.Fprintf(out, "\n  %s: ", quoted)
		_ = json.Compact(out, o[key]) // it was parsed or encoded here
	}
	out.WriteString("\n}\n")
	return out.Bytes()
}
