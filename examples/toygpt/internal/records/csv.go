package records

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// readCSV reads a table whose first row names its columns. Every cell is a string.
func readCSV(path string) (records []Record, err error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	reader := newCSVReader(text)
	var columns []string
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		line, _ := reader.FieldPos(0)
		record := Record{Place: lineOf(path, line)}
		switch names := trimmed(cells); {
		case len(names) == 0, slices.Equal(names, columns): // a blank row, or the header of a second file
		case columns == nil:
			columns, err = names, checkColumns(names)
		default:
			record.Fields, err = fieldsOf(columns, cells)
			records = append(records, record)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", record.Place, err)
		}
	}
}

// newCSVReader separates cells as the header does: by commas, semicolons or tabs,
// whichever it has most of, and perhaps with a space after each.
func newCSVReader(text string) *csv.Reader {
	header, _, _ := strings.Cut(strings.TrimLeft(text, between), "\n")
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord = -1 // blank rows have any length
	reader.Comma = slices.MaxFunc([]rune{',', ';', '\t'}, func(a, b rune) int {
		return strings.Count(header, string(a)) - strings.Count(header, string(b))
	})
	reader.TrimLeadingSpace = reader.Comma != '\t' && strings.Contains(header, string(reader.Comma)+" ")
	return reader
}

// trimmed returns cells without the space around each, and without the blank ones at the end.
func trimmed(cells []string) []string {
	texts, used := make([]string, len(cells)), 0
	for i, cell := range cells {
		if texts[i] = strings.Trim(cell, between); texts[i] != "" {
			used = i + 1
		}
	}
	return texts[:used]
}

func checkColumns(names []string) error {
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] && name != "" {
			return fmt.Errorf("two columns are named %.40q", name)
		}
		seen[name] = true
	}
	return nil
}

func fieldsOf(columns, cells []string) (map[string]json.RawMessage, error) {
	if len(cells) < len(columns) || len(trimmed(cells)) > len(columns) {
		return nil, fmt.Errorf("it has %d cells, but the first row, which must be the header, names the columns %.40q", len(cells), columns)
	}
	fields := map[string]json.RawMessage{}
	for i, name := range columns {
		fields[name], _ = json.Marshal(cells[i]) // a string always encodes
	}
	return fields, nil
}
