package cpu

import (
	"math"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/logitless/logitless/internal/kernel"
)

// Select implements kernel.Heads.
func (b *Backend) Select(job *kernel.SelectJob) error {
	rows, err := b.blockRows(&job.Batch, kernel.SelectPass)
	if err != nil {
		return err
	}
	e := b.engine(job.FullType)
	if job.K > 0 || job.TopK > 0 || job.Rank || slices.ContainsFunc(job.TopP, func(p float64) bool { return p < 1 }) {
		return guarded("Select", func() { e.rank(job, rows) })
	}
	bytes := sampleBytes(&job.HeadShape)
	workspace := job.Workspace
	if workspace == 0 {
		workspace = max(bytes, defaultWorkspace[kernel.ScorePass])
	}
	return guarded("Select", func() { e.sample(job, b.fit(&job.Batch, workspace/bytes, bytes)) })
}

// rank keeps the logits of a block, and then goes through them row by row.
func (e *engine[F]) rank(job *kernel.SelectJob, rows int) {
	h := e.open(&job.Batch)
	defer h.close()
	h.sweeps(rows, func(s *sweep[F]) {
		logits := h.scratch.logits.take(s.rows * job.Vocab)
		s.visit = func(p patch[F]) {
			e.transpose(logits[p.row*job.Vocab+p.token:], job.Vocab, p.z, p.width, p.tokens, p.rows)
		}
		s.moments = h.scratch.moments.take(s.rows)
		s.run()
		e.ranges(s.rows, job.Vocab*64*elementCost, func(w *worker[F], lo, hi int) {
			for r := lo; r < hi; r++ {
				w.ranker.Row(job, s.first+r, row(logits, r, job.Vocab), nil)
				job.Selections[s.first+r].Full = s.moments[r]
			}
		})
	})
}

// leader is the token that is winning a draw.
type leader struct {
	kernel.Token
	noisy float64
}

// sample draws from whole rows as their logits go by.
func (e *engine[F]) sample(job *kernel.SelectJob, rows int) {
	h := e.open(&job.Batch)
	defer h.close()
	clear(job.Kept)
	h.sweeps(rows, func(s *sweep[F]) {
		leaders := h.scratch.leaders.take(forwardSplits(&job.HeadShape) * s.rows)
		fill(leaders, leader{noisy: math.Inf(-1)})
		floors := h.scratch.floors.take(s.rows)
		for r := range floors {
			floors[r].Store(math.Float64bits(math.Inf(-1)))
		}
		if job.Draws != nil {
			s.visit = func(p patch[F]) {
				for r := p.row; r < p.row+p.rows; r++ {
					challenge(&leaders[p.split*s.rows+r], &floors[r], &p, r-p.row, job.Draws[s.first+r], job.FirstID)
				}
			}
		}
		s.moments = h.scratch.moments.take(s.rows)
		s.run()
		for r, m := range s.moments {
			best := leaders[r]
			for at := r + s.rows; at < len(leaders); at += s.rows {
				if leaders[at].noisy > best.noisy {
					best = leaders[at]
				}
			}
			job.Selections[s.first+r] = kernel.Selection{Moments: m, Full: m, Drawn: best.Token}
		}
	})
}

// mostNoise bounds kernel.Gumbel from above without a logarithm.
func mostNoise(noise uint32) float64 { return float64(bits.LeadingZeros32(noise)+1)*math.Ln2 + 1e-9 }

// hopeful returns the largest NoiseBits that could make up a gap between logits.
func hopeful(gap float64) uint32 {
	if !(gap > math.Ln2) {
		return math.MaxUint32
	}
	return math.MaxUint32 >> uint(min(gap*math.Log2E-1e-9, 32))
}

// challenge lets the tokens in one lane of a patch compete with their split's
// leader. floor is a score that some token of the row has reached, in any split.
// Tokens below it cannot win, so whichever value a thread sees, the draw is the same.
func challenge[F kernel.Float](
	best *leader, floor *atomic.Uint64, p *patch[F], lane int, draw kernel.Draw, firstID int,
) {
	toBeat := max(best.noisy, math.Float64frombits(floor.Load()))
	peak := float64(p.peaks[lane])
	enter := func(t int, z, noisy float64) {
		if noisy > best.noisy {
			*best = leader{kernel.Token{ID: int32(p.token + t), Z: z}, noisy}
		}
		if noisy > toBeat {
			toBeat = noisy
			floor.Store(math.Float64bits(noisy))
		}
	}
	if draw.Greedy {
		for t := 0; t < p.tokens && peak >= toBeat; t++ {
			z := float64(p.z[t*p.width+lane])
			enter(t, z, z)
		}
		return
	}
	first := firstID + p.token
	end := firstID + p.token + p.tokens
	for id := first; ; id++ {
		id = nextHopeful(draw.Key, id, end, hopeful(toBeat-peak))
		if id == end {
			return
		}
		z := float64(p.z[(id-first)*p.width+lane])
		noise := kernel.NoiseBits(draw.Key, id)
		if z+mostNoise(noise) >= toBeat {
			enter(id-first, z, z+kernel.Gumbel(noise))
		}
	}
}

// nextHopeful returns the first id whose NoiseBits are within the limit, or end.
// Apart from its caller, its few variables stay in registers.
//
//go:noinline
func nextHopeful(key uint64, id, end int, limit uint32) int {
	for id < end && kernel.NoiseBits(key, id) > limit {
		id++
	}
	return id
}
