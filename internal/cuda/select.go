//go:build gpu

package cuda

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

var selectModule = kernels.Module{File: "select.cu"}

// For this few rows, cuBLAS can read W faster than the Hopper kernel, and the logits cost next to nothing.
const fewRows = 4

// selector is a call of Select.
type selector struct {
	*head
	job *kernel.SelectJob
}

// Select implements kernel.Heads.
func (b *Backend) Select(job *kernel.SelectJob) error {
	return b.onHead(&job.Batch, kernel.SelectPass, func(h *head) {
		s := selector{h, job}
		if h.Vocab > 1<<idBits {
			h.c.Failf("cannot sample from or sort a vocabulary of %d: the most is %d", h.Vocab, 1<<idBits)
		}
		// Anything but a plain draw needs a second look at the logits.
		h.fused = h.fused && job.Draws != nil && job.K == 0 && !job.Rank && !s.cutsTopK() && !s.cutsTopP()
		h.fused = h.fused && job.X.Len > fewRows*h.H
		if !h.reserve() {
			return
		}
		// Lists go straight to the host, a bounded amount at a time.
		rows := min(h.capacity, max(1, driver.StagingChunk/(8*max(1, job.K))))
		for first := 0; first < len(job.Live) && h.c.OK(); first += rows {
			s.block(first, min(rows, len(job.Live)-first))
			h.c.Recycle()
		}
	})
}

func (s selector) cutsTopK() bool { return s.job.TopK > 0 && s.job.TopK < s.Vocab }
func (s selector) cutsTopP() bool { return s.job.TopP != nil && slices.Min(s.job.TopP) < 1 }

func (s selector) block(first, count int) {
	job, c := s.job, s.c
	p := selectParams{
		Logits: s.logits(0), Partials: s.partials(false), Picks: s.scratch[picksPiece], Choices: s.scratch[settingsPiece], K: job.K,
		Draw: driver.Bool(job.Draws != nil), FirstID: job.FirstID, Rank: driver.Bool(job.Rank), Pivots: driver.Bool(job.Pivots != nil),
	}
	var selections []selection
	var lists []uint64
	selections, p.Selections = driver.Mapped[selection](c, count)
	lists, p.Lists = driver.Mapped[uint64](c, count*job.K)
	if s.fused {
		s.fetchChoices(first, count)
		fused := forward{head: s.head, hidden: s.hiddenOf(first, count)}.fusedParams(0, count)
		fused.Choices, fused.Picks, fused.FirstID = p.Choices, p.Picks, p.FirstID
		s.launchFused("DRAW", fused)
	} else {
		s.multiply(p.Logits, first, count)
		s.search(&p, count)
		driver.LaunchStruct(c, selectModule.Kernel("choose"), segments(p.Logits, count), p)
	}
	p.Count = s.parts()
	driver.LaunchStruct(c, selectModule.Kernel("finish"), driver.Grid{X: count, Threads: min(roundUp(p.Count, 32), 512)}, p)
	if !c.Sync() {
		return
	}
	for r, result := range selections {
		s.report(first+r, result, lists[r*job.K:][:job.K])
	}
}

// multiply starts the product first where it can, which hides the host's work on the rest.
func (s selector) multiply(l logits, first, count int) {
	if x := s.hiddenInPlace(first, count); x != 0 {
		s.product(l, x, count)
		s.fetchChoices(first, count)
		return
	}
	s.fetchChoices(first, count)
	s.product(l, s.hiddenOf(first, count), count)
}

func (s selector) fetchChoices(first, count int) {
	job := s.job
	choices, mapped := driver.Mapped[choice](s.c, count)
	for r := range choices {
		i, ch := first+r, choice{TopP: 1}
		if job.TopP != nil {
			ch.TopP = job.TopP[i]
		}
		if job.Pivots != nil {
			ch.Pivot = leastReaching(job.Pivots[i], s.gain(i))
		}
		if job.Draws != nil {
			ch.NoiseKey, ch.Greedy = job.Draws[i].Key, int32(driver.Bool(job.Draws[i].Greedy))
		}
		choices[r] = ch
	}
	s.fetchRows(first, count, mapped, bytesOf[choice](count))
}

// leastReaching returns the least u whose logit, as the host computes it, is at least z.
func leastReaching(z, gain float64) float32 {
	u := float32(z / gain)
	if gain*float64(u) < z {
		return math.Nextafter32(u, float32(math.Inf(1)))
	}
	return u
}

// search finds the least keys that the list and the filters keep.
func (s selector) search(p *selectParams, count int) {
	job, grid := s.job, segments(p.Logits, count)
	topK, topP := s.cutsTopK(), s.cutsTopP()
	if job.K == 0 && !topK && !topP {
		return
	}
	p.States = s.scratch[searchPiece]
	if s.parts() > 1 {
		p.Histograms = p.States.Add(count * stateBytes)
	}
	s.c.Zero(p.States, count*s.searchBytes())

	find := func(search, keep int) {
		p.Search, p.Count = search, keep
		for p.Digit = range keyDigits {
			driver.LaunchStruct(s.c, selectModule.Kernel("find_digit"), grid, *p)
		}
	}
	if job.K > 0 && job.K < s.Vocab {
		find(listSearch, job.K)
	}
	if topK {
		find(topKSearch, job.TopK)
	}
	if topP {
		driver.LaunchStruct(s.c, selectModule.Kernel("find_largest"), grid, *p)
		find(topPSearch, 0)
	}
}

// report fills the outputs of live row i.
func (s selector) report(i int, result selection, keys []uint64) {
	job, gain := s.job, s.gain(i)
	job.Selections[i] = kernel.Selection{
		Moments: summary{Ref: result.Ref, Sum: result.Sum, Target: result.Target}.moments(gain),
		Rank:    int(result.Rank),
	}
	if job.Draws != nil {
		job.Selections[i].Drawn = kernel.Token{ID: result.Drawn, Z: gain * float64(result.DrawnU)}
	}
	slices.Sort(keys)
	kept := int32(0)
	for j, key := range keys {
		id, u := splitKey(key)
		job.Top[(i+1)*job.K-1-j] = kernel.Token{ID: id, Z: gain * float64(u)}
		if key >= result.LeastKept {
			kept++
		}
	}
	if job.Kept != nil {
		job.Kept[i] = kept
	}
}

// splitKey undoes draw.cuh's keyOf.
func splitKey(key uint64) (id int32, u float32) {
	const sign = 1 << 31
	bits := uint32(key>>idBits) ^ sign
	if bits&sign != 0 {
		bits ^= sign - 1
	}
	return int32(^key & (1<<idBits - 1)), math.Float32frombits(bits)
}
