package oracle

import (
	"cmp"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Select implements kernel.Heads.
func (o *Backend) Select(job *kernel.SelectJob) error {
	if err := o.reserve(&job.Batch, 1); err != nil {
		return err
	}
	h := newHead(&job.Batch)
	for i := range job.Live {
		z, _ := h.logits(i)
		sorted := sortTokens(z)
		topP := 1.0
		if job.TopP != nil {
			topP = job.TopP[i]
		}
		kept := keep(sorted, job.TopK, topP)
		copy(job.Top[i*job.K:(i+1)*job.K], sorted)
		if job.Kept != nil {
			job.Kept[i] = int32(min(len(kept), job.K))
		}

		filtered := slices.Repeat([]float64{negInf}, len(z))
		for _, token := range kept {
			filtered[token.ID] = token.Z
		}
		s := kernel.Selection{Moments: moments(filtered, h.target(i), false), Full: moments(z, h.target(i), false)}
		if slices.ContainsFunc(z, math.IsNaN) {
			s.Sum = math.NaN()
		}
		if job.Rank {
			pivot := moments(z, h.target(i), false).Target
			if job.Pivots != nil {
				pivot = job.Pivots[i]
			}
			s.Rank = countAtLeast(z, pivot)
		}
		if job.Draws != nil {
			s.Drawn = draw(filtered, job.Draws[i], job.FirstID)
		}
		job.Selections[i] = s
	}
	return nil
}

func sortTokens(z []float64) []kernel.Token {
	tokens := make([]kernel.Token, len(z))
	for v, x := range z {
		tokens[v] = kernel.Token{ID: int32(v), Z: x}
	}
	slices.SortFunc(tokens, func(a, b kernel.Token) int {
		return cmp.Or(cmp.Compare(b.Z, a.Z), cmp.Compare(a.ID, b.ID))
	})
	return tokens
}

// keep applies top-k and then top-p.
func keep(sorted []kernel.Token, topK int, topP float64) []kernel.Token {
	if topK > 0 {
		sorted = sorted[:min(topK, len(sorted))]
	}
	if topP >= 1 {
		return sorted
	}
	before := make([]float64, len(sorted)+1)
	for j, token := range sorted {
		before[j+1] = before[j] + math.Exp(token.Z-sorted[0].Z)
	}
	for j := range sorted {
		if before[j] > topP*before[len(sorted)] {
			return sorted[:j]
		}
	}
	return sorted
}

func countAtLeast(z []float64, pivot float64) int {
	count := 0
	for _, x := range z {
		if x >= pivot {
			count++
		}
	}
	return count
}

// Noise returns what a draw adds to the logit of a token.
func Noise(d kernel.Draw, id int) float64 {
	if d.Greedy {
		return 0
	}
	return kernel.Gumbel(kernel.NoiseBits(d.Key, id))
}

func draw(z []float64, d kernel.Draw, firstID int) kernel.Token {
	winner, best := kernel.Token{ID: -1, Z: negInf}, negInf
	for v, x := range z {
		if score := x + Noise(d, firstID+v); score > best {
			winner, best = kernel.Token{ID: int32(v), Z: x}, score
		}
	}
	return winner
}
