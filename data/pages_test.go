package data_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"
)

// withFirstPage returns a Parquet file whose first page has been changed, and whose footer has not.
func withFirstPage(t *testing.T, codec compress.Codec, change func(*format.PageHeader, []byte) []byte) string {
	type row struct {
		Prompt []byte `parquet:"prompt,plain"`
	}
	noise := make([]byte, 1<<16) // which leaves room for another page in the column
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var file bytes.Buffer
	require.NoError(t, parquet.Write(&file, []row{{noise}}, parquet.Compression(codec), parquet.DataPageVersion(1)))

	page := file.Bytes()[len("PAR1"):]
	rest := bytes.NewReader(page)
	var header format.PageHeader
	require.NoError(t, thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(rest)).Decode(&header))
	header.CRC = 0
	body := change(&header, page[len(page)-rest.Len():][:header.CompressedPageSize])
	start, err := thrift.Marshal(new(thrift.CompactProtocol), &header)
	require.NoError(t, err)
	copy(page, append(start, body...))
	return write(t, "a.parquet", file.String())
}

func TestAParquetPageThatLiesTakesNoMemory(t *testing.T) {
	const huge = 1 << 30
	claim := func(change func(*format.PageHeader)) string {
		return withFirstPage(t, &parquet.Zstd, func(h *format.PageHeader, body []byte) []byte {
			change(h)
			return body
		})
	}
	hide := func(codec compress.Codec, body []byte) string {
		return withFirstPage(t, codec, func(h *format.PageHeader, _ []byte) []byte {
			h.CompressedPageSize = int32(len(body))
			return body
		})
	}
	pack := func(codec compress.Codec, size int) []byte {
		packed, err := codec.Encode(nil, make([]byte, size))
		require.NoError(t, err)
		return packed
	}
	for name, path := range map[string]string{
		"its size":       claim(func(h *format.PageHeader) { h.UncompressedPageSize = huge }),
		"its own length": claim(func(h *format.PageHeader) { h.CompressedPageSize = huge }),
		"its values":     claim(func(h *format.PageHeader) { h.DataPageHeader.V.NumValues = huge }),
		"zstd":           hide(&parquet.Zstd, bytes.Repeat(pack(&parquet.Zstd, huge/256), 16)),
		"brotli":         hide(&parquet.Brotli, pack(&parquet.Brotli, huge/64)),
		"snappy":         hide(&parquet.Snappy, binary.AppendUvarint(nil, huge)),
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := readPairs(path)
			runtime.ReadMemStats(&after)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))
			require.Regexp(t, "a.parquet.*(it expands to more than|a page does not have the size)", err)
		})
	}
}
