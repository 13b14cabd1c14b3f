package rl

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
	records, _, err := readLog(path, math.MaxInt, Metrics.step)
	return records, fail("rl.ReadMetrics", err)
}

// maxLine is far above the longest sample, which has a whole context in it.
const maxLine = 256 << 20

// readLog returns the records of a JSON Lines file up to a step, and where the last one's
// text ends. It passes over a last line that a kill has cut short.
func readLog[T any](path string, step int, stepOf func(T) int) (records []T, end int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	lines, offset := bufio.NewScanner(file), int64(0)
	lines.Buffer(nil, maxLine)
	lines.Split(scanWholeLines)
	for number := 1; lines.Scan(); number++ {
		line := lines.Bytes()
		offset += int64(len(line))
		text := bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(text) == 0 {
			continue
		}
		var record T
		switch err := json.Unmarshal(text, &record); {
		case err != nil && bytes.HasSuffix(line, []byte("\n")):
			return nil, 0, fmt.Errorf("%s, line %d: %w", path, number, err)
		case err != nil || stepOf(record) > step:
			return records, end, nil
		}
		records, end = append(records, record), offset-int64(len(line)-len(bytes.TrimRight(line, "\n")))
	}
	return records, end, fail(path, lines.Err())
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
func openLog[T any](l *jsonLog, path string, step int, stepOf func(T) int) (records []T, err error) {
	l.path = path
	var end int64
	if step > 0 {
		records, end, err = readLog(path, step, stepOf)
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

func appendLine[T any](l *jsonLog, record T) error {
	encoder := json.NewEncoder(l)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(record)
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
