package table

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
)

// A few bytes of Parquet can stand for any number of equal values. So a file may expand to freeBytes, and to
// maxExpansion times its size on top of that.
const (
	freeBytes     = 256 << 20
	maxExpansion  = 1000
	bytesPerValue = 24 // in memory, beside any text
)

var errExpands = fmt.Errorf("it expands to more than %d MiB and %d times its size", freeBytes>>20, maxExpansion)

// readParquet gives each row in JSON, as a line of JSON Lines would.
func (f *File) readParquet(yield func(Record) bool) error {
	var reader *parquet.GenericReader[any]
	var root *parquet.Column
	err := f.guarded(func() error {
		file, err := f.openParquet()
		if err == nil {
			reader = parquet.NewGenericReader[any](file)
			root = file.Root()
		}
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	rows := make([]parquet.Row, 1)
	for number := range reader.NumRows() {
		record := Record{Place: fmt.Sprintf("%s, row %d", f.Name, number+1), Padded: true}
		err := f.guarded(func() error {
			if n, err := reader.ReadRows(rows); n == 0 {
				return errors.Join(err, io.ErrUnexpectedEOF)
			}
			record.Fields = newAssembler(rows[0]).object(root)
			return nil
		})
		if err != nil || !yield(record) {
			return err
		}
	}
	return nil
}

// guarded names the file in an error of read, or in a panic, with which the library answers some damage.
func (f *File) guarded(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if errors.Is(err, errExpands) || errors.Is(err, errLongRow) {
			err = fmt.Errorf("%s: %w", f.Name, err)
		} else if err != nil {
			err = fmt.Errorf("%s is not a whole Parquet file: %w", f.Name, err)
		}
	}()
	return read()
}

func (f *File) openParquet() (*parquet.File, error) {
	info, err := f.file.Stat()
	if err != nil {
		return nil, err
	}
	file, err := parquet.OpenFile(f.file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	return file, checkExpansion(file)
}

// checkExpansion measures the values before any row is put together: first as their pages declare them, and then as
// they are, since a dictionary's are declared only once.
func checkExpansion(file *parquet.File) error {
	room := freeBytes + maxExpansion*float64(file.Size())
	if float64(file.NumRows())*bytesPerValue > room {
		return errExpands
	}
	if err := checkPages(file, room); err != nil {
		return err
	}
	for _, group := range file.RowGroups() {
		for _, chunk := range group.ColumnChunks() {
			if err := measure(chunk, &room); err != nil {
				return err
			}
		}
	}
	return nil
}

// measure takes the size of a column's values from room.
func measure(chunk parquet.ColumnChunk, room *float64) error {
	reader := parquet.NewColumnChunkValueReader(chunk)
	defer func() { _ = reader.Close() }()
	values := make([]parquet.Value, 256)
	cell := 0
	for {
		n, err := reader.ReadValues(values)
		for _, value := range values[:n] {
			if value.RepetitionLevel() == 0 {
				cell = 0
			}
			size := bytesPerValue
			if kind := value.Kind(); kind == parquet.ByteArray || kind == parquet.FixedLenByteArray {
				size += len(value.ByteArray())
			}
			cell += size
			*room -= float64(size)
			if cell > maxRowBytes {
				return errLongRow
			}
		}
		switch {
		case *room < 0:
			return errExpands
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}
