//go:build !purego

package simd

// An AMX register holds up to 16 rows of 16 float32 or pairs.
const amxSide = 16

// amxConfig is the operand of LDTILECFG.
type amxConfig struct {
	palette  [16]byte
	rowBytes [16]uint16
	rows     [16]byte
}

// amxCall is the arguments of a Tile, with strides in bytes.
type amxCall struct {
	config           *amxConfig
	c, addend, a, b  *float32
	ldc, lda, ldb    int
	rounds           int     // of 16 steps
	fetch, fetchEach uintptr // in each of four streams, which get more of the memory's bandwidth than one
	tall, wide       bool    // two registers, not one
}

//go:noescape
func amxMultiply(call *amxCall)

// amx returns tiles of two registers' height, and of every height of one. Unlike
// other tiles they start their sums from the addend.
func amx() NarrowTiles[float32] {
	tiles := [][]Tile[float32]{{amxTile(2*amxSide, false)}, {amxTile(2*amxSide, true)}}
	for rows := amxSide; rows > 0; rows-- {
		tiles[0], tiles[1] = append(tiles[0], amxTile(rows, false)), append(tiles[1], amxTile(rows, true))
	}
	return NarrowTiles[float32]{Tiles: tiles, Pairs: amxSide}
}

// amxTile keeps c in registers 0 to 3, a in 4 and 5, and b in 6 and 7.
func amxTile(rows int, wide bool) Tile[float32] {
	config := &amxConfig{palette: [16]byte{1}}
	for register := range 8 {
		if config.rowBytes[register], config.rows[register] = 4*amxSide, amxSide; register < 6 {
			config.rows[register] = byte(min(rows, amxSide))
		}
	}
	return Tile[float32]{rows, func(c, addend []float32, ldc int, a []float32, lda, _ int, b []float32, ldb, steps int, fetch uintptr, fetchStep int) {
		call := amxCall{
			config: config, c: &c[0], a: &a[0], b: &b[0], ldc: 4 * ldc, lda: 4 * lda, ldb: 4 * ldb,
			rounds: steps / amxSide, fetch: fetch, fetchEach: uintptr(amxSide / 4 * fetchStep), tall: rows > amxSide, wide: wide,
		}
		if len(addend) > 0 {
			call.addend = &addend[0]
		}
		amxMultiply(&call)
	}}
}
