package conformance

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/assert"

	"github.com/logitless/logitless/internal/kernel"
)

func testTrain(s suite) {
	cases := slices.Concat(
		alone(withLogProbs, someZero, allZero, sharded, unevenEnds, noDW),
		[]headCase{
			featured("no_dbias", nil, biased, noDBias),
			featured("dbias_without_dw", nil, biased, noDW, unevenEnds),
			featured("zero_grads_in_blocks", nil, biased, subset, shuffled, someZero, unevenEnds),
			featured("all_zero_grads_in_blocks", nil, biased, padded, allZero, unevenEnds),
		},
		headCases(), identityCases(), smoothedCases())
	s.forEachHead(slices.DeleteFunc(cases, func(c headCase) bool { return c.has(spoilt) }), checkTrain)
	s.forEachHead([]headCase{featured("grads_error", nil)}, checkDifferentiateError)
	s.group("replay", func(s suite) {
		replayed := slices.DeleteFunc(valueCases(), func(c headCase) bool { return c.has(spoilt) || !c.has(large) })
		s.forEachHead(append(replayed, alone(biased, capped, transposed, subset, someZero, unaligned)...), checkReplay)
	})
}

// gradRule gives the gradient of live row i.
type gradRule func(i int, m kernel.Moments) kernel.LogitGrad

func noGradient(int, kernel.Moments) kernel.LogitGrad { return kernel.LogitGrad{} }

// drawGrads keeps Prob from cancelling Target, since a gradient that is all
// rounding error has no largest element to be measured against.
func (h *head) drawGrads() gradRule {
	tr := h.tr
	logitGrads := make([]kernel.LogitGrad, len(h.Live))
	for i := range logitGrads {
		// A run of zeros at the start empties whole blocks.
		if h.has(allZero) || h.has(someZero) && (i < len(logitGrads)/3 || tr.rng.IntN(3) == 0) {
			continue
		}
		s := &logitGrads[i]
		s.Target = pick(tr.rng, -1.0, 1) * tr.uniform(0.5, 1.5)
		if h.Vocab < 8 { // so few sums over the rows might all cancel
			s.Target = math.Abs(s.Target)
		}
		s.Prob = -s.Target * tr.uniform(0.3, 0.7)
		if h.has(withLogProbs) {
			s.LogProb = tr.uniform(-0.5, 0.5)
		}
		if h.has(smoothed) && !h.has(forbidding) {
			// Any larger, and rounding to bfloat16 would absorb the softmax. Label smoothing's is smaller still.
			s.Uniform = tr.uniform(-0.5, 0.5) / math.Sqrt(float64(h.Vocab))
		}
		if h.has(sharded) {
			s.LogSumExp = tr.uniform(0, 2)
		}
		switch i % 8 { // a gradient with one term is not zero
		case 3:
			s.Prob, s.LogProb = 0, 0
		case 5:
			s.Target, s.LogProb = 0, 0
		case 7:
			s.Target, s.Prob = 0, 0
		}
	}
	return func(i int, m kernel.Moments) kernel.LogitGrad {
		s := logitGrads[i]
		s.LogSumExp += m.LogSumExp()
		if m.Sum == 0 {
			return kernel.LogitGrad{LogSumExp: negInf}
		}
		if h.target(i) >= 0 && m.Target == negInf {
			s.Target = 0 // the loss is infinite, so no gradient is right
		}
		return s
	}
}

// drawEnds cuts the live rows into blocks that the back end takes.
func (h *head) drawEnds() []int {
	most, err := h.tr.backend.BlockRows(h.HeadShape, kernel.TrainPass, h.Workspace)
	if !assert.NoError(h.tr.t, err) || !assert.Positive(h.tr.t, most, "BlockRows") {
		h.tr.t.FailNow()
	}
	rng := seeded("ends of " + h.name) // the back end's block size must not change the rest of the case
	var ends []int
	for end := 0; end < len(h.Live); {
		rows := min(most, len(h.Live))
		if h.has(unevenEnds) {
			rows = 1 + rng.IntN(min(rows, 1+len(h.Live)/2))
		}
		end = min(end+rows, len(h.Live))
		ends = append(ends, end)
	}
	return ends
}

// grads returns the gradients that the case wants, with the given contents.
func (h *head) grads(r *rig, content func(n int) []float64) kernel.HeadGrads {
	g := kernel.HeadGrads{DX: r.inOut("DX", h.FullType, content(len(h.x)))}
	if !h.has(noDW) {
		g.DW = r.inOut("DW", h.FullType, content(len(h.w)))
	}
	if !h.has(noDBias) {
		g.DBias = r.inOut("DBias", h.FullType, content(len(h.bias)))
	}
	return g
}

func (r *rig) readGrads(into tensors, g kernel.HeadGrads) tensors {
	into["DX"], into["DW"], into["DBias"] = r.read(g.DX), r.read(g.DW), r.read(g.DBias)
	return into
}

func (h *head) compareGrads(c comparison, a accuracy) {
	h.tr.t.Helper()
	for name, width := range map[string]int{"DX": h.H, "DW": h.weightWidth(), "DBias": 1} {
		c.relative(name, width, a.relative)
		if !h.has(large) {
			c.sameZeros(name, width)
		}
	}
}

func (h *head) trainJob(r *rig, ends []int, rule gradRule) *kernel.TrainJob {
	return &kernel.TrainJob{
		Batch:   h.batch(r),
		Grads:   h.grads(r, func(n int) []float64 { return filled(n, nan) }),
		Entropy: h.has(withEntropy), LogProbs: h.has(withLogProbs), Total: h.has(smoothed),
		Ends: ends, Dense: h.dense,
		Differentiate: func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
			for j, m := range moments {
				logitGrads[j] = rule(first+j, m)
			}
			return nil
		},
	}
}

// train also checks that Differentiate sees each block once and in order.
func (h *head) train(r *rig, ends []int, rule gradRule) tensors {
	t := h.tr.t
	job := h.trainJob(r, ends, rule)
	var seen []kernel.Moments
	var seenEnds []int
	fill := job.Differentiate
	job.Differentiate = func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
		assert.Equal(t, len(seen), first, "the first row of a block")
		assert.Len(t, logitGrads, len(moments))
		seen = append(seen, moments...)
		seenEnds = append(seenEnds, len(seen))
		return fill(first, moments, logitGrads)
	}
	h.finished(r, r.Train(job))
	assert.Equal(t, ends, seenEnds, "the blocks that Differentiate saw")
	return r.readGrads(h.withMeans(summarise(seen, job.Entropy), seen), job.Grads)
}

func checkTrain(h *head) {
	h.limitWorkspace(kernel.TrainPass)
	ends := h.drawEnds()
	rule := h.drawGrads()
	h.dense = h.tr.rng.IntN(2) == 0
	h.tr.describe("%d blocks, the first of %d rows; Dense: %t", len(ends), ends[0], h.dense)
	c := h.tr.both(func(r *rig) tensors { return h.train(r, ends, rule) })
	h.compareGrads(c, h.compareMoments(c))
}

var replays atomic.Uint64

// checkReplay requires the bits of a plain run, whether or not another call takes the workspace in between.
func checkReplay(h *head) {
	h.features = slices.DeleteFunc(slices.Clone(h.features), func(f feature) bool { return f == withLogProbs })
	ends := []int{len(h.Live)}
	rule := h.drawGrads()
	run := func(replay uint64, interrupted bool) tensors {
		return h.tr.onBackend(func(r *rig) tensors {
			first, second := h.trainJob(r, ends, noGradient), h.trainJob(r, ends, rule)
			first.Batch = second.Batch
			first.Grads = kernel.HeadGrads{}
			first.Replay = replay
			second.Replay = replay
			r.must(r.Train(first))
			if interrupted {
				other := h.trainJob(r, []int{1}, rule)
				other.Live = h.Live[1:2]
				other.InvTemp = []float64{3}
				other.Targets = h.Targets[:1]
				r.must(r.Train(other))
			}
			r.must(r.Train(second))
			return r.readGrads(tensors{}, second.Grads)
		})
	}
	plain := run(0, false)
	h.tr.sameBits(plain, run(replays.Add(1), false))
	h.tr.sameBits(plain, run(replays.Add(1), true))
}

func checkDifferentiateError(h *head) {
	h.tr.onBackend(func(r *rig) tensors {
		refusal := errors.New("refused")
		calls := 0
		job := h.trainJob(r, []int{1, 3, len(h.Live)}, h.drawGrads())
		fill := job.Differentiate
		job.Differentiate = func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
			calls++
			if calls == 2 {
				return refusal
			}
			return fill(first, moments, logitGrads)
		}
		assert.ErrorIs(h.tr.t, r.Train(job), refusal)
		assert.Equal(h.tr.t, 2, calls, "calls of Differentiate")
		return nil
	})
	checkTrain(h) // the back end is still sound
}
