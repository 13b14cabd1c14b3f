package ranking

import (
	"math"
	"math/bits"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// before reports whether a sorts ahead of b.
func before(a, b kernel.Token) bool { return a.Z > b.Z || a.Z == b.Z && a.ID < b.ID }

// Sort orders tokens by falling logit, the lower id first on ties.
func Sort(tokens []kernel.Token) {
	slices.SortFunc(tokens, func(a, b kernel.Token) int {
		switch {
		case before(a, b):
			return -1
		case before(b, a):
			return 1
		}
		return 0
	})
}

// first returns the first k tokens in order. It gathers tokens that beat the
// k-th so far, and trims them whenever there are twice too many.
func (r *Ranker[F]) first(logits row[F], k int) []kernel.Token {
	if k == 0 {
		return nil
	}
	r.tokens = r.tokens[:0]
	kth := kernel.Token{ID: math.MaxInt32, Z: math.Inf(-1)}
	for v := range logits.z {
		t := logits.token(v)
		if !before(t, kth) {
			continue
		}
		r.tokens = append(r.tokens, t)
		if len(r.tokens) == 2*k {
			Sort(r.tokens)
			r.tokens = r.tokens[:k]
			kth = r.tokens[k-1]
		}
	}
	Sort(r.tokens)
	return r.tokens[:min(k, len(r.tokens))]
}

// mostNoise bounds kernel.Gumbel from above without a logarithm.
func mostNoise(noiseBits uint32) float64 {
	return float64(bits.LeadingZeros32(noiseBits)+1)*math.Ln2 + 1e-9
}
