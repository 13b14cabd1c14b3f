// Package table reads the files that users bring, a piece at a time: text, and tables in JSON, CSV or Parquet.
package table

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/logitless/logitless/internal/ordered"
)

// Stdin is the path of standard input.
const Stdin = "-"

// maxRowBytes bounds a row, which is held in memory whole.
const maxRowBytes = 64 << 20

var errLongRow = fmt.Errorf("the row has more than %d MiB", maxRowBytes>>20)

// Record is one object of a JSON file, or one row of a table.
type Record struct {
	Place  string // such as "tasks.csv, line 3"
	Fields ordered.Object
	Padded bool // the format gives each nested object the keys of all others, as nulls
}

// File is an open file, after any decompression.
type File struct {
	Name string // for errors

	file    *os.File
	release func()
	parquet bool
	text    *bufio.Reader // unless it is Parquet
}

// Open opens a file, and refuses a format that it cannot read by name.
func Open(path string) (*File, error) {
	f := &File{Name: "standard input", file: os.Stdin, release: func() {}}
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		f.Name, f.file = path, file
	}
	if err := f.recognize(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close releases the file.
func (f *File) Close() {
	f.release()
	if f.file != os.Stdin {
		_ = f.file.Close() // it was only read
	}
}

// unreadable holds the first bytes of formats that users may take for supported ones.
var unreadable = map[string]string{
	"PK\x03\x04":               "is a spreadsheet or a zip archive: export it as CSV, or unpack it",
	"\xd0\xcf\x11\xe0":         "is a spreadsheet: export it as CSV",
	"ARROW1":                   "is an Arrow file: write it as Parquet",
	"\xff\xff\xff\xff":         "is an Arrow file: write it as Parquet",
	"\xfd7zXZ":                 "is compressed with xz: unpack it, or use gzip or zstd",
	"BZh91AY&SY":               "is compressed with bzip2: unpack it, or use gzip or zstd",
	"%PDF-":                    "is a PDF file: extract its text",
	"version https://git-lfs.": "is a Git LFS pointer, not the data: run git lfs pull",
	"PAR1\x15":                 "is Parquet, which must be a file of its own, not compressed or piped",
}

func (f *File) recognize() error {
	raw := bufio.NewReader(f.file)
	info, err := f.file.Stat()
	f.parquet = err == nil && info.Mode().IsRegular() && startsWith(raw, "PAR1\x15")
	if f.parquet {
		return nil
	}
	unpacked, err := f.decompress(raw)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	content := bufio.NewReader(unpacked)
	for start, cause := range unreadable {
		if startsWith(content, start) {
			return fmt.Errorf("%s %s", f.Name, cause)
		}
	}
	f.text = newTextReader(f.Name, content)
	return nil
}

func startsWith(r *bufio.Reader, start string) bool {
	found, _ := r.Peek(len(start)) // reading meets any error again
	return string(found) == start
}

func (f *File) decompress(r *bufio.Reader) (io.Reader, error) {
	switch {
	case startsWith(r, "\x1f\x8b"):
		return gzip.NewReader(r)
	case startsWith(r, "\x28\xb5\x2f\xfd"), startsWith(r, "\x50\x2a\x4d\x18"):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		f.release = decoder.Close
		return decoder, nil
	}
	return r, nil
}

var (
	jsonExtensions = []string{".json", ".jsonl", ".ndjson"}
	csvExtensions  = []string{".csv", ".tsv"}
)

// extension is in lower case, and looks past that of a compression.
func extension(path string) string {
	name := strings.ToLower(path)
	if ext := filepath.Ext(name); ext == ".gz" || ext == ".zst" || ext == ".zstd" {
		name = strings.TrimSuffix(name, ext)
	}
	return filepath.Ext(name)
}

// IsTableName reports whether a file's name is that of a table.
func IsTableName(path string) bool {
	return slices.Contains(slices.Concat(jsonExtensions, csvExtensions, []string{".parquet"}), extension(path))
}

// IsTable reports whether the file holds rows, and not plain text.
func (f *File) IsTable() bool {
	return f.parquet || IsTableName(f.Name) || bytes.HasPrefix(f.start(), []byte(`{"`))
}

// start returns some of the text that follows any white space.
func (f *File) start() []byte {
	start, _ := f.text.Peek(1024) // reading meets any error again
	return bytes.TrimLeft(start, between)
}

// Records returns the rows. A table in text needs its extension, unless it comes from standard input.
func (f *File) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		read := f.readJSON
		switch {
		case f.parquet:
			read = f.readParquet
		case slices.Contains(csvExtensions, extension(f.Name)):
			read = f.readCSV
		case extension(f.Name) == ".parquet":
			yield(Record{}, fmt.Errorf("%s is not a Parquet file, but starts with %.20q", f.Name, f.start()))
			return
		case f.file == os.Stdin && bytes.IndexAny(f.start(), "{[") != 0:
			read = f.readCSV
		}
		if err := read(func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

func lineOf(name string, number int) string { return fmt.Sprintf("%s, line %d", name, number) }
