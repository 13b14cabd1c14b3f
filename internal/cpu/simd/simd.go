// Package simd holds the innermost loops of the CPU back end, once in Go and
// once in assembly for each instruction set. The purego build tag leaves the
// assembly out.
//
// The Go routines define what each one does. The assembly checks no bounds, so
// callers cut every slice to the extent that the routine will touch. It cannot
// be preempted either, so they keep each call short.
package simd

//go:generate go run -C _asm .

import (
	"sync"

	"github.com/logitless/logitless/internal/kernel"
)

// MaxPanel is the most elements in a row of any tile.
const MaxPanel = 64

// Variant is the routines of one instruction set.
type Variant struct {
	Name    string
	Float32 *Routines[float32]
	Float64 *Routines[float64]

	// Spin does nothing but float32 multiply-adds, SpinFLOPs operations a round.
	Spin      func(rounds int)
	SpinFLOPs int

	// Read does nothing but load from count > 0 cache lines, in each of four rows that lie stride apart.
	Read func(data []float32, stride, count int)
}

// Variants returns those that this processor can run, best first.
func Variants() []Variant { return variants() }

// BF16Variants is Variants, after those that have instructions for bfloat16. For
// AMX it asks the system for a permission that lasts as long as the process.
func BF16Variants() []Variant { return bf16Variants() }

var (
	variants     = sync.OnceValue(func() []Variant { return append(native(), portable) })
	bf16Variants = sync.OnceValue(func() []Variant { return append(nativeBF16(), variants()...) })
)

// Tile multiplies matrices for a block of results that fits in registers.
type Tile[F kernel.Float] struct {
	Rows int

	// Multiply sets, for each row i and column j of the tile,
	//
	//	c[i·ldc+j] = Σ a[i·rowStride+k·stepStride]·b[k·ldb+j] + addend[i·ldc+j]
	//
	// over k < steps, in that order. addend may be empty, and steps is positive.
	// Step k also hints that the address fetch + k·fetchStep will soon be read.
	Multiply func(
		c, addend []F, ldc int, a []F, rowStride, stepStride int, b []F, ldb, steps int,
		fetch uintptr, fetchStep int,
	)
}

// ThinTile is a Tile of one vector's width for a b that is stored transposed. It
// turns b in registers, which costs less than packing it if there are few rows:
//
//	c[i·ldc+j] = Σ a[i·lda+k]·b[j·ldb+k] + addend[i·ldc+j]
//
// over k < 4·blocks, with the bits that a Tile would give. Block k also hints
// that the memory at ahead + 64·k bytes past every fourth row of b will soon be read.
type ThinTile[F kernel.Float] func(c, addend []F, ldc int, a []F, lda int, b []F, ldb, blocks int, ahead uintptr)

// Routines are the loops for one element type.
type Routines[F kernel.Float] struct {
	Lanes int // elements in a vector

	// Tiles[n] are n+1 vectors wide. They come tallest first, down to one row.
	Tiles [][]Tile[F]

	// ThinTiles[n], where there are any, has n+1 rows.
	ThinTiles []ThinTile[F]

	BF16 BF16Tiles[F]

	// These convert count > 0 rows of vectors > 0 whole vectors.
	Widen, Zip func(dst []F, dstStride int, src []kernel.BF16, srcStride, vectors, count int)
	Round      func(dst []kernel.BF16, dstStride int, src []F, srcStride, vectors, count int)

	// These walk down count > 0 vectors that lie stride elements apart. Their
	// other slices but bias hold one element for each lane.
	Affine      func(z []F, stride, count int, bias []F, biasStride int, scale, peak []F)
	Softcap     func(z []F, stride, count int, scale, peak []F)
	ExpSum      func(dst []F, dstStride int, z []F, stride, count int, ref, sum, dot []F)
	Sum         func(z []F, stride, count int, ref, sum []F)
	LogitGrad   func(dst []F, dstStride int, z []F, stride, count int, ref, constant, linear, invCap []F)
	Diverge     func(dst, a, b []F, stride, count int, ref, shift, constant, linear, sum, dot []F)
	SoftmaxGrad func(d, p []F, stride, count int, scale []F)

	// These take slices of any length, which the first one gives.
	Add        func(dst, a, b []F)
	AddScaled  func(dst, a []F, scale F)
	Scale      func(dst []F, scale F)
	Multiply   func(dst, a, b []F, scale F)
	NormGrad   func(dx, dWeight, dy, x []F, scale, shrink F)
	SwiGLU     func(y, gate, up []F)
	SwiGLUGrad func(dGate, dUp, dy, gate, up []F)
	Rotate     func(cos, sin, a, b []F, stride, count int)
	AdamW      func(param, m, v, grad []F, gradScale, beta1, gain1, beta2, gain2, keep, rate, eps F)

	GELU, GELUTanh, SiLU, ReLU                 func(y, x []F)
	GELUGrad, GELUTanhGrad, SiLUGrad, ReLUGrad func(dx, dy, x []F)

	// These add up their products in the order of a Tile, and so give its bits.
	Scores      func(out, query, keys0, keys1, keys2, keys3 []F, stride int)
	AddWeighted func(sum, weights, rows []F, stride int)

	AddOuter   func(m, left, right []F, keep, scale F)
	Dots       func(out, x, rows []F, stride int)
	Transpose4 func(dst []F, dstStride int, src []F, srcStride, blocks int)

	// TransposeLanes, unless nil, is Transpose4 for as many rows as there are lanes.
	TransposeLanes func(dst []F, dstStride int, src []F, srcStride, blocks int)
}
