package records

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// readParquet gives each value in JSON, so that a row is like a line of JSON Lines.
func readParquet(path string) (records []Record, err error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	damaged := func(cause any) error { return fmt.Errorf("%s is not a whole Parquet file: %v", path, cause) }
	defer func() {
		if cause := recover(); cause != nil { // the library panics on some damage
			records, err = nil, damaged(cause)
		}
	}()
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, damaged(err)
	}
	if unpackedSize(file) > maxBytes {
		return nil, tooLarge(path)
	}
	rows, err := parquet.Read[any](file, file.Size())
	if err != nil {
		return nil, damaged(err)
	}
	for i, row := range rows {
		record := Record{Place: fmt.Sprintf("%s, row %d", path, i+1), Fields: map[string]json.RawMessage{}}
		for _, column := range file.Schema().Fields() {
			record.Fields[column.Name()] = encodeCell(column, row.(map[string]any)[column.Name()])
		}
		records = append(records, record)
	}
	return records, nil
}

// unpackedSize counts the memory of a row too, since a few bytes can stand for any number of equal rows.
func unpackedSize(file *parquet.File) (size float64) {
	const bytesPerRow = 256
	for _, group := range file.Metadata().RowGroups {
		size += float64(group.TotalByteSize)
	}
	return size + float64(file.NumRows())*bytesPerRow
}

// encodeCell gives null for what JSON cannot hold, such as NaN or an image, so that only a column in use can fail.
func encodeCell(column parquet.Field, value any) json.RawMessage {
	switch v := value.(type) {
	case *big.Float: // a decimal
		value = json.Number(v.Text('f', -1))
	case string:
		if !utf8.ValidString(v) {
			value = nil
		}
	case int32, int64, []byte:
		if !isPlain(column) { // a date or a time must not pass for the integer that it is stored as
			value = map[string]any{column.Type().String(): value}
		}
	}
	cell, err := json.Marshal(value)
	if err != nil {
		return json.RawMessage("null")
	}
	return cell
}

func isPlain(column parquet.Field) bool {
	logical := column.Type().LogicalType()
	if logical == nil {
		return true
	}
	_, integer := logical.Value.(*format.IntType)
	return integer
}
