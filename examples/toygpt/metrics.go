package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
)

const metricsName = "metrics.jsonl"

// record holds the metrics of one step.
type record map[string]float64

// metricsLog is a JSON Lines file with one record for each step.
type metricsLog struct {
	file    *os.File
	records []record
}

// open keeps the records up to step. A run that was killed may have written more,
// and the resumed run writes those again.
func (l *metricsLog) open(path string, step int) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if l.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return err
	}
	data, err := io.ReadAll(l.file)
	if err != nil {
		return cmp.Or(err, l.close())
	}
	var kept int64
	for line := range bytes.Lines(data) {
		var r record
		if json.Unmarshal(line, &r) != nil || r[stepKey] > float64(step) {
			break
		}
		l.records, kept = append(l.records, r), kept+int64(len(line))
	}
	_, err = l.file.Seek(kept, io.SeekStart)
	return cmp.Or(err, l.file.Truncate(kept))
}

func (l *metricsLog) add(r record) error {
	l.records = append(l.records, r)
	return json.NewEncoder(l.file).Encode(r)
}

func (l *metricsLog) close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
