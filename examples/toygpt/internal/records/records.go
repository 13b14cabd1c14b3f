// Package records reads the files that users bring: plain text, and tables as JSON
// Lines, a JSON array, CSV or Parquet.
package records

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Record is one object of a JSON file, or one row of a table.
type Record struct {
	Place  string // such as "tasks.csv, line 3", to begin an error with
	Fields map[string]json.RawMessage
}

// Read returns the records of a file, of which there is at least one. The name's
// extension gives the format, and any that is not known means JSON.
func Read(path string) ([]Record, error) {
	read := ReadJSON
	switch strings.ToLower(filepath.Ext(path)) {
	case ".csv", ".tsv":
		read = readCSV
	case ".parquet":
		read = readParquet
	}
	records, err := read(path)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	return records, nil
}

// Map reads a file and converts each of its records. An error names its record's place.
func Map[T any](path string, convert func(Record) (T, error)) ([]T, error) {
	records, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Convert(records, convert)
}

// Convert is [Map] for records that are at hand.
func Convert[T any](records []Record, convert func(Record) (T, error)) (values []T, err error) {
	values = make([]T, len(records))
	for i, r := range records {
		if values[i], err = convert(r); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Place, err)
		}
	}
	return values, nil
}

// spellings returns name if a field has it, or else the names that differ from it in case only.
func (r Record) spellings(name string) (found []string) {
	if _, ok := r.Fields[name]; ok {
		return []string{name}
	}
	for other := range r.Fields {
		if strings.EqualFold(other, name) {
			found = append(found, other)
		}
	}
	slices.Sort(found)
	return found
}

// Has reports whether a field is there, and not null.
func (r Record) Has(name string) bool {
	return slices.ContainsFunc(r.spellings(name), func(key string) bool { return string(r.Fields[key]) != "null" })
}

// Field returns the value of a field. Its name may be in another case, unless that leaves a choice.
func (r Record) Field(name string) (json.RawMessage, error) {
	switch found := r.spellings(name); {
	case len(found) == 0:
		return nil, fmt.Errorf("%q is missing; the fields are %.40q", name, slices.Sorted(maps.Keys(r.Fields)))
	case len(found) > 1:
		return nil, fmt.Errorf("%q could be any of the fields %q", name, found)
	case !r.Has(name):
		return nil, fmt.Errorf("%q is missing: it is null", name)
	default:
		return r.Fields[found[0]], nil
	}
}

// Text returns a field that is a string or a number, as [Text] does.
func (r Record) Text(name string) (string, error) {
	value, err := r.Field(name)
	if err != nil {
		return "", err
	}
	return Text(name, value)
}

// Text returns a string as it is, and a number in its shortest decimal form.
func Text(name string, value json.RawMessage) (text string, err error) {
	raw := string(value)
	if strings.HasPrefix(raw, `"`) {
		err = json.Unmarshal(value, &text)
		return text, err
	}
	if whole, fraction, _ := strings.Cut(raw, "."); strings.Trim(whole, "-0123456789") == "" && strings.Trim(fraction, "0") == "" {
		return whole, nil // it may have more digits than a float64
	}
	number, err := strconv.ParseFloat(raw, 64)
	if err != nil {
		return "", fmt.Errorf("%q is %.40s, want a string or a number", name, raw)
	}
	return strconv.FormatFloat(number, 'f', -1, 64), nil
}

// List returns the items of a field that is a list, or a string that holds one in JSON, as a cell of CSV must.
func (r Record) List(name string) (items []json.RawMessage, err error) {
	value, err := r.Field(name)
	if err != nil {
		return nil, err
	}
	list, cell := value, ""
	if json.Unmarshal(value, &cell) == nil {
		list = json.RawMessage(cell)
	}
	if json.Unmarshal(list, &items) != nil {
		return nil, fmt.Errorf("%q is %.40s, want a list in JSON", name, value)
	}
	return items, nil
}
