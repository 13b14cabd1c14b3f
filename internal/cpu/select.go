package cpu

import (
	"math"
	"math/bits"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Select implements kernel.Heads.
func (b *Backend) Select(job *kernel.SelectJob) error {
	rows, err := b.blockRows(&job.Batch, kernel.SelectPass)
	if err != nil {
		return err
	}
	e := b.engine(job.Wide)
	if job.K > 0 || job.TopK > 0 || job.Rank || slices.ContainsFunc(job.TopP, func(p float64) bool { return p < 1 }) {
		return guarded("Select", func() { e.rank(job, rows) })
	}
	bytes, workspace := sampleBytes(&job.HeadShape), job.Workspace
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
		s.run()
		e.ranges(s.rows, job.Vocab*64*elementCost, func(w *worker[F], lo, hi int) {
			for r := lo; r < hi; r++ {
				w.ranker.Row(job, s.first+r, row(logits, r, job.Vocab), nil)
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
		if job.Draws != nil {
			s.visit = func(p patch[F]) {
				for r := p.row; r < p.row+p.rows; r++ {
					challenge(&leaders[p.split*s.rows+r], &p, r-p.row, job.Draws[s.first+r], job.FirstID)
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
			job.Selections[s.first+r] = kernel.Selection{Moments: m, Drawn: best.Token}
		}
	})
}

// mostNoise bounds kernel.Gumbel from above, by the length of its argument in bits.
var mostNoise = func() (bounds [33]float64) {
	for length := range bounds {
		bounds[length] = kernel.Gumbel(uint32(uint64(1)<<length>>1)) + 1e-9
	}
	return bounds
}()

// challenge lets the tokens in one lane of a patch compete with the leader.
func challenge[F kernel.Float](best *leader, p *patch[F], lane int, draw kernel.Draw, firstID int) {
	column, stride, toBeat := p.z[lane:], p.width, best.noisy
	for at, id := 0, p.token; at < len(column); at, id = at+stride, id+1 {
		z := float64(column[at])
		noisy := z
		if !draw.Greedy {
			noise := kernel.NoiseBits(draw.Key, firstID+id)
			if z+mostNoise[bits.Len32(noise)] <= toBeat {
				continue
			}
			noisy += kernel.Gumbel(noise)
		}
		if noisy > toBeat {
			*best, toBeat = leader{kernel.Token{ID: int32(id), Z: z}, noisy}, noisy
		}
	}
}
