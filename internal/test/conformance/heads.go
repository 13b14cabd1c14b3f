package conformance

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// Heads tests the methods of kernel.Heads.
func Heads(t *testing.T, b kernel.Backend) {
	forEachPrecision(t, b, func(s suite) {
		s.group("Score", func(s suite) {
			s.forEachHead(slices.Concat(headCases(), identityCases(), smoothedCases()), checkScore)
		})
		s.group("Train", testTrain)
		s.group("Distill", testDistill)
		s.group("Select", testSelect)
		s.group("Project", func(s suite) {
			s.forEachProjection(checkProject)
			s.group("whole", func(s suite) { s.forEachHead(wholeCases(), checkWholeProjection) })
		})
		s.group("ProjectGrad", func(s suite) { s.forEachProjection(checkProjectGrad) })
		s.group("Workspace", testWorkspace)
		s.group("Faults", testFaults)
		s.group("Concurrent", testConcurrent)
	})
}

// staleMoments returns outputs that match nothing until they are written.
func staleMoments(n int) []kernel.Moments {
	return slices.Repeat([]kernel.Moments{{Ref: nan, Sum: 12345, Dot: nan, Total: nan, Target: nan}}, n)
}

// summarise reduces moments to what the contract fixes, which Ref is not.
func summarise(moments []kernel.Moments, entropy bool) tensors {
	out := tensors{}
	for _, m := range moments {
		values := map[string]float64{
			"logsumexp": m.LogSumExp(), "target": m.Target, "logprob": m.LogProb(m.Target), "entropy": m.Entropy(),
		}
		switch {
		case math.IsNaN(m.Sum):
			values = map[string]float64{"nan sum": 1}
		case m.Sum == 0:
			values = map[string]float64{"ref of an empty sum": m.Ref, "target": m.Target}
		case !entropy:
			delete(values, "entropy")
		}
		for _, name := range momentNames {
			out[name] = append(out[name], values[name])
		}
	}
	return out
}

// withMeans adds each row's mean logit, if the case asks for totals.
func (h *head) withMeans(out tensors, moments []kernel.Moments) tensors {
	for _, m := range moments {
		if h.has(smoothed) {
			out["mean logit"] = append(out["mean logit"], m.Total/float64(h.Vocab))
		}
	}
	return out
}

var momentNames = []string{"nan sum", "ref of an empty sum", "logsumexp", "target", "logprob", "entropy"}

// compareMoments checks the tensors of summarise, and returns the case's accuracy.
func (h *head) compareMoments(c comparison) accuracy {
	h.tr.t.Helper()
	a := h.accuracy(c.want["logsumexp"], c.want["target"])
	c.absolute("mean logit", 1, a.absolute)
	for _, name := range momentNames {
		tolerance := a.absolute
		if name == "entropy" { // the log-sum-exp less the mean logit, each with its own error
			tolerance *= 2
		}
		c.absolute(name, 1, tolerance)
	}
	return a
}

func (h *head) scoreJob(r *rig) *kernel.ScoreJob {
	return &kernel.ScoreJob{
		Batch: h.batch(r), Entropy: h.has(withEntropy), Total: h.has(smoothed), Moments: staleMoments(len(h.Live)),
	}
}

func (h *head) score(r *rig) tensors {
	job := h.scoreJob(r)
	h.finished(r, r.Score(job))
	return h.withMeans(summarise(job.Moments, job.Entropy), job.Moments)
}

func checkScore(h *head) {
	h.limitWorkspace(kernel.ScorePass)
	h.compareMoments(h.tr.both(h.score))
}

// testWorkspace checks the refusal of a workspace that is a byte too small.
func testWorkspace(s suite) {
	for _, p := range []struct {
		name string
		pass kernel.Pass
		call func(*head, *rig) error
	}{
		{"Score", kernel.ScorePass, func(h *head, r *rig) error { return r.Score(h.scoreJob(r)) }},
		{"Train", kernel.TrainPass, func(h *head, r *rig) error { return r.Train(h.trainJob(r, []int{1}, noGradient)) }},
		{"Select", kernel.SelectPass, func(h *head, r *rig) error { return r.Select(h.selectJob(r, query{k: 1})) }},
	} {
		s.forEachHead([]headCase{{name: p.name, live: 1, h: 64, vocab: 700}}, func(h *head) {
			t := h.tr.t
			least := h.leastWorkspace(p.pass)
			for _, workspace := range []int{0, least, 1 << 30} {
				rows, err := s.backend.BlockRows(h.HeadShape, p.pass, workspace)
				require.NoError(t, err, "workspace %d", workspace)
				assert.Positive(t, rows, "workspace %d", workspace)
			}
			if least == 1 {
				assert.NotEqual(t, kernel.TrainPass, p.pass, "a block of logits cannot fit in one byte")
				return
			}
			for _, h.Workspace = range []int{1, least - 1} {
				_, err := s.backend.BlockRows(h.HeadShape, p.pass, h.Workspace)
				assert.ErrorIs(t, err, kernel.ErrWorkspace)
				assert.ErrorContains(t, err, strconv.Itoa(least), "the error gives the least size that would do")
				h.tr.onBackend(func(r *rig) tensors {
					assert.ErrorIs(t, p.call(h, r), kernel.ErrWorkspace, "workspace %d", h.Workspace)
					return nil
				})
			}
		})
	}
}

// testConcurrent has several goroutines share the back end.
func testConcurrent(s suite) {
	var wg sync.WaitGroup
	for i := range 2 {
		for name, test := range map[string]func(*head){"Score": checkScore, "Train": checkTrain} {
			c := featured(fmt.Sprint(name, i), nil, biased, subset, unevenEnds)
			wg.Go(func() { s.forEachHead([]headCase{c}, test) })
		}
	}
	wg.Wait()
}
