package oracle

import (
	"cmp"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/reference"
)

func assertClose(t *testing.T, name string, want, got []float64, tolerance float64) {
	t.Helper()
	require.Len(t, got, len(want), name)
	for i := range want {
		if want[i] != got[i] && !(math.Abs(want[i]-got[i]) <= tolerance) {
			t.Errorf("%s[%d] = %v, want %v", name, i, got[i], want[i])
			return
		}
	}
}

// example is a reference case as a Batch.
type example struct {
	reference.Case
	inputs map[string]reference.Tensor
	batch  kernel.Batch
	grads  kernel.HeadGrads
}

func forEachExample(t *testing.T, name string, test func(*testing.T, example)) {
	file, err := reference.Load(name)
	require.NoError(t, err)
	for _, c := range file.Cases {
		p, weight, hidden := c.Params, file.Inputs["weight"], file.Inputs["hidden"]
		v, h := weight.Shape[0], weight.Shape[1]
		b := kernel.Batch{
			HeadShape: kernel.HeadShape{
				FullType: kernel.Float64, H: h, V: v, Vocab: cmp.Or(p.Vocab, v), Scale: cmp.Or(p.Scale, 1), Softcap: p.Softcap,
			},
			W: Rounded(kernel.BFloat16, weight.Data),
			X: Rounded(kernel.Float32, hidden.Data),
		}
		grads := kernel.HeadGrads{DX: kernel.NewHost(b.FullType, b.X.Len), DW: kernel.NewHost(b.FullType, b.W.Len)}
		if p.Bias {
			b.Bias, grads.DBias = kernel.Host(file.Inputs["bias"].Data), kernel.NewHost(b.FullType, v)
		}
		if targets, ok := file.Inputs["targets"]; ok {
			b.Targets = reference.As[int32](targets)
		}
		for n := range b.X.Len / h {
			temperature := cmp.Or(p.Temperature, 1)
			if p.RowTemperature {
				temperature = file.Inputs["row_temperature"].Data[n]
			}
			b.Live, b.InvTemp = append(b.Live, int32(n)), append(b.InvTemp, 1/temperature)
		}
		t.Run(c.Name, func(t *testing.T) { test(t, example{c, file.Inputs, b, grads}) })
	}
}

// check compares every tensor that the case wants.
func (e example) check(t *testing.T, got map[string][]float64) {
	got["d_hidden"], got["d_weight"], got["d_bias"] = Values(e.grads.DX), Values(e.grads.DW), Values(e.grads.DBias)
	for name, want := range e.Want {
		assertClose(t, name, want.Data, got[name], 1e-10)
	}
}

func TestLogProbReference(t *testing.T) {
	forEachExample(t, "logprob", func(t *testing.T, e example) {
		n := len(e.batch.Live)
		score := kernel.ScoreJob{Batch: e.batch, Entropy: true, Moments: make([]kernel.Moments, n)}
		require.NoError(t, New().Score(&score))
		require.NoError(t, New().Train(&kernel.TrainJob{
			Batch: e.batch, Grads: e.grads, Entropy: true, LogProbs: true, Ends: []int{4, n},
			Differentiate: func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
				assert.Equal(t, score.Moments[first:first+len(moments)], moments)
				for r, m := range moments {
					g := e.inputs["g_logprob"].Data[first+r]
					logitGrads[r] = kernel.LogitGrad{LogSumExp: m.LogSumExp(), Target: g, Prob: -g}
					if e.Params.AllOutputs {
						gEntropy := e.inputs["g_entropy"].Data[first+r]
						logitGrads[r].Prob += e.inputs["g_logsumexp"].Data[first+r] - gEntropy*m.Entropy()
						logitGrads[r].LogProb = -gEntropy
					}
				}
				return nil
			},
		}))
		got := map[string][]float64{}
		for _, m := range score.Moments {
			got["logprob"] = append(got["logprob"], m.LogProb(m.Target))
			got["entropy"] = append(got["entropy"], m.Entropy())
			got["logsumexp"] = append(got["logsumexp"], m.LogSumExp())
		}
		e.check(t, got)
	})
}

func TestCandidatesReference(t *testing.T) {
	forEachExample(t, "candidates", func(t *testing.T, e example) {
		b, ids, upstream := e.batch, reference.As[int32](e.inputs["ids"]), e.inputs["g_out"].Data
		k := len(ids)
		z, dz := make([]float64, len(upstream)), make([]float64, len(upstream))
		job := kernel.ProjectJob{Batch: b, K: k, IDs: ids, Z: kernel.Host(z)}
		require.NoError(t, New().Project(&job))
		for i, g := range upstream {
			dz[i] = g * b.Scale * b.InvTemp[i/k]
			if b.Softcap > 0 {
				tanh := z[i] / (b.Softcap * b.InvTemp[i/k])
				dz[i] *= 1 - tanh*tanh
			}
		}
		if e.Params.LogProbs {
			require.NoError(t, New().Train(&kernel.TrainJob{
				Batch: b, Grads: e.grads, Ends: []int{len(b.Live)},
				Differentiate: func(_ int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
					for i, g := range upstream {
						z[i] -= moments[i/k].LogSumExp()
						logitGrads[i/k].LogSumExp = moments[i/k].LogSumExp()
						logitGrads[i/k].Prob -= g
					}
					return nil
				},
			}))
		}
		job.Z = kernel.Host(dz)
		require.NoError(t, New().ProjectGrad(&job, e.grads))
		e.check(t, map[string][]float64{"out": z})
	})
}

func TestTopReference(t *testing.T) {
	forEachExample(t, "top", func(t *testing.T, e example) {
		n, k := len(e.batch.Live), e.Params.K
		job := kernel.SelectJob{
			Batch: e.batch, Rank: true, K: k,
			Top: make([]kernel.Token, n*k), Kept: make([]int32, n), Selections: make([]kernel.Selection, n),
		}
		if e.Params.RowTopP {
			job.TopP = e.inputs["row_top_p"].Data
		}
		require.NoError(t, New().Select(&job))
		got := map[string][]float64{}
		for i, s := range job.Selections {
			got["logprob"] = append(got["logprob"], s.LogProb(s.Target))
			if s.Target == negInf { // the reference ranks after the filter, where dropped tokens tie
				s.Rank = job.Vocab
			}
			got["rank"] = append(got["rank"], float64(s.Rank))
			for j, token := range job.Top[i*k : (i+1)*k] {
				if j >= int(job.Kept[i]) {
					token.Z = negInf
				}
				got["top_ids"] = append(got["top_ids"], float64(token.ID))
				got["top_logprobs"] = append(got["top_logprobs"], s.LogProb(token.Z))
			}
		}
		e.check(t, got)
	})
}

func TestDrawsFollowTheDistribution(t *testing.T) {
	const draws = 20000
	p := []float64{0.5, 0, 0.3, 0.2}
	z, share := make([]float64, len(p)), make([]float64, len(p))
	for v := range p {
		z[v] = math.Log(p[v])
	}
	for seed := range int64(draws) {
		share[draw(z, kernel.Draw{Key: kernel.KeyOf(seed)}, 0).ID] += 1.0 / draws
	}
	assertClose(t, "share", p, share, 0.015) // four standard deviations
	assert.Zero(t, share[1])
}
