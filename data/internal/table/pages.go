package table

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

var errPageSize = errors.New("a page does not have the size that its header gives")

// pageMeter measures pages before the library does, which allocates whatever a page asks for.
type pageMeter struct {
	file *parquet.File
	zstd *zstd.Decoder
	room float64
}

// checkPages refuses a file whose pages would take more than room.
func checkPages(file *parquet.File, room float64) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	m := pageMeter{file, decoder, room}
	for _, group := range file.Metadata().RowGroups {
		for _, chunk := range group.Columns {
			if err := m.column(chunk.MetaData); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *pageMeter) column(c format.ColumnMetaData) error {
	start := cmp.Or(c.DictionaryPageOffset, c.DataPageOffset)
	pages := bufio.NewReader(io.NewSectionReader(m.file, start, c.TotalCompressedSize))
	headers := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(pages))
	for {
		if _, err := pages.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		var header format.PageHeader
		if err := headers.Decode(&header); err != nil {
			return err
		}
		if err := m.page(header, c.Codec, pages); err != nil {
			return err
		}
	}
}

// page reads the body that follows a header.
func (m *pageMeter) page(h format.PageHeader, codec format.CompressionCodec, pages io.Reader) error {
	v2 := h.DataPageHeaderV2.V
	values := max(h.DataPageHeader.V.NumValues, v2.NumValues, h.DictionaryPageHeader.V.NumValues, 0)
	m.room -= float64(max(h.UncompressedPageSize, 0)) + float64(values)*bytesPerValue
	if m.room < 0 {
		return errExpands
	}
	body := &io.LimitedReader{R: pages, N: int64(h.CompressedPageSize)}
	levels := int64(max(v2.RepetitionLevelsByteLength, 0)) + int64(max(v2.DefinitionLevelsByteLength, 0))
	if _, err := io.CopyN(io.Discard, body, levels); err != nil { // they are never compressed
		return errPageSize
	}
	isPlain := v2.IsCompressed.Valid && !v2.IsCompressed.V
	if !isPlain && m.unpacksBeyond(int64(h.UncompressedPageSize), codec, body) {
		return errPageSize
	}
	if _, err := io.Copy(io.Discard, body); err != nil || body.N != 0 {
		return cmp.Or(err, errPageSize)
	}
	return nil
}

// unpacksBeyond leaves damage for the library to report. The other codecs cannot expand much beyond maxExpansion.
func (m *pageMeter) unpacksBeyond(size int64, codec format.CompressionCodec, body io.Reader) bool {
	var found int64
	switch codec {
	case format.Snappy:
		declared, _ := binary.ReadUvarint(bufio.NewReader(body))
		return declared > uint64(size)
	case format.Brotli:
		found, _ = io.CopyN(io.Discard, brotli.NewReader(body), size+1)
	case format.Zstd:
		_ = m.zstd.Reset(body) // reading meets any error again
		found, _ = io.CopyN(io.Discard, m.zstd, size+1)
	}
	return found > size
}
