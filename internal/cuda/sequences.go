//go:build gpu

package cuda

import (
	"unsafe"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// piecesOf puts the table of s on the device. The layers of a recording share one.
func piecesOf(c *driver.Call, s kernel.Sequences) driver.Ptr {
	type key struct{ spans *kernel.Span }
	pieces := make([]kernel.Piece, s.Len())
	return driver.FilledTable(c, key{unsafe.SliceData(s.Spans)}, len(driver.Bytes(pieces)), func(to []byte) {
		copy(to, driver.Bytes(s.Pieces(pieces)))
	})
}
