package simd

import (
	"unsafe"

	"github.com/logitless/logitless/internal/kernel"
)

// BF16Tiles multiply operands that are stored as bfloat16, and sum in float32.
//
// Without instructions for that, they are the ordinary tiles, on operands that have
// been widened. With them, an element of a or b is a pair: the bits of two bfloat16
// that follow each other in the sum, of which the first is in the lower half.
type BF16Tiles[F kernel.Float] struct {
	Tiles [][]Tile[F] // their a is row-major

	// Thin always reads b as pairs. If a is widened, a block takes 8 of its elements.
	Thin []ThinTile[F]

	// Pairs is 0 for widened operands. Otherwise the steps of a tile are a multiple of it.
	Pairs int
}

// withBF16 returns a variant that differs from v in its products of bfloat16.
func withBF16(v Variant, name string, tiles BF16Tiles[float32]) Variant {
	single := *v.Float32
	single.BF16 = tiles
	single.Tiles = single.Tiles[:len(tiles.Tiles)]
	v.Name = name
	v.Float32 = &single
	return v
}

// The Go forms of Widen, Round and Zip take any number of columns, and so also serve
// for those that are left after the whole vectors.

// Widen converts rows×cols elements exactly.
func Widen[F kernel.Float](dst []F, dstStride int, src []kernel.BF16, srcStride, cols, rows int) {
	for i := range rows {
		to := dst[i*dstStride:][:cols]
		for j, x := range src[i*srcStride:][:cols] {
			to[j] = F(x.Float32())
		}
	}
}

// Round converts rows×cols elements to the nearest, or to the even one of two.
func Round[F kernel.Float](dst []kernel.BF16, dstStride int, src []F, srcStride, cols, rows int) {
	for i := range rows {
		to := dst[i*dstStride:][:cols]
		for j, x := range src[i*srcStride:][:cols] {
			to[j] = kernel.ToBF16(float32(x))
		}
	}
}

// Zip sets row i of dst, which is float32, to the pairs of rows 2i and 2i+1 of src.
func Zip[F kernel.Float](dst []F, dstStride int, src []kernel.BF16, srcStride, cols, rows int) {
	for i := range rows {
		to := Halves(dst[i*dstStride:][:cols])
		odd := src[(2*i+1)*srcStride:][:cols]
		for j, even := range src[2*i*srcStride:][:cols] {
			to[2*j], to[2*j+1] = even, odd[j]
		}
	}
}

// Halves views pairs as their bfloat16.
func Halves[F kernel.Float](pairs []F) []kernel.BF16 {
	return unsafe.Slice((*kernel.BF16)(unsafe.Pointer(unsafe.SliceData(pairs))), 2*len(pairs))
}

// Pairs is the inverse of Halves. F must be float32.
func Pairs[F kernel.Float](halves []kernel.BF16) []F {
	if len(halves) < 2 { // a pointer to a pair would reach past the end
		return nil
	}
	return unsafe.Slice((*F)(unsafe.Pointer(unsafe.SliceData(halves))), len(halves)/2)
}

// byVectors makes a routine on whole vectors of one that counts columns.
func byVectors[D, S any](lanes int, convert func([]D, int, []S, int, int, int)) func([]D, int, []S, int, int, int) {
	return func(dst []D, dstStride int, src []S, srcStride, vectors, count int) {
		convert(dst, dstStride, src, srcStride, vectors*lanes, count)
	}
}
