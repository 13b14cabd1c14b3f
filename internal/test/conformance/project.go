package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// projection is a head with lists of candidates.
type projection struct {
	*head
	k      int
	ids    []int32
	perRow bool
}

func (s suite) forEachProjection(test func(projection)) {
	for _, kind := range []string{"shared", "per_row"} {
		s.group(kind, func(s suite) {
			with := func(k int) func(*head) {
				return func(h *head) { test(h.newProjection(k, kind == "per_row")) }
			}
			s.forEachHead(append(featureCases(), featured("no_grads_of_head", nil, biased, noDW, noDBias)), with(11))
			s.forEachHead(slices.DeleteFunc(sizeCases(), func(c headCase) bool { return c.vocab > 130 }), with(5))
			for _, k := range append(edgesTo(257), 300) {
				s.forEachHead([]headCase{sized(fmt.Sprint("K", k), 9, 24+k%2*40, 200)}, with(k))
			}
			s.forEachHead([]headCase{featured("one_id_repeated", nil, biased)}, func(h *head) {
				p := h.newProjection(40, kind == "per_row")
				p.ids = slices.Repeat([]int32{3}, len(p.ids))
				test(p)
			})
		})
	}
}

// newProjection draws lists with repeats and, in half of the cases, padding.
func (h *head) newProjection(k int, perRow bool) projection {
	p := projection{head: h, k: k, perRow: perRow}
	rng := h.tr.rng
	lists := 1
	padding := rng.IntN(2) == 0
	if perRow {
		lists = h.n
	}
	for n := range lists {
		list := make([]int32, k)
		for j := range list {
			list[j] = int32(rng.IntN(h.Vocab))
			switch chance := rng.IntN(8); {
			case perRow && !h.isLive(n):
				list[j] = math.MaxInt32
			case padding && (chance < 2 || n == 2):
				list[j] = -1
			case chance == 2 && j > 0:
				list[j] = list[rng.IntN(j)]
			case chance == 3:
				list[j] = int32(pick(rng, 0, h.Vocab-1))
			}
		}
		p.ids = append(p.ids, list...)
	}
	h.tr.describe("K %d, padding: %t", k, padding)
	return p
}

func (p projection) job(r *rig, z kernel.Buffer) *kernel.ProjectJob {
	job := &kernel.ProjectJob{Batch: p.batch(r), K: p.k, IDs: p.ids, PerRow: p.perRow, Z: z}
	job.Targets = nil
	job.Uniform = len(job.Live) == p.n && slices.IsSorted(job.Live) && slices.Min(job.InvTemp) == slices.Max(job.InvTemp)
	return job
}

func checkProject(p projection) {
	c := p.tr.both(func(r *rig) tensors {
		job := p.job(r, r.out("Z", p.FullType, p.n*p.k))
		r.must(r.Project(job))
		return tensors{"Z": r.read(job.Z)}
	})
	c.absolute("Z", p.k, p.accuracy(c.want["Z"]).absolute)
	c.sameZeros("Z", p.k)
}

// wholeCases are for a projection onto the whole vocabulary.
func wholeCases() []headCase {
	cases := append(featureCases(), sized("V5000", 3, 16, 5000), sized("N130", 130, 64, 140))
	for _, vocab := range edgesTo(257) {
		cases = append(cases, sized(fmt.Sprint("V", vocab), 7, 16, vocab))
	}
	return cases
}

func checkWholeProjection(h *head) { checkProject(projection{head: h, k: h.Vocab}) }

func checkProjectGrad(p projection) {
	dz := p.tr.normal(p.n*p.k, 1)
	for i := range dz {
		if !p.isLive(i/p.k) || p.ids[i%len(p.ids)] < 0 {
			dz[i] = nan
		}
	}
	// Half of what is added to is 0, which shows the least stray write.
	before := p.tr.normal(max(len(p.x), len(p.w)), 0.5)
	for i := range before {
		before[i] = max(0, before[i])
	}
	p.compareGrads(p.tr.both(func(r *rig) tensors {
		grads := p.grads(r, func(n int) []float64 { return before[:n] })
		r.must(r.ProjectGrad(p.job(r, r.in("Z", p.FullType, dz)), grads))
		return r.readGrads(tensors{}, grads)
	}), p.accuracy())
}
