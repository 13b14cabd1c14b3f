//go:build gpu

package cuda

import (
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// selector is a call of Select.
type selector struct {
	forward
	job *kernel.SelectJob
}

// Select implements kernel.Heads.
func (b *Backend) Select(job *kernel.SelectJob) error {
	return b.onHead(&job.Batch, kernel.SelectPass, func(h *head) {
		s, ok := newSelector(h, job)
		if !ok {
			return
		}
		// Lists go straight to the host, a bounded amount at a time.
		rows := min(h.capacity, max(1, driver.StagingChunk/(8*max(1, job.K))))
		for first := 0; first < len(job.Live) && h.c.OK(); first += rows {
			block := queued{first: first}
			count := min(rows, len(job.Live)-first)
			var to selectResults
			block.selections, to.Selections = driver.Mapped[selection](h.c, count)
			block.lists, to.Lists = driver.Mapped[uint64](h.c, count*job.K)
			s.queue(first, count, to)
			if h.c.Sync() {
				s.report(block)
			}
			h.c.Recycle()
		}
	})
}

func newSelector(h *head, job *kernel.SelectJob) (s selector, ok bool) {
	if h.Vocab > 1<<idBits {
		h.c.Failf("cannot sample from or sort a vocabulary of %d: the most is %d", h.Vocab, 1<<idBits)
	}
	s = selector{forward{head: h}, job}

	// Anything but a plain draw needs a second look at the logits.
	if job.K > 0 || job.Rank || s.topK() > 0 || s.hasTopP() {
		s.keepsLogits, s.keep = true, keepLogits
	}
	if !h.reserve() {
		return s, false
	}
	s.draws = draws{Choices: h.scratch[settingsPiece], FirstID: job.FirstID}
	if job.Draws != nil {
		s.draws.Picks = h.scratch[picksPiece]
	}
	return s, true
}

// topK returns 0 if top-k keeps every token.
func (s selector) topK() int {
	if s.job.TopK >= s.Vocab {
		return 0
	}
	return s.job.TopK
}

func (s selector) hasTopP() bool { return s.job.TopP != nil && slices.Min(s.job.TopP) < 1 }

// grid gives a row a second multiprocessor for top-p over the whole vocabulary, if there are enough.
func (s selector) grid(count int) driver.Grid {
	switch {
	case !s.keepsLogits:
		return driver.Grid{X: count, Threads: searchThreads / 4}
	case s.backend.hopper && 2*count <= s.backend.dev.Multiprocessors && s.topK() == 0 && s.hasTopP():
		return driver.Grid{X: 2 * count, Threads: searchThreads, Cluster: 2}
	}
	return driver.Grid{X: count, Threads: searchThreads}
}

// queued is the live rows from first on, whose results arrive with the next Sync.
type queued struct {
	first      int
	selections []selection
	lists      []uint64
}

// queue launches all the work on a block, and does not wait for it.
func (s selector) queue(first, count int, to selectResults) {
	job := s.job
	s.fetchChoices(first, count)
	s.hidden = s.hiddenOf(first, count)
	s.multiply(0, count)

	p := selectParams{
		Kept: s.kept(), Rows: s.scratch[rowsPiece], Partials: s.partials(), Draws: s.draws, selectResults: to,
		K: job.K, TopK: s.topK(), Rank: driver.Bool(job.Rank), Pivots: driver.Bool(job.Pivots != nil),
	}
	module := kernels.Module{File: "select.cu", Defines: fmt.Sprint("SEARCH=", s.keepsLogits)}
	driver.LaunchStruct(s.c, module.Kernel("select_tokens"), s.grid(count), p)
}

func (s selector) fetchChoices(first, count int) {
	job := s.job
	choices, mapped := driver.Mapped[choice](s.c, count)
	for r := range choices {
		i := first + r
		ch := choice{TopP: 1}
		if job.TopP != nil {
			ch.TopP = job.TopP[i]
		}
		if job.Pivots != nil {
			ch.Pivot = leastReaching(job.Pivots[i], s.gain(i))
		}
		if job.Draws != nil {
			ch.NoiseKey = job.Draws[i].Key
			ch.Greedy = int32(driver.Bool(job.Draws[i].Greedy))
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

// report fills the job's outputs for a block that has arrived.
func (s selector) report(block queued) {
	job := s.job
	for r, result := range block.selections {
		i := block.first + r
		var full [1]kernel.Moments
		s.toMoments(full[:], i, []summary{result.Full})
		out := kernel.Selection{Moments: full[0], Full: full[0], Rank: int(result.Rank)}
		out.Sum = float64(result.KeptSum)
		if result.TargetKept == 0 {
			out.Target = math.Inf(-1)
		}
		if job.Draws != nil {
			out.Drawn = kernel.Token{ID: result.Drawn, Z: s.gain(i) * float64(result.DrawnU)}
		}
		job.Selections[i] = out
		s.reportList(i, block.lists[r*job.K:][:job.K], result.LeastKept)
	}
}

func (s selector) reportList(i int, keys []uint64, leastKept uint64) {
	job := s.job
	slices.Sort(keys)
	for j, key := range keys {
		id, u := splitKey(key)
		job.Top[(i+1)*job.K-1-j] = kernel.Token{ID: id, Z: s.gain(i) * float64(u)}
	}
	if job.Kept != nil {
		dropped, _ := slices.BinarySearch(keys, leastKept)
		job.Kept[i] = int32(len(keys) - dropped)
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
