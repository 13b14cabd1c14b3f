package kernel

import "math"

// Sampling noise depends on a row's key and a token's id alone, so a draw is the
// same in any batch, in any block and under any split of the vocabulary.

// golden is 2⁶⁴/φ, the increment of the SplitMix64 generator.
const golden = 0x9e3779b97f4a7c15

func splitMix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// KeyOf scrambles a seed, so that neighbouring seeds give unrelated noise.
func KeyOf(seed int64) uint64 { return splitMix(uint64(seed) + golden) }

// NoiseBits returns the random bits of one token. Lower bits mean more noise.
func NoiseBits(key uint64, id int) uint32 {
	return uint32(splitMix(key+uint64(id)*golden) >> 32)
}

// Gumbel turns NoiseBits into standard Gumbel noise. It is finite for all bits,
// so it cannot lift a forbidden token or sink the only allowed one.
func Gumbel(bits uint32) float64 {
	return -math.Log(-math.Log1p(-(float64(bits) + 0.5) / (1 << 32)))
}
