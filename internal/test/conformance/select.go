package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// query is the part of a SelectJob that is not the batch.
type query struct {
	k, topK, firstID int
	topP, pivots     []float64
	draws            []kernel.Draw
	rank, kept       bool
	exactMass        bool // every type sums the masses without error
}

func testSelect(s suite) {
	s.forEachHead(headCases(), func(h *head) { checkSelect(h, h.drawQuery()) })
	for _, logits := range []headCase{
		featured("random", nil, biased, tempered, subset, shuffled),
		featured("ties", nil, integer, biased, tempered),
		featured("ties_forbidden", nil, integer, forbidding, padded),
		featured("nearly_flat", func(h *head) { h.w = h.tr.normal(len(h.w), 0.002) }),
		featured("few_allowed", func(h *head) { copy(h.bias[2:], filled(h.Vocab-4, negInf)) }, biased),
	} {
		s.group(logits.name, func(s suite) { s.testQueries(logits) })
	}
	flat := headCase{
		name: "top_p_at_the_boundary", live: 4, h: 8, vocab: 64, features: []feature{integer},
		edit: func(h *head) { clear(h.x) },
	}
	s.forEachHead([]headCase{flat}, func(h *head) {
		checkSelect(h, query{
			k: 64, kept: true, topP: []float64{0.5, 0.25, 1.0 / 64, 63.0 / 64}, draws: h.drawDraws(), exactMass: true,
		})
	})
	if !testing.Short() {
		long := headCase{
			name: "nearly_flat_long", live: 3, h: 8, vocab: 20000,
			edit: func(h *head) { h.w = h.tr.normal(len(h.w), 0.01) },
		}
		s.forEachHead([]headCase{long}, func(h *head) {
			checkSelect(h, query{k: 5, kept: true, rank: true, topP: []float64{0.1, 0.5, 0.95}, draws: h.drawDraws()})
		})
	}
}

// testQueries puts each feature of Select to one kind of logits.
func (s suite) testQueries(c headCase) {
	c.live = min(c.live, 8)
	ask := func(name string, q func(*head) query) {
		c.name = name
		s.forEachHead([]headCase{c}, func(h *head) { checkSelect(h, q(h)) })
	}
	ask("all_at_once", func(h *head) query {
		return query{k: 20, topK: 50, topP: h.drawTopP(), draws: h.drawDraws(), firstID: 1000, rank: true, kept: true}
	})
	ask("top_p", func(h *head) query { return query{k: h.Vocab, kept: true, topP: h.drawTopP(), draws: h.drawDraws()} })
	ask("draw", func(h *head) query { return query{draws: h.drawDraws()} })
	ask("pivots", func(h *head) query { return query{rank: true, pivots: h.drawPivots()} })
	if testing.Short() {
		return
	}
	ask("nothing", func(*head) query { return query{} })
	ask("rank", func(*head) query { return query{rank: true} })
	ask("draw_in_shard", func(h *head) query { return query{draws: h.drawDraws(), firstID: 151936} })
	ask("top_p_unlisted", func(h *head) query { return query{topP: h.drawTopP(), draws: h.drawDraws()} })
	for _, k := range []int{1, 2, 33, 257, c.vocab} {
		ask(fmt.Sprint("K", k), func(*head) query { return query{k: k} })
		ask(fmt.Sprint("top_k", k), func(h *head) query { return query{k: 40, topK: k, kept: true, draws: h.drawDraws()} })
	}
	ask("top_k_past_vocab", func(h *head) query { return query{k: 3, topK: h.Vocab + 5, kept: true} })
}

func (h *head) drawQuery() query {
	rng := h.tr.rng
	q := query{
		k: min(h.Vocab, pick(rng, 0, 1, 5, 20, 70)), topK: pick(rng, 0, 0, 1, 7, 50), firstID: pick(rng, 0, 0, 777),
		rank: rng.IntN(2) == 0, kept: rng.IntN(2) == 0,
	}
	if rng.IntN(3) == 0 {
		q.topP = h.drawTopP()
	}
	if rng.IntN(3) > 0 {
		q.draws = h.drawDraws()
	}
	if q.rank && (h.Targets == nil || rng.IntN(4) == 0) {
		q.pivots = h.drawPivots()
	}
	return q
}

func (h *head) drawTopP() []float64 {
	p := make([]float64, len(h.Live))
	for i := range p {
		p[i] = []float64{0.9, h.tr.uniform(0.05, 0.99), 1, 1e-6, h.tr.uniform(0.05, 0.99)}[i%5]
	}
	return p
}

func (h *head) drawDraws() []kernel.Draw {
	draws := make([]kernel.Draw, len(h.Live))
	for i := range draws {
		draws[i] = kernel.Draw{Key: h.tr.rng.Uint64(), Greedy: i%4 == 2}
	}
	return draws
}

// drawPivots returns whole numbers, which integer logits tie with.
func (h *head) drawPivots() []float64 {
	pivots := h.tr.normal(len(h.Live), 3)
	for i := range pivots {
		pivots[i] = []float64{math.Round(pivots[i]), math.Round(pivots[i]), 0, negInf, 1000}[i%5]
	}
	return pivots
}

func (h *head) selectJob(r *rig, q query) *kernel.SelectJob {
	n := len(h.Live)
	stale := kernel.Token{ID: -7, Z: nan}
	job := &kernel.SelectJob{
		Batch: h.batch(r), TopK: q.topK, TopP: q.topP, Rank: q.rank, Pivots: q.pivots, Draws: q.draws, FirstID: q.firstID,
		K: q.k, Top: slices.Repeat([]kernel.Token{stale}, n*q.k),
		Selections: slices.Repeat([]kernel.Selection{{Moments: staleMoments(1)[0], Rank: -7, Drawn: stale}}, n),
	}
	if q.kept {
		job.Kept = slices.Repeat([]int32{-7}, n)
	}
	return job
}

// selected runs a query, and returns the job with its outputs.
func (h *head) selected(run func(func(*rig) tensors) tensors, q query) (job *kernel.SelectJob) {
	run(func(r *rig) tensors {
		job = h.selectJob(r, q)
		h.finished(r, r.Select(job))
		out := tensors{}
		for i, s := range job.Selections {
			if s.Sum > 0 {
				out["selections"] = append(out["selections"], s.Ref, s.Sum, s.Target)
				if q.draws != nil {
					out["drawn"] = append(out["drawn"], float64(s.Drawn.ID))
				}
				for _, token := range row(job.Top, i, q.k) {
					out["top"] = append(out["top"], float64(token.ID), token.Z)
				}
			}
		}
		return out
	})
	return job
}

// sortedByOracle lists each whole row, and counts the tokens that it keeps when
// its top-p is moved by shift.
func (h *head) sortedByOracle(q query, shift float64) *kernel.SelectJob {
	whole := query{k: h.Vocab, kept: true, topK: q.topK, topP: slices.Clone(q.topP)}
	for i, p := range whole.topP {
		if p < 1 && !q.exactMass {
			whole.topP[i] = max(0, p+shift)
		}
	}
	return h.selected(h.tr.onOracle, whole)
}

func checkSelect(h *head, q query) {
	h.limitWorkspace(kernel.SelectPass)
	got := h.selected(h.tr.twice, q)
	h.tr.describe("K %d, TopK %d, FirstID %d, Rank %t, Kept %t, top-p: %t, pivots: %t, draws: %t",
		q.k, q.topK, q.firstID, q.rank, q.kept, q.topP != nil, q.pivots != nil, q.draws != nil)

	fewest := h.sortedByOracle(q, -h.accuracy().absolute)
	logits := make([]float64, len(fewest.Top))
	for i, token := range fewest.Top {
		logits[i] = token.Z
	}
	tolerance := h.accuracy(logits).absolute
	most := fewest
	if q.topP != nil {
		if h.has(large) {
			fewest = h.sortedByOracle(q, -tolerance)
		}
		most = h.sortedByOracle(q, tolerance)
	}

	full := make([]kernel.Moments, len(h.Live))
	for i, s := range got.Selections {
		full[i] = s.Full
	}
	h.features = slices.DeleteFunc(slices.Clone(h.features), func(f feature) bool { return f == withEntropy })
	h.compareMoments(comparison{h.tr, summarise(full, false), h.tr.onOracle(h.score)})

	reported := map[string]bool{}
	for i := range h.Live {
		v := verdict{
			job: got, i: i, target: h.target(i), sorted: row(fewest.Top, i, h.Vocab),
			tolerance: tolerance, exact: h.has(integer),
		}
		for part, err := range v.faults(fewest.Selections[i].Sum, int(fewest.Kept[i]), int(most.Kept[i])) {
			if err != nil && !reported[part] {
				reported[part] = true
				h.tr.t.Errorf("%s: live row %d: %v", part, i, err)
			}
		}
	}
}
