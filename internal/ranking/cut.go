package ranking

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

const (
	// buckets is how finely top-p bins a row, so that it sorts one bin only.
	buckets = 1024

	// deepest is how far below the largest logit the bins reach. The last bin
	// takes the rest, whose mass is below float64's resolution.
	deepest = 40
)

// cut returns the last token that the filters keep, and Σ exp(z − ref) over the
// kept ones. first holds at least the first topK tokens, and is overwritten.
func (r *Ranker[F]) cut(
	logits row[F], first []kernel.Token, topK int, topP, ref float64,
) (last kernel.Token, sum float64) {
	if topK > 0 {
		first = first[:min(topK, len(first))]
		for _, t := range first {
			sum += math.Exp(t.Z - ref)
		}
		if topP == 1 {
			return first[len(first)-1], sum
		}
		return walk(first, 0, topP*sum, ref)
	}
	if topP < 1 {
		return r.nucleus(logits, topP, ref)
	}
	for _, z := range logits.z {
		sum += math.Exp(float64(z) - ref)
	}
	return kernel.Token{ID: math.MaxInt32, Z: math.Inf(-1)}, sum
}

// walk keeps sorted tokens while the mass before them, from sum on, is within limit.
func walk(sorted []kernel.Token, sum, limit, ref float64) (kernel.Token, float64) {
	last := sorted[0]
	for _, t := range sorted {
		if sum > limit {
			break
		}
		last = t
		sum += math.Exp(t.Z - ref)
	}
	return last, sum
}

// nucleus is top-p over a whole row.
func (r *Ranker[F]) nucleus(logits row[F], topP, ref float64) (kernel.Token, float64) {
	// Bins span the row's own range, which keeps them small when it is nearly flat.
	depth := math.SmallestNonzeroFloat32
	for _, z := range logits.z {
		if d := ref - float64(z); d > depth && d < deepest {
			depth = d
		}
	}
	bin := func(z F) int { return int(min((ref-float64(z))/depth*buckets, buckets-1)) }

	clear(r.mass[:])
	var total float64
	for _, z := range logits.z {
		mass := math.Exp(float64(z) - ref)
		r.mass[bin(z)] += mass
		total += mass
	}
	var edge int
	var sum, sumBefore float64
	for b, mass := range r.mass {
		if mass > 0 && sum <= topP*total {
			edge, sumBefore = b, sum
		}
		sum += mass
	}

	r.tokens = r.tokens[:0]
	for v, z := range logits.z {
		if bin(z) == edge {
			r.tokens = append(r.tokens, logits.token(v))
		}
	}
	Sort(r.tokens)
	return walk(r.tokens, sumBefore, topP*total, ref)
}
