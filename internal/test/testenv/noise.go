package testenv

import "github.com/logitless/logitless/internal/kernel"

// SeedWithNoise returns a seed that gives a token these kernel.NoiseBits, by
// running the generator backwards.
func SeedWithNoise(token int, bits uint32) int {
	const golden = 0x9e3779b97f4a7c15
	unmix := func(x uint64) uint64 {
		x = (x ^ x>>31 ^ x>>62) * 0x319642b2d24d8ec3
		x = (x ^ x>>27 ^ x>>54) * 0x96de1b173f119089
		return x ^ x>>30 ^ x>>60
	}
	seed := int64(unmix(unmix(uint64(bits)<<32)-uint64(token)*golden) - golden)
	if kernel.NoiseBits(kernel.KeyOf(seed), token) != bits {
		panic("testenv: SeedWithNoise no longer inverts kernel.NoiseBits")
	}
	return int(seed)
}
