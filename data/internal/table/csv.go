package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
)

// csvReader cuts lines into cells. encoding/csv either refuses a bare quote or lets it swallow the rows that follow,
// and most programs that write TSV do not quote at all.
type csvReader struct {
	name   string
	text   *bufio.Reader
	ahead  []string // the lines that have been read but not used, without their newlines
	line   int      // of ahead[0]
	failed error    // why there are no more lines

	separator string
	spaced    bool // a space follows each separator
	columns   []string
}

// readCSV reads a table with a header. Every cell is a string.
func (f *File) readCSV(yield func(Record) bool) error {
	r := csvReader{name: f.Name, text: f.text, line: 1}
	r.findHeader()
	for r.has(0) {
		record := Record{Place: lineOf(r.name, r.line)}
		cells, err := r.row()
		switch names := trimmed(cells); {
		case err != nil:
		case len(names) == 0, slices.Equal(names, r.columns): // a blank row, or the header of a second file
		case r.columns == nil:
			r.columns = names
			err = checkColumns(names)
		default:
			record.Fields, err = r.fields(cells)
		}
		if err != nil && r.err() == nil {
			return fmt.Errorf("%s: %w", record.Place, err)
		}
		if err != nil || record.Fields != nil && !yield(record) {
			break
		}
	}
	return r.err()
}

func (r *csvReader) err() error {
	if errors.Is(r.failed, io.EOF) {
		return nil
	}
	return r.failed
}

// has reads ahead as far as line i, and reports whether there is one.
func (r *csvReader) has(i int) bool {
	for len(r.ahead) <= i && r.failed == nil {
		var line []byte
		r.failed = bufio.ErrBufferFull
		for errors.Is(r.failed, bufio.ErrBufferFull) && len(line) <= maxRowBytes {
			var part []byte
			part, r.failed = r.text.ReadSlice('\n')
			line = append(line, part...)
		}
		if len(line) > maxRowBytes {
			r.failed = fmt.Errorf("%s: %w", lineOf(r.name, r.line+len(r.ahead)), errLongRow)
		}
		if len(line) > 0 && r.err() == nil {
			r.ahead = append(r.ahead, strings.TrimSuffix(string(line), "\n"))
		}
	}
	return i < len(r.ahead)
}

func (r *csvReader) drop(lines int) {
	r.ahead = r.ahead[lines:]
	r.line += lines
}

var (
	quotedCell = regexp.MustCompile(`"[^"]*"`)
	oneName    = regexp.MustCompile(`^((?:"")?[,;\t])?"?[\pL\pN_.-]+"?$`) // perhaps after the nameless index of pandas
)

// findHeader passes over any title: the header is the first of ten lines that has two cells. A table of one column has
// no title, and is known by a first line of one name.
func (r *csvReader) findHeader() {
	for i := 0; i < 10 && r.has(i); i++ {
		line := strings.Trim(r.ahead[i], " \uFEFF")
		r.chooseSeparator(line)
		if oneName.MatchString(line) {
			return
		}
		cells := strings.Split(quotedCell.ReplaceAllString(line, "x"), r.separator)
		filled := slices.DeleteFunc(trimmed(cells), func(cell string) bool { return cell == "" })
		if len(filled) > 1 && !strings.HasPrefix(line, "# ") {
			r.drop(i)
			return
		}
	}
	r.chooseSeparator("")
}

// chooseSeparator takes a tab if the header has one, and otherwise the separator that it has most of.
func (r *csvReader) chooseSeparator(header string) {
	header = quotedCell.ReplaceAllString(header, "")
	r.separator = slices.MaxFunc([]string{",", ";", "|"}, func(a, b string) int {
		return strings.Count(header, a) - strings.Count(header, b)
	})
	if strings.Contains(header, "\t") || extension(r.name) == ".tsv" && !strings.Contains(header, r.separator) {
		r.separator = "\t"
	}
	r.spaced = r.separator != "\t" && strings.Contains(header, r.separator+" ")
}

// row takes the cells of the next row.
func (r *csvReader) row() (cells []string, err error) {
	lines := 1
	for rest, more := strings.TrimPrefix(r.ahead[0], "\uFEFF"), true; more; {
		if r.spaced {
			rest = strings.TrimLeft(rest, " ")
		}
		var cell string
		switch quoted, after, end, ok := r.quoted(rest, lines); {
		case ok:
			cell, lines = quoted, end
			rest, more = strings.CutPrefix(after, r.separator)
		case strings.HasPrefix(rest, `"`) && r.separator != "\t":
			return nil, fmt.Errorf(`the cell %.30q opens a quote, which does not close at the cell's end`, rest)
		default:
			cell, rest, more = strings.Cut(rest, r.separator)
		}
		cells = append(cells, cell)
	}
	r.drop(lines)
	return cells, nil
}

// quoted reads a cell in quotes from the start of rest, which ends the first lines lines. It returns what follows the
// cell on its last line, and the count of lines up to there.
func (r *csvReader) quoted(rest string, lines int) (cell, after string, end int, ok bool) {
	rest, ok = strings.CutPrefix(rest, `"`)
	var text []byte
	for end = lines; ok; {
		part, following, found := strings.Cut(rest, `"`)
		text = append(text, part...)
		switch {
		case found && strings.HasPrefix(following, `"`):
			text = append(text, '"')
			rest = following[1:]
		case found:
			after = strings.TrimLeft(following, " ")
			closes := after == "" || strings.HasPrefix(after, r.separator)
			return string(text), after, end, closes && (end == lines || !r.areRows(r.ahead[:end]))
		case len(text) <= maxRowBytes && r.has(end):
			text = append(text, '\n')
			rest = r.ahead[end]
			end++
		default:
			ok = false
		}
	}
	return "", "", 0, false
}

// areRows reports whether each of lines is a whole row of TSV, so that quotes on two of them are no pair.
func (r *csvReader) areRows(lines []string) bool {
	return r.separator == "\t" && len(r.columns) > 1 && !slices.ContainsFunc(lines, func(line string) bool {
		return strings.HasPrefix(line, "\t") || strings.Count(line, "\t") != len(r.columns)-1
	})
}

// trimmed returns cells without the space around each, and without the blank ones at the end.
func trimmed(cells []string) []string {
	texts := make([]string, len(cells))
	used := 0
	for i, cell := range cells {
		texts[i] = strings.Trim(cell, between+"\u00a0")
		if texts[i] != "" {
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

func (r *csvReader) fields(cells []string) (fields ordered.Object, err error) {
	if len(cells) < len(r.columns) || len(trimmed(cells)) > len(r.columns) {
		return nil, fmt.Errorf("it has %d cells, but the header names the columns %.40q", len(cells), r.columns)
	}
	for i, name := range r.columns {
		fields = append(fields, ordered.Member{Key: name, Value: ordered.String(cells[i])})
	}
	return fields, nil
}
