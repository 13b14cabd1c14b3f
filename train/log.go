package train

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
)

// ReadMetrics reads the metrics.jsonl or times.jsonl of a run, which may still be going on.
func ReadMetrics(path string) ([]Metrics, error) {
	records, _, err := readLog[Metrics](path, math.MaxInt)
	return records, fail("train.ReadMetrics", err)
}

// record is a line of a log.
type record interface{ Step() int }

// numbered is a record of which only the step matters.
type numbered struct {
	Number int `json:"step"`
}

func (n numbered) Step() int { return n.Number }

// maxLine is far above the longest sample, which has a whole context in it.
const maxLine = 256 << 20

var byteOrderMark = []byte("\ufeff")

// readLog returns the records of a JSON Lines file up to a step, and where the last one's
// text ends. It passes over a last line that a kill has cut short.
func readLog[T record](path string, step int) (records []T, end int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLine)
	lines.Split(scanWholeLines)
	var offset int64
	for number := 1; lines.Scan(); number++ {
		line := lines.Bytes()
		start := offset
		offset += int64(len(line))
		text := bytes.TrimSpace(bytes.TrimPrefix(line, byteOrderMark))
		if len(text) == 0 || isCutShort(line) {
			continue
		}
		var r T
		err := json.Unmarshal(text, &r)
		if err == nil && r.Step() < 1 {
			err = errors.New(`it has no "step"`)
		}
		if err != nil {
			return nil, 0, fmt.Errorf("%s, line %d: %w", path, number, err)
		}
		if r.Step() > step {
			break
		}
		records = append(records, r)
		end = start + int64(len(bytes.TrimRight(line, "\n")))
	}
	return records, end, fail(path, lines.Err())
}

func isCutShort(line []byte) bool {
	return bytes.HasPrefix(line, []byte("{")) && !bytes.HasSuffix(line, []byte("\n")) && !json.Valid(line)
}

// scanWholeLines is bufio.ScanLines, but keeps the end of each line.
func scanWholeLines(data []byte, atEOF bool) (int, []byte, error) {
	n, _, err := bufio.ScanLines(data, atEOF)
	if n == 0 {
		return 0, nil, err
	}
	return n, data[:n], err
}

// jsonLog is a JSON Lines file that grows. It is made by its first line.
type jsonLog struct {
	path string
	file *os.File
}

// openLog cuts the file off after the records up to step, and returns those.
func openLog[T record](l *jsonLog, path string, step int) (records []T, err error) {
	l.path = path
	var end int64
	if step > 0 {
		records, end, err = readLog[T](path, step)
	}
	if err == nil {
		err = os.Truncate(path, end)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil || end == 0:
		return nil, err
	}
	_, err = io.WriteString(l, "\n")
	return records, err
}

func (l *jsonLog) add(m Metrics) error {
	encoder := json.NewEncoder(l)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(m)
}

func (l *jsonLog) Write(data []byte) (n int, err error) {
	if l.file == nil {
		if l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666); err != nil {
			return 0, err
		}
	}
	return l.file.Write(data)
}

func (l *jsonLog) sync() error {
	if l.file == nil {
		return nil
	}
	return l.file.Sync()
}

func (l *jsonLog) close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
