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

// selector is a call of Select.
type selector struct {
	*head
	job *kernel.SelectJob
}

// Select implements kernel.Heads.
func (b *Backend) Select(job *kernel.SelectJob) error {
	return b.onHead(&job.Batch, kernel.SelectPass, func(h *head) {
		if h.Vocab > 1<<idBits {
			h.c.Failf("cannot sample from or sort a vocabulary of %d: the most is %d", h.Vocab, 1<<idBits)
		}
		if !h.reserve() {
			return
		}
		// Lists go straight to the host, a bounded amount at a time.
		rows := min(h.capacity, max(1, driver.StagingChunk/(8*max(1, job.K))))
		for first := 0; first < len(job.Live) && h.c.OK(); first += rows {
			selector{h, job}.block(first, min(rows, len(job.Live)-first))
			h.c.Recycle()
		}
	})
}

func (s selector) block(first, count int) {
	job, c := s.job, s.c
	p := selectParams{
		Logits: s.logits(0), Choices: s.scratch[settingsPiece], Parts: s.scratch[partialsPiece], K: job.K,
		Draw: driver.Bool(job.Draws != nil), FirstID: job.FirstID, Rank: driver.Bool(job.Rank), Pivots: driver.Bool(job.Pivots != nil),
	}
	// Where it can, the product starts first, and hides the host's work on the rest.
	if x := s.hiddenInPlace(first, count); x != 0 {
		s.product(p.Logits, x, count)
		s.fetchChoices(first, count)
	} else {
		s.fetchChoices(first, count)
		s.product(p.Logits, s.gatherHidden(s.scratch[hiddenPiece], p.Logits.Rows, count), count)
	}
	s.search(&p, first, count)

	var selections []selection
	var lists []uint64
	selections, p.Selections = driver.Mapped[selection](c, count)
	lists, p.Lists = driver.Mapped[uint64](c, count*job.K)
	p.Count = s.parts()
	driver.LaunchStruct(c, selectModule.Kernel("choose"), segments(p.Logits, count), p)
	driver.LaunchStruct(c, selectModule.Kernel("finish"), driver.Grid{X: count, Threads: 32}, p)
	if !c.Sync() {
		return
	}
	for r, result := range selections {
		s.report(first+r, result, lists[r*job.K:][:job.K])
	}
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
func (s selector) search(p *selectParams, first, count int) {
	job, grid := s.job, segments(p.Logits, count)
	topK := job.TopK > 0 && job.TopK < s.Vocab
	topP := job.TopP != nil && slices.Min(job.TopP[first:][:count]) < 1
	if job.K == 0 && !topK && !topP {
		return
	}
	p.States = s.scratch[searchPiece]
	if s.parts() > 1 {
		p.Histograms = p.States.Add(count * stateBytes)
	}
	s.c.Zero(p.States, s.sizes(count)[searchPiece])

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
		Moments: s.toMoments(i, summary{Ref: result.Ref, Sum: result.Sum, Target: result.Target}),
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

// splitKey undoes select.cu's keyOf.
func splitKey(key uint64) (id int32, u float32) {
	const sign = 1 << 31
	bits := uint32(key>>idBits) ^ sign
	if bits&sign != 0 {
		bits ^= sign - 1
	}
	return int32(^key & (1<<idBits - 1)), math.Float32frombits(bits)
}
