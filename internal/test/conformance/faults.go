package conformance

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// testFaults has a case for each fault that other fused heads are known to have
// shipped. The right values were worked out apart from the oracle.
func testFaults(s suite) {
	s.run("upstream_per_row", func(tr *trial) {
		h := tr.literal(2, []float64{1, 0, 0, 2}, []float64{1, 0, 0, 1, -1, 1}, 0, 2)
		h.expectTrained(logProbGrads(0, 3), tensors{
			"logprob": {-0.4076059644, -0.7586236757},
			"DX":      {0, 0, -1.785205222, 0.190136815},
		})
	})
	s.run("unused_columns", func(tr *trial) {
		for _, z := range [][]float64{{-20, -21, -22}, {-20, -21, -22, 0}} {
			h := tr.logits(z, 0)
			h.Vocab = 3
			h.expectTrained(logProbGrads(1), tensors{
				"logprob": {-0.4076059644}, "entropy": {0.8323955818},
				"DW": []float64{0.3347590442, -0.2447284711, -0.0900305732, 0}[:len(z)],
			})
		}
	})
	s.run("temperature_in_training", func(tr *trial) {
		h := tr.logits([]float64{2, 1, 0}, 1)
		h.InvTemp[0] = 2
		h.expectTrained(logProbGrads(1), tensors{
			"logprob": {-2.142931628},
			"DW":      {-1.733626664, 1.765379144, -0.03175247995},
		})
	})
	s.run("softcap_overflow", func(tr *trial) {
		h := tr.logits([]float64{6000, 0, -6000}, 1)
		h.Softcap = 30
		h.expectTrained(logProbGrads(1), tensors{"logprob": {-30}, "DW": {0, 1, 0}})
	})
	s.run("entropy_at_probability_0", func(tr *trial) {
		h := tr.biasOnly([]float64{0, math.Log(3), negInf}, 0)
		h.features = append(h.features, withLogProbs)
		h.expectTrained(func(_ int, m kernel.Moments) kernel.LogitGrad {
			return kernel.LogitGrad{LogSumExp: m.LogSumExp(), Prob: -m.Entropy(), LogProb: -1}
		}, tensors{"entropy": {0.5623351446}, "DBias": {0.2059898041, -0.2059898041, 0}})
	})
	s.run("ties", func(tr *trial) {
		job := tr.logits([]float64{1, 3, 3, 2}, 0, 1, 2, 3).selected(tr.onBackend, query{k: 3, rank: true})
		for i, want := range []int{4, 2, 2, 3} {
			assert.Equal(tr.t, want, job.Selections[i].Rank, "the rank of token %d", i)
			assert.Equal(tr.t, []kernel.Token{{ID: 1, Z: 3}, {ID: 2, Z: 3}, {ID: 3, Z: 2}}, row(job.Top, i, 3))
		}
	})
	s.run("top_p_renormalised", func(tr *trial) {
		h := tr.biasOnly([]float64{math.Log(0.5), math.Log(0.3), math.Log(0.15), math.Log(0.05)}, 1)
		got := h.selected(tr.onBackend, query{topP: []float64{0.7}}).Selections[0]
		h.expectLiterals(tensors{"logprob": {got.LogProb(got.Target)}}, tensors{"logprob": {-0.980829253}})
	})
	s.run("extreme_noise", checkExtremeNoise)
	s.run("sum_over_1024_blocks", checkManyBlocks)
	if s.backend.Remote() && !testing.Short() {
		s.run("offset_past_32_bits", checkHugeBatch)
	}
}

// literal returns a head with the given operands and a row for each target.
func (tr *trial) literal(width int, x, w []float64, targets ...int32) *head {
	h := &head{headCase: headCase{features: []feature{withEntropy}}, tr: tr, n: len(targets), x: x, w: w}
	h.HeadShape = kernel.HeadShape{FullType: tr.fullType, H: width, V: len(w) / width, Vocab: len(w) / width, Scale: 1}
	h.InvTemp = filled(h.n, 1)
	h.Targets = targets
	for n := range h.n {
		h.Live = append(h.Live, int32(n))
	}
	return h
}

// logits returns a head that gives z in each row, from W.
func (tr *trial) logits(z []float64, targets ...int32) *head {
	return tr.literal(1, filled(len(targets), 1), z, targets...)
}

// biasOnly returns a head that gives z in each row, from the bias, which is in full precision.
func (tr *trial) biasOnly(z []float64, targets ...int32) *head {
	h := tr.logits(filled(len(z), 0), targets...)
	h.bias = z
	return h
}

// logProbGrads differentiates Σ upstream·logprob.
func logProbGrads(upstream ...float64) gradRule {
	return func(i int, m kernel.Moments) kernel.LogitGrad {
		return kernel.LogitGrad{LogSumExp: m.LogSumExp(), Target: upstream[i], Prob: -upstream[i]}
	}
}

// expectLiterals compares with values that are written to ten digits.
func (h *head) expectLiterals(got, want tensors) {
	h.tr.t.Helper()
	for name, values := range want {
		tolerance := h.accuracy().relative * largest(values)
		if slices.Contains(momentNames, name) {
			tolerance = h.accuracy().absolute
		}
		h.tr.expect(name, got[name], values, 1, tolerance+5e-10*largest(values))
	}
}

// expectTrained checks Train, and Score for what it gives too.
func (h *head) expectTrained(rule gradRule, want tensors) {
	h.tr.t.Helper()
	got := h.tr.onBackend(func(r *rig) tensors { return h.train(r, h.drawEnds(), rule) })
	h.expectLiterals(got, want)
	notFinite := func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) }
	assert.False(h.tr.t, slices.ContainsFunc(got["DX"], notFinite), "DX is not finite")
	delete(want, "DX")
	delete(want, "DW")
	delete(want, "DBias")
	h.expectLiterals(h.tr.onBackend(h.score), want)
}

func checkExtremeNoise(tr *trial) {
	// These keys give token 1 the most noise there is, and the least.
	q := query{draws: []kernel.Draw{{Key: 0x61c8864680b583eb}, {Key: 0x31628af67b2131ab}}}
	require.Zero(tr.t, kernel.NoiseBits(q.draws[0].Key, 1))
	require.EqualValues(tr.t, uint32(math.MaxUint32), kernel.NoiseBits(q.draws[1].Key, 1))
	for _, s := range tr.biasOnly([]float64{0, negInf, 0}, 0, 0).selected(tr.onBackend, q).Selections {
		assert.Contains(tr.t, []int32{0, 2}, s.Drawn.ID, "token 1 is forbidden")
	}
	for _, s := range tr.biasOnly([]float64{negInf, 0, negInf}, 0, 0).selected(tr.onBackend, q).Selections {
		assert.Equal(tr.t, kernel.Token{ID: 1}, s.Drawn, "token 1 alone is allowed")
	}
	// The noise stays between −3.2 and 22.9, and so outweighs no larger gap.
	for _, z := range [][]float64{{0, -30, 0}, {0, 30, 0}} {
		checkSelect(tr.biasOnly(z, 0, 0), q)
	}
}

func checkManyBlocks(tr *trial) {
	const blocks, width = 1024, 8
	h := tr.literal(width, filled(blocks*width, 1), filled(width*width, 0), make([]int32, blocks)...)
	h.bias = filled(width, 0)
	ends := make([]int, blocks)
	for i := range ends {
		ends[i] = i + 1
	}
	got := tr.onBackend(func(r *rig) tensors {
		return h.train(r, ends, func(_ int, m kernel.Moments) kernel.LogitGrad {
			return kernel.LogitGrad{LogSumExp: m.LogSumExp(), Target: 1.0 / blocks}
		})
	})
	h.expectLiterals(got, tensors{
		"DW":    append(filled(width, 1), filled((width-1)*width, 0)...),
		"DBias": append(filled(1, 1), filled(width-1, 0)...),
	})
}

// HugeBatch scores more than 2³¹ logits in float32. That takes a processor
// seconds, so Heads does it only on a remote back end.
func HugeBatch(t *testing.T, b kernel.Backend) {
	operandType, err := b.OperandType(kernel.Float32)
	require.NoError(t, err)
	suite{t, b, kernel.Float32, operandType}.run(operandType.String(), checkHugeBatch)
}

func checkHugeBatch(tr *trial) {
	const n, vocab = 14136, 151936
	x := filled(n, 0)
	w := filled(vocab, 0)
	want := filled(n, -11.93121466)
	x[n-1], w[7], want[n-1] = 1, 1, -10.93122597
	h := tr.literal(1, x, w, slices.Repeat([]int32{7}, n)...)
	h.features = nil
	h.expectLiterals(tr.onBackend(h.score), tensors{"logprob": want})
}
