//go:build gpu

package cuda

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// The conformance suite has too few tiles for a long merge, and too few rows to change a product's kernel.
func TestEveryPassGivesTheSameBits(t *testing.T) {
	for name, edit := range map[string]func(*problem){
		"plain":      func(*problem) {},
		"transposed": func(p *problem) { p.batch.Transposed = true },
		"softcap":    func(p *problem) { p.batch.Softcap, p.batch.Bias = 5, p.random(kernel.Float32, p.batch.V, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachPath(t, func(t *testing.T, b *Backend, _ string) {
				p := newProblem(t, b, 2100, 576, 90000)
				p.batch.Vocab -= 3
				p.batch.Targets = spreadIDs(2100, p.batch.Vocab)
				p.batch.InvTemp = slices.Repeat([]float64{1 / 0.7}, 2100)
				edit(p)
				p.checkBits(t)
			})
		})
	}
}

func (p *problem) checkBits(t *testing.T) {
	sample, want := p.sample(1), map[int32]float64{}
	require.NoError(t, p.b.Select(sample))
	for i, s := range sample.Selections {
		p.batch.Targets[i], want[int32(i)] = s.Drawn.ID, s.LogProb(s.Drawn.Z)
	}
	allFiltered := p.sample(0.9)
	require.NoError(t, p.b.Select(allFiltered))
	for _, every := range []int{1, 7, 33, 700, 2100} {
		few := p.with(func(row int) bool { return row%every == every/2 })
		slices.Reverse(few.batch.Live)
		slices.Reverse(few.batch.Targets)
		for _, few.batch.Workspace = range []int{0, 40 << 20} {
			check := func(pass string, i int, logProb float64) {
				require.Equal(t, want[few.batch.Live[i]], logProb, "%s of every %d rows in %d bytes", pass, every,
					few.batch.Workspace)
			}
			score, filtered := few.score(every > 1), few.sample(0.9)
			for i, row := range few.batch.Live {
				filtered.Draws[i] = allFiltered.Draws[row]
			}
			require.NoError(t, p.b.Score(score))
			require.NoError(t, p.b.Select(filtered))
			for i, m := range score.Moments {
				check("Score", i, m.LogProb(m.Target))
				check("top-p", i, filtered.Selections[i].Full.LogProb(filtered.Selections[i].Full.Target))
				require.Equal(t, allFiltered.Selections[few.batch.Live[i]], filtered.Selections[i],
					"top-p of every %d rows", every)
			}
			train, _ := few.train(func(i int, logProb float64) float64 {
				check("Train", i, logProb)
				return 1
			})
			train.Entropy = true
			require.NoError(t, p.b.Train(train))
		}
	}
}

// Filters on a real vocabulary, against a sort of the device's own logits. At a
// low gain, one bin of the search holds more tokens than it has room for.
func TestFiltersOnALargeVocabulary(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *Backend, _ string) {
		const n, v = 3, 151936
		p := newProblem(t, b, n, 64, v)
		p.batch.InvTemp = []float64{0.01, 0.5, 3}
		all := p.list(v)
		require.NoError(t, b.Select(all))
		for _, topK := range []int{0, 1, 50, 594, 5000} {
			for _, topP := range []float64{1, 0.9, 0.1} {
				job := p.sample(topP)
				job.TopK, job.K, job.Top = topK, 20, make([]kernel.Token, n*20)
				require.NoError(t, b.Select(job))
				for i, got := range job.Selections {
					sorted, name := all.Top[i*v:][:v], fmt.Sprint("row ", i, ", top-k ", topK, ", top-p ", topP)
					logSumExp, drawn := drawOnHost(sorted[:cmp.Or(topK, v)], topP, job.Draws[i].Key)
					assert.InDelta(t, logSumExp, got.LogSumExp(), 1e-4, name) // a token more or less is within this
					assert.Equal(t, drawn, got.Drawn, name)
					assert.Equal(t, sorted[:20], job.Top[i*20:][:20], name)
				}
			}
		}
	})
}

func drawOnHost(sorted []kernel.Token, topP float64, key uint64) (logSumExp float64, drawn kernel.Token) {
	var total, kept float64
	for _, token := range sorted {
		total += math.Exp(token.Z)
	}
	best := math.Inf(-1)
	for _, token := range sorted {
		if topP < 1 && kept > topP*total {
			break
		}
		kept += math.Exp(token.Z)
		if noisy := token.Z + kernel.Gumbel(kernel.NoiseBits(key, int(token.ID))); noisy > best {
			best, drawn = noisy, token
		}
	}
	return math.Log(kept), drawn
}

func (p *problem) distill(teacherH int, mix float64) *kernel.DistillJob {
	n := len(p.batch.Live)
	job := &kernel.DistillJob{Student: p.batch, Mix: mix, Grads: p.grads, Weight: 1, Divergences: make([]float64, n)}
	job.Student.Targets = nil
	job.Teacher = job.Student
	job.Teacher.H = teacherH
	job.Teacher.X = p.random(p.b.operandType, p.batch.X.Len/p.batch.H*teacherH, 1.1)
	job.Teacher.W = p.random(p.b.operandType, p.batch.V*teacherH, 1/math.Sqrt(float64(teacherH)))
	return job
}

// Several parts to a block, and several blocks, against the float32 path in one block.
func TestDistillInManyBlocks(t *testing.T) {
	for _, mix := range []float64{0, 0.5, 1} {
		run := func(b *Backend, workspace int) (divergences, dx, dw []float32) {
			p := newProblem(t, b, 1500, 136, 9003).with(func(row int) bool { return row%11 != 0 })
			p.batch.Workspace = workspace
			job := p.distill(72, mix)
			require.NoError(t, b.Distill(job))
			for _, d := range job.Divergences {
				divergences = append(divergences, float32(d))
			}
			return divergences, download(t, b, p.grads.DX), download(t, b, p.grads.DW)
		}
		want, wantDX, wantDW := run(open(t, float32Config), 0)
		got, dx, dw := run(open(t, fastestConfig), 30<<20)
		assertWithin(t, "divergence", want, got, 1e-4)
		assertWithin(t, "DX", wantDX, dx, 1e-2*largest(wantDX))
		assertWithin(t, "DW", wantDW, dw, 1e-2*largest(wantDW))
	}
}
