package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// ErrCutOff means that a file ends in the middle of a record.
var ErrCutOff = errors.New("unexpected end of JSON input: the file stops in the middle of what starts here")

// between is what may stand between two values. Joining files leaves byte-order marks there.
const between = " \t\n\uFEFF"

// ReadJSON reads a series of objects, or of arrays of objects, laid out on lines in
// any way. With an error it returns the records before it.
func ReadJSON(path string) ([]Record, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	r := jsonReader{path: path, rest: text, line: 1}
	for r.skip(between); r.rest != "" && err == nil; r.skip(between) {
		if r.rest[0] == '[' {
			err = r.array()
		} else {
			err = r.object()
		}
	}
	return r.records, err
}

// jsonReader finds the line on which each object starts, and leaves the object to encoding/json.
type jsonReader struct {
	path    string
	rest    string
	line    int // on which rest starts
	records []Record
}

func (r *jsonReader) advance(bytes int) {
	r.line += strings.Count(r.rest[:bytes], "\n")
	r.rest = r.rest[bytes:]
}

func (r *jsonReader) skip(characters string) {
	r.advance(len(r.rest) - len(strings.TrimLeft(r.rest, characters)))
}

func (r *jsonReader) array() error {
	start := lineOf(r.path, r.line)
	r.advance(1)
	for r.skip(between); !strings.HasPrefix(r.rest, "]"); r.skip(between + ",") {
		if r.rest == "" {
			return fmt.Errorf("%s: %w", start, ErrCutOff)
		}
		if err := r.object(); err != nil {
			return err
		}
	}
	r.advance(1)
	return nil
}

func (r *jsonReader) object() error {
	record := Record{Place: lineOf(r.path, r.line)}
	if r.rest[0] != '{' {
		found, _, _ := strings.Cut(r.rest, "\n")
		return fmt.Errorf("%s: want one JSON object for each record, but found %.20q; the name of a table must end in .csv, .tsv or .parquet", record.Place, found)
	}
	decoder := json.NewDecoder(strings.NewReader(r.rest))
	err := decoder.Decode(&record.Fields)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: %w", record.Place, ErrCutOff)
	}
	if err != nil {
		return fmt.Errorf("%s: the object that starts here is not valid JSON: %w", record.Place, err)
	}
	r.advance(int(decoder.InputOffset()))
	r.records = append(r.records, record)
	return nil
}
