package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
)

// between is what may stand between two values. Joining files leaves byte-order marks there.
const between = " \t\n\uFEFF"

var errCutOff = errors.New("unexpected end of JSON input: the file stops in the middle of what starts here")

// notNumbers are what Python writes for floats that JSON lacks.
var notNumbers = []string{"NaN", "-Infinity", "Infinity"}

// readJSON reads a series of objects, or of arrays of objects, laid out on lines in any way.
func (f *File) readJSON(yield func(Record) bool) error {
	r := jsonReader{Reader: f.text, line: 1}
	array := "" // the place of one that is open
	for {
		next, _, err := r.ReadRune()
		switch {
		case errors.Is(err, io.EOF) && array != "":
			return fmt.Errorf("%s: %w", array, errCutOff)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case next == '\n':
			r.line++
		case strings.ContainsRune(between, next), next == ',':
		case next == '[' && array == "":
			array = lineOf(f.Name, r.line)
		case next == ']' && array != "":
			array = ""
		default:
			_ = r.UnreadRune() // it has just been read
			record, err := r.record(lineOf(f.Name, r.line))
			if err != nil || !yield(record) {
				return err
			}
		}
	}
}

// jsonReader finds where each object starts and ends, and leaves the rest to encoding/json.
type jsonReader struct {
	*bufio.Reader
	line   int
	object []byte
}

func (r *jsonReader) record(place string) (Record, error) {
	if !startsWith(r.Reader, "{") {
		start, _ := r.Peek(80)
		start, _, _ = bytes.Cut(start, []byte{'\n'})
		return Record{}, fmt.Errorf("%s: want one JSON object for each row, but found %.20q; "+
			"only a file whose name ends in .csv or .tsv is read as CSV", place, start)
	}
	if err := r.readObject(); err != nil && !errors.Is(err, io.EOF) {
		return Record{}, err
	}
	fields, err := ordered.Parse(r.object)
	incomplete := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	switch {
	case incomplete && len(r.object) > maxRowBytes:
		return Record{}, fmt.Errorf("%s: %w", place, errLongRow)
	case incomplete:
		return Record{}, fmt.Errorf("%s: %w", place, errCutOff)
	case err != nil:
		return Record{}, fmt.Errorf("%s: the object that starts here is not valid JSON: %w", place, err)
	}
	return Record{Place: place, Fields: fields}, nil
}

// readObject reads until the brackets balance, or until that is hopeless. It writes null for what is not a number.
func (r *jsonReader) readObject() error {
	r.object = r.object[:0]
	depth, inString, escaped := 0, false, false
	for len(r.object) <= maxRowBytes {
		b, err := r.ReadByte()
		if err != nil {
			return err
		}
		r.object = append(r.object, b)
		switch {
		case escaped:
			escaped = false
		case b == '\n' && inString:
			return nil
		case b == '\n':
			r.line++
		case b == '"':
			inString = !inString
		case inString:
			escaped = b == '\\'
		case b == '{', b == '[':
			depth++
		case b == '}', b == ']':
			depth--
		case b == 'N', b == 'y':
			r.replaceNotNumber()
		}
		if depth == 0 {
			break
		}
	}
	return nil
}

func (r *jsonReader) replaceNotNumber() {
	for _, name := range notNumbers {
		if before, found := bytes.CutSuffix(r.object, []byte(name)); found {
			r.object = append(before, "null"...)
		}
	}
}
