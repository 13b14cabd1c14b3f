package conformance

import (
	"fmt"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// HeadInvariance tests that Select, Score and Train give a row the same bits of
// log-probability, whatever its batch, its place and the workspace.
func HeadInvariance(t *testing.T, b kernel.Backend) {
	cases := []headCase{
		{name: "plain", live: 70, h: 16, vocab: 700},
		{name: "odd", live: 20, h: 37, vocab: 333, features: []feature{biased, tempered, subset, unaligned}},
		{name: "transposed", live: 20, h: 24, vocab: 520, features: []feature{transposed, padded, scaled, forbidding}},
		{name: "softcap", live: 20, h: 64, vocab: 301, features: []feature{capped, biased, tempered, withEntropy}},
	}
	if !testing.Short() {
		cases = append(cases,
			headCase{name: "deep", live: 18, h: 1096, vocab: 521},
			headCase{name: "long", live: 35, h: 64, vocab: 9001, features: []feature{tempered, withEntropy}},
			headCase{name: "many_rows", live: 600, h: 8, vocab: 200},
		)
	}
	forEachPrecision(t, b, func(s suite) { s.forEachHead(cases, checkHeadInvariance) })
}

// logProbTerms is what a log-probability is worked out from.
func logProbTerms(m kernel.Moments, z float64) []float64 { return []float64{z, m.Ref, m.Sum} }

const termsEach = 3

// some returns a batch of the given live rows.
func some(b kernel.Batch, rows []int, workspace int) kernel.Batch {
	b.Live = rowsOf(b.Live, 1, rows)
	b.InvTemp = rowsOf(b.InvTemp, 1, rows)
	b.Targets = rowsOf(b.Targets, 1, rows)
	b.Workspace = workspace
	return b
}

func sampleTerms(r *rig, b kernel.Batch, draws []kernel.Draw, topK int) (terms []float64, drawn []int32) {
	b.Targets = nil
	job := &kernel.SelectJob{Batch: b, Draws: draws, TopK: topK, Selections: make([]kernel.Selection, len(b.Live))}
	r.must(r.Select(job))
	for _, s := range job.Selections {
		terms = append(terms, logProbTerms(s.Full, s.Drawn.Z)...)
		drawn = append(drawn, s.Drawn.ID)
	}
	return terms, drawn
}

func (h *head) scoreTerms(r *rig, b kernel.Batch) (terms []float64) {
	job := &kernel.ScoreJob{Batch: b, Entropy: h.has(withEntropy), Moments: staleMoments(len(b.Live))}
	r.must(r.Score(job))
	for _, m := range job.Moments {
		terms = append(terms, logProbTerms(m, m.Target)...)
	}
	return terms
}

func (h *head) trainTerms(r *rig, b kernel.Batch, grads kernel.HeadGrads) (terms []float64) {
	job := &kernel.TrainJob{Batch: b, Grads: grads, Entropy: h.has(withEntropy), Divisible: true}
	job.Differentiate = func(_ int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
		for i, m := range moments {
			terms = append(terms, logProbTerms(m, m.Target)...)
			logitGrads[i] = kernel.LogitGrad{LogSumExp: m.LogSumExp()}
		}
		return nil
	}
	rows, err := r.BlockRows(b.HeadShape, kernel.TrainPass, b.Workspace)
	r.must(err)
	for first := 0; first < len(b.Live); first += rows {
		job.Ends = append(job.Ends, min(first+rows, len(b.Live)))
	}
	r.must(r.Train(job))
	return terms
}

// checkHeadInvariance samples a token for every row, and then scores those tokens in other batches.
func checkHeadInvariance(h *head) {
	tr := h.tr
	draws := h.drawDraws()
	n := len(h.Live)
	tr.results(func(r *rig) []float64 {
		all := h.batch(r)
		grads := h.grads(r, func(n int) []float64 { return filled(n, nan) })
		want, drawn := sampleTerms(r, all, draws, 0)
		all.Targets = drawn
		for i, size := range batchSizes(n) {
			rows := tr.rng.Perm(n)[:size]
			room := []int{0, 13, 0, 3}[i%4]
			batch := func(pass kernel.Pass) kernel.Batch { return some(all, rows, room*h.leastWorkspace(pass)) }
			expect := func(method string, got []float64) {
				name := fmt.Sprintf("(z, Ref, Sum) from %s, for %d rows in %d times the least workspace", method, size, room)
				tr.expect(name, got, rowsOf(want, termsEach, rows), termsEach, 0)
			}
			for _, topK := range []int{0, h.Vocab} { // a filter that keeps all takes another path to the same token
				sampled, _ := sampleTerms(r, batch(kernel.SelectPass), rowsOf(draws, 1, rows), topK)
				expect(fmt.Sprint("Select with TopK ", topK), sampled)
			}
			expect("Score", h.scoreTerms(r, batch(kernel.ScorePass)))
			expect("Train", h.trainTerms(r, batch(kernel.TrainPass), grads))
		}
		return want
	})
}
