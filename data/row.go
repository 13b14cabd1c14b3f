package data

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/logitless/logitless/data/internal/table"
	"github.com/logitless/logitless/internal/ordered"
	"github.com/logitless/logitless/internal/pyliteral"
)

// Row is one object of a JSON file, or one row of a table.
type Row struct {
	Place string // such as "tasks.csv, line 3", to begin an error with

	fields ordered.Object
	padded bool // a nested null only stands for a key of another row
}

// Rows is a series of rows, which ends at its first error.
type Rows = iter.Seq2[Row, error]

// Read returns the rows of files, one after another, without holding them in memory. A path may also be a folder of
// tables, or "-" for standard input. It is an error if there is no row at all.
func Read(paths ...string) Rows {
	return func(yield func(Row, error) bool) {
		empty := true
		for file, err := range openEach(paths, table.IsTableName) {
			if err != nil {
				yield(Row{}, err)
				return
			}
			for record, err := range file.Records() {
				empty = false
				if !yield(rowOf(record), err) || err != nil {
					return
				}
			}
		}
		if empty {
			yield(Row{}, errEmpty(paths))
		}
	}
}

// Replayable returns rows that can be gone through many times, even if they come from a pipe.
// It reads them all when they are first wanted, and holds them in memory.
func Replayable(rows Rows) Rows {
	read := sync.OnceValues(func() ([]Row, error) { return collect(rows) })
	return func(yield func(Row, error) bool) {
		all, err := read()
		if err != nil {
			yield(Row{}, err)
			return
		}
		for _, row := range all {
			if !yield(row, nil) {
				return
			}
		}
	}
}

func rowOf(r table.Record) Row { return Row{r.Place, r.Fields, r.Padded} }

func errEmpty(paths []string) error { return fmt.Errorf("%s is empty", strings.Join(paths, ", ")) }

// openEach opens the files at paths in turn, and of a folder those that are wanted.
func openEach(paths []string, wanted func(path string) bool) iter.Seq2[*table.File, error] {
	return func(yield func(*table.File, error) bool) {
		files, err := table.Expand(paths, wanted)
		if err != nil {
			yield(nil, err)
		}
		for _, path := range files {
			file, err := table.Open(path)
			if err != nil {
				yield(nil, err)
				return
			}
			more := yield(file, nil)
			file.Close()
			if !more {
				return
			}
		}
	}
}

// Objects returns rows that a program has made, each a JSON object. name stands for the file in their places.
func Objects(name string, objects ...json.RawMessage) Rows {
	return func(yield func(Row, error) bool) {
		for i, object := range objects {
			place := fmt.Sprintf("%s, row %d", name, i+1)
			fields, err := ordered.Parse(object)
			if !yield(Row{Place: place, fields: fields}, at(place, err)) || err != nil {
				return
			}
		}
	}
}

// Map converts each row. An error gets the place of its row.
func Map[T any](rows Rows, convert func(Row) (T, error)) ([]T, error) {
	return collect(each(rows, func(r Row) (T, error) {
		value, err := convert(r)
		return value, at(r.Place, err)
	}))
}

func at(place string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", place, err)
}

// JSON returns the row as an object, with its fields as the file has them.
func (r Row) JSON() json.RawMessage { return r.fields.JSON() }

// Has reports whether a field is there, and not null.
func (r Row) Has(name string) bool {
	return slices.ContainsFunc(find(r.fields, name), func(m ordered.Member) bool { return !ordered.IsNull(m.Value) })
}

// Field returns the JSON of a field, which must not be null. Its name may be in another case, unless that leaves a
// choice, and may be a path such as "reward_model.ground_truth".
func (r Row) Field(name string) (json.RawMessage, error) {
	switch found := find(r.fields, name); {
	case len(found) == 0:
		return nil, fmt.Errorf("%q is missing; the fields are %.40q", name, r.fields.Keys())
	case len(found) > 1:
		return nil, fmt.Errorf("%q could be any of the fields %q", name, found.Keys())
	case ordered.IsNull(found[0].Value):
		return nil, fmt.Errorf("%q is missing: it is null", name)
	default:
		return found[0].Value, nil
	}
}

// Text returns a field that is a string as it is, a number in its shortest decimal form, and "true" or "false".
func (r Row) Text(name string) (string, error) {
	value, err := r.Field(name)
	if err != nil {
		return "", err
	}
	return textOf(name, value)
}

// find returns the field that has the name, or else those that have it in another case, or else follows it as a path.
func find(fields ordered.Object, name string) (found ordered.Object) {
	for _, field := range fields {
		if field.Key == name {
			return ordered.Object{field}
		}
		if strings.EqualFold(field.Key, name) {
			found = append(found, field)
		}
	}
	dot := strings.LastIndex(name, ".")
	if len(found) > 0 || dot < 0 {
		return found
	}
	for _, outer := range find(fields, name[:dot]) {
		inner, _ := ordered.Parse(unpacked(outer.Value)) // what is no object has no fields
		found = append(found, find(inner, name[dot+1:])...)
	}
	return found
}

// first returns the first of names whose field holds something. An empty cell is how a table leaves a field out.
func (r Row) first(names ...string) string {
	for _, name := range names {
		if slices.ContainsFunc(find(r.fields, name), func(m ordered.Member) bool { return !isEmpty(m.Value) }) {
			return name
		}
	}
	return ""
}

func isEmpty(value json.RawMessage) bool {
	return ordered.IsNull(value) || slices.Contains([]string{`""`, `[]`, `"[]"`}, string(value))
}

// list returns the items of a field that is a list.
func (r Row) list(name string) (items []json.RawMessage, err error) {
	value, err := r.Field(name)
	if err != nil {
		return nil, err
	}
	list, err := unpack(value)
	if err != nil {
		return nil, fmt.Errorf("%q is %.40s, want a list in JSON or as Python prints one: %w", name, value, err)
	}
	if json.Unmarshal(list, &items) != nil {
		return nil, fmt.Errorf("%q is %.40s, want a list", name, value)
	}
	return items, nil
}

// unpack returns the value that a string spells in JSON or in Python, as a cell of CSV must. Other values stay.
func unpack(value json.RawMessage) (json.RawMessage, error) {
	text, isString := stringOf(value)
	switch {
	case !isString:
		return value, nil
	case json.Valid([]byte(text)):
		return json.RawMessage(strings.TrimSpace(text)), nil
	}
	return pyliteral.Value(text)
}

// unpacked is unpack for a string that may also be plain text.
func unpacked(value json.RawMessage) json.RawMessage {
	if inner, err := unpack(value); err == nil {
		return inner
	}
	return value
}

func stringOf(value json.RawMessage) (text string, ok bool) {
	ok = len(value) > 0 && value[0] == '"' && json.Unmarshal(value, &text) == nil
	return text, ok
}

func textOf(name string, value json.RawMessage) (string, error) {
	if text, ok := stringOf(value); ok {
		return text, nil
	}
	raw := string(value)
	if raw == "true" || raw == "false" {
		return raw, nil
	}
	whole, fraction, _ := strings.Cut(raw, ".")
	if strings.Trim(whole, "-0123456789") == "" && strings.Trim(fraction, "0") == "" {
		return whole, nil // it may have more digits than a float64
	}
	number, err := strconv.ParseFloat(raw, 64)
	if err != nil {
		return "", fmt.Errorf("%q is %.40s, want a string or a number", name, raw)
	}
	return strconv.FormatFloat(number, 'f', -1, 64), nil
}
