// Package ranking does the work of kernel.Heads.Select for one row of logits
// that is held in host memory.
package ranking

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Ranker holds scratch that one goroutine reuses from row to row. The zero
// Ranker is ready for use.
type Ranker[F kernel.Float] struct {
	tokens []kernel.Token
	mass   [buckets]float64
}

// row is a list of logits. Without ids, a token's id is its index.
type row[F kernel.Float] struct {
	z   []F
	ids []int32
}

func (r row[F]) token(i int) kernel.Token {
	if r.ids == nil {
		return kernel.Token{ID: int32(i), Z: float64(r.z[i])}
	}
	return kernel.Token{ID: r.ids[i], Z: float64(r.z[i])}
}

// Row fills the outputs of job for live row i, whose logits are z. ids names
// their tokens, or is nil if z is the whole vocabulary. It leaves Selection.Full
// as it is.
func (r *Ranker[F]) Row(job *kernel.SelectJob, i int, z []F, ids []int32) {
	logits := row[F]{z, ids}
	out := &job.Selections[i]
	*out = kernel.Selection{Moments: kernel.NoMoments(), Full: out.Full}

	target := kernel.Token{ID: -1, Z: math.Inf(-1)}
	if job.Targets != nil {
		target.ID = job.Targets[i]
	}
	for v := range z {
		t := logits.token(v)
		out.Ref = max(out.Ref, t.Z)
		if t.ID == target.ID && t.ID >= 0 {
			target = t
		}
	}
	if math.IsNaN(out.Ref) || math.IsInf(out.Ref, 1) {
		out.Sum = math.NaN()
		return
	}
	if job.Rank {
		pivot := target.Z
		if job.Pivots != nil {
			pivot = job.Pivots[i]
		}
		out.Rank = countAtLeast(z, pivot)
	}
	first := r.first(logits, max(job.K, job.TopK))
	top := job.Top[i*job.K:][:job.K]
	copy(top, first)

	last := kernel.Token{ID: -1, Z: math.Inf(1)}
	if !math.IsInf(out.Ref, -1) {
		topP := 1.0
		if job.TopP != nil {
			topP = job.TopP[i]
		}
		last, out.Sum = r.cut(logits, first, job.TopK, topP, out.Ref)
	}
	if !before(last, target) {
		out.Target = target.Z
	}
	if job.Kept != nil {
		job.Kept[i] = 0
		for _, t := range top {
			if !before(last, t) {
				job.Kept[i]++
			}
		}
	}
	if job.Draws != nil {
		out.Drawn = draw(logits, last, job.Draws[i], job.FirstID)
	}
}

func countAtLeast[F kernel.Float](z []F, pivot float64) (count int) {
	for _, x := range z {
		if float64(x) >= pivot {
			count++
		}
	}
	return count
}

// draw samples among the tokens that do not come after last.
func draw[F kernel.Float](logits row[F], last kernel.Token, d kernel.Draw, firstID int) (drawn kernel.Token) {
	best := kernel.Token{ID: -1, Z: math.Inf(-1)}
	for v := range logits.z {
		t := logits.token(v)
		if before(last, t) || math.IsInf(t.Z, -1) {
			continue
		}
		noisy := t
		if !d.Greedy {
			bits := kernel.NoiseBits(d.Key, firstID+int(t.ID))
			if t.Z+mostNoise(bits) < best.Z {
				continue
			}
			noisy.Z += kernel.Gumbel(bits)
		}
		if before(noisy, best) {
			best, drawn = noisy, t
		}
	}
	return drawn
}
