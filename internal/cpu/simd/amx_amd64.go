//go:build !purego

package simd

import "unsafe"

// An AMX register holds up to 16 rows of 16 float32 or pairs.
const amxSide = 16

// amxConfig is the operand of LDTILECFG.
type amxConfig struct {
	palette  [16]byte
	rowBytes [16]uint16
	rows     [16]byte
}

// newAMXConfig keeps c in registers 0 to 3, a in 4 and 5, and b in 6 and 7. Each of c has rows×cols elements.
func newAMXConfig(rows, cols int) *amxConfig {
	m, n, k := byte(rows), uint16(4*cols), byte(amxSide)
	return &amxConfig{
		palette:  [16]byte{1},
		rowBytes: [16]uint16{n, n, n, n, 4 * amxSide, 4 * amxSide, n, n},
		rows:     [16]byte{m, m, m, m, m, m, k, k},
	}
}

// amxCall is the arguments of a Tile, with strides in bytes.
type amxCall struct {
	config          *amxConfig
	c, addend, a, b *float32 // addend may be nil
	ldc, lda, ldb   int
	rounds          int  // of 16 steps
	tall, broad     bool // two registers, not one

	// A round prefetches fetchEach bytes in each of four streams, which get more of the memory's bandwidth than one.
	fetch                  uintptr
	fetchEach, fetchStride int
}

//go:noescape
func amxMultiply(call *amxCall)

// amx returns tiles of two registers' height, and of every height of one. Unlike
// other tiles they start their sums from the addend.
func amx() BF16Tiles[float32] {
	tiles := [][]Tile[float32]{{amxTile(2*amxSide, false)}, {amxTile(2*amxSide, true)}}
	for rows := amxSide; rows > 0; rows-- {
		tiles[0], tiles[1] = append(tiles[0], amxTile(rows, false)), append(tiles[1], amxTile(rows, true))
	}
	return BF16Tiles[float32]{Tiles: tiles, Thin: []ThinTile[float32]{amxOneRow()}, Pairs: amxSide}
}

func first(s []float32) *float32 {
	if len(s) == 0 {
		return nil
	}
	return &s[0]
}

func amxTile(rows int, broad bool) Tile[float32] {
	config := newAMXConfig(min(rows, amxSide), amxSide)
	return Tile[float32]{rows, func(
		c, addend []float32, ldc int, a []float32, lda, _ int, b []float32, ldb, steps int,
		fetch uintptr, fetchStep int,
	) {
		amxMultiply(&amxCall{
			config: config, c: &c[0], addend: first(addend), a: &a[0], b: &b[0], ldc: 4 * ldc, lda: 4 * lda, ldb: 4 * ldb,
			rounds: steps / amxSide, tall: rows > amxSide, broad: broad,
			fetch: fetch, fetchEach: amxSide / 4 * fetchStep, fetchStride: steps / 4 * fetchStep,
		})
	}}
}

// amxOneRow computes cᵀ = bᵀ·aᵀ, since one row is a column too.
func amxOneRow() ThinTile[float32] {
	config := newAMXConfig(amxSide, 1)
	return func(c, addend []float32, _ int, a []float32, _ int, b []float32, ldb, blocks int, ahead uintptr) {
		amxMultiply(&amxCall{
			config: config, c: &c[0], addend: first(addend), a: &b[0], b: &a[0],
			ldc: 4, lda: 4 * ldb, ldb: 4, rounds: blocks / 4,
			fetch: uintptr(unsafe.Pointer(&b[0])) + ahead, fetchEach: 4 * 64, fetchStride: 4 * 4 * ldb,
		})
	}
}
