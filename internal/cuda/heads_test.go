//go:build gpu

package cuda

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/conformance"
)

// forEachPath runs a test on each way of computing. path is what Stats must then call it.
func forEachPath(t *testing.T, test func(t *testing.T, b *Backend, path string)) {
	t.Run("float32", func(t *testing.T) { test(t, open(t, float32Config), "portable") })
	t.Run("portable", func(t *testing.T) { test(t, open(t, portableConfig), "portable") })
	t.Run("hopper", func(t *testing.T) {
		b := open(t, fastestConfig)
		if b.dev.Major != 9 {
			t.Skipf("the %s is no Hopper card", b.dev.Name)
		}
		test(t, b, "hopper")
	})
}

// pathChecker checks the path of every Score and Train that is aligned for the Hopper kernel.
type pathChecker struct {
	*Backend
	t    *testing.T
	path string
	mu   sync.Mutex // keeps a call and its Stats together
}

func (p *pathChecker) check(b *kernel.Batch, call func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := call()
	if err == nil && !b.Identity && b.H%8 == 0 && (!b.Transposed || b.V%8 == 0) && b.W.Offset%16 == 0 {
		assert.Equal(p.t, p.path, p.Stats().Kernel, "%+v", b.HeadShape)
	}
	return err
}

func (p *pathChecker) Score(job *kernel.ScoreJob) error {
	return p.check(&job.Batch, func() error { return p.Backend.Score(job) })
}

func (p *pathChecker) Train(job *kernel.TrainJob) error {
	return p.check(&job.Batch, func() error { return p.Backend.Train(job) })
}

func TestHeads(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *Backend, path string) {
		conformance.Heads(t, &pathChecker{Backend: b, t: t, path: path})
	})
}

func TestHeadInvariance(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *Backend, _ string) { conformance.HeadInvariance(t, b) })
}

// problem is a head with random operands, too large for the oracle. Their
// values are the same in any precision.
type problem struct {
	tb    testing.TB
	b     *Backend
	batch kernel.Batch
	grads kernel.HeadGrads
}

func newProblem(tb testing.TB, b *Backend, n, h, v int) *problem {
	p := &problem{tb: tb, b: b}
	p.batch = kernel.Batch{
		HeadShape: kernel.HeadShape{FullType: kernel.Float32, H: h, V: v, Vocab: v, Scale: 1},
		X:         p.random(b.operandType, n*h, 1), W: p.random(b.operandType, v*h, 2/math.Sqrt(float64(h))),
		InvTemp: slices.Repeat([]float64{1}, n), Targets: spreadIDs(n, v),
	}
	for i := range n {
		p.batch.Live = append(p.batch.Live, int32(i))
	}
	p.grads = kernel.HeadGrads{DX: p.random(kernel.Float32, n*h, 1), DW: p.random(kernel.Float32, v*h, 1)}
	return p
}

func (p *problem) random(t kernel.DType, n int, deviation float64) kernel.Buffer {
	rounded, err := p.b.random(kernel.BFloat16, n, deviation)
	require.NoError(p.tb, err)
	defer p.b.Free(rounded)
	buf, err := p.b.Alloc(t, n)
	require.NoError(p.tb, err)
	require.NoError(p.tb, p.b.Copy(buf, rounded))
	return buf
}

// with returns the problem with only some of its rows live.
func (p problem) with(live func(row int) bool) *problem {
	all := p.batch
	p.batch.Live, p.batch.Targets = nil, nil
	for i, row := range all.Live {
		if live(int(row)) {
			p.batch.Live, p.batch.Targets = append(p.batch.Live, row), append(p.batch.Targets, all.Targets[i])
		}
	}
	p.batch.InvTemp = all.InvTemp[:len(p.batch.Live)]
	return &p
}

func (p *problem) score(entropy bool) *kernel.ScoreJob {
	return &kernel.ScoreJob{Batch: p.batch, Entropy: entropy, Moments: make([]kernel.Moments, len(p.batch.Live))}
}

// train differentiates Σ weight·logprob, and leaves each live row's log-probability in logProbs.
func (p *problem) train(weight func(i int, logProb float64) float64) (job *kernel.TrainJob, logProbs []float32) {
	rows, err := p.b.BlockRows(p.batch.HeadShape, kernel.TrainPass, p.batch.Workspace)
	require.NoError(p.tb, err)
	logProbs = make([]float32, len(p.batch.Live))
	job = &kernel.TrainJob{Batch: p.batch, Grads: p.grads, Divisible: true}
	for end := 0; end < len(logProbs); job.Ends = append(job.Ends, end) {
		end = min(end+rows, len(logProbs))
	}
	job.Differentiate = func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) error {
		for r, m := range moments {
			logProb := m.LogProb(m.Target)
			g := weight(first+r, logProb)
			logProbs[first+r] = float32(logProb)
			logitGrads[r] = kernel.LogitGrad{LogSumExp: m.LogSumExp(), Target: g, Prob: -g}
		}
		return nil
	}
	return job, logProbs
}

func (p *problem) sample(topP float64) *kernel.SelectJob {
	n := len(p.batch.Live)
	job := &kernel.SelectJob{
		Batch: p.batch, TopP: slices.Repeat([]float64{topP}, n), Selections: make([]kernel.Selection, n),
	}
	for i := range n {
		job.Draws = append(job.Draws, kernel.Draw{Key: kernel.KeyOf(int64(i))})
	}
	return job
}

func (p *problem) list(k int) *kernel.SelectJob {
	n := len(p.batch.Live)
	return &kernel.SelectJob{
		Batch: p.batch, Rank: true, K: k, Top: make([]kernel.Token, n*k), Selections: make([]kernel.Selection, n),
	}
}

func (p *problem) project(k int) *kernel.ProjectJob {
	z := p.random(kernel.Float32, p.batch.X.Len/p.batch.H*k, 1)
	return &kernel.ProjectJob{Batch: p.batch, K: k, IDs: spreadIDs(k, p.batch.V), Z: z}
}

func spreadIDs(n, vocab int) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = int32(i * 7919 % vocab)
	}
	return ids
}

func assertWithin(t *testing.T, name string, want, got []float32, tolerance float64) {
	t.Helper()
	require.Len(t, got, len(want), name)
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			t.Errorf("%s[%d] = %g, want %g within %g", name, i, got[i], want[i], tolerance)
			return
		}
	}
}

func largest(values []float32) float64 { return float64(max(slices.Max(values), -slices.Min(values))) }

// The conformance suite has too few tiles to give a multiprocessor more than one,
// or to divide a block. The float32 path, which has neither notion, is the reference here.
func TestManyTiles(t *testing.T) {
	reference := open(t, float32Config)
	for name, edit := range map[string]func(*problem){
		"plain":        func(*problem) {},
		"transposed":   func(p *problem) { p.batch.Transposed = true },
		"softcap":      func(p *problem) { p.batch.Softcap = 5 },
		"small_blocks": func(p *problem) { p.batch.Workspace = 12 << 20 },
		"masked":       func(p *problem) { *p = *p.with(func(row int) bool { return row%11 != 0 }) },
		"unsafe_guess": func(p *problem) { // every other target is 100 below the largest logits
			p.batch.Bias = upload(p.tb, p.b, kernel.Float32, slices.Repeat([]float32{0, 100}, p.batch.V/2))
		},
		"bias": func(p *problem) {
			p.batch.Bias, p.grads.DBias = p.random(kernel.Float32, p.batch.V, 1), p.random(kernel.Float32, p.batch.V, 1)
		},
	} {
		run := func(t *testing.T, b *Backend, dense bool) map[string][]float32 {
			p := newProblem(t, b, 2400, 4096+8, 5000)
			p.batch.Vocab -= 3
			p.batch.Targets = spreadIDs(len(p.batch.Live), p.batch.Vocab)
			edit(p)
			score := p.score(true)
			require.NoError(t, b.Score(score))
			train, logProbs := p.train(func(i int, _ float64) float64 { return float64(i%5 - 2) })
			train.Dense = dense
			require.NoError(t, b.Train(train))
			out := map[string][]float32{
				"trained": logProbs, "DX": download(t, b, p.grads.DX), "DW": download(t, b, p.grads.DW),
			}
			if p.grads.DBias.Present() {
				out["DBias"] = download(t, b, p.grads.DBias)
			}
			for _, m := range score.Moments {
				out["scored"] = append(out["scored"], float32(m.LogProb(m.Target)))
				out["entropy"] = append(out["entropy"], float32(m.Entropy()))
			}
			return out
		}
		for i := range 4 {
			cfg, dense := []Config{fastestConfig, portableConfig}[i/2], i%2 == 1
			t.Run(fmt.Sprint(name, "/portable=", cfg.Portable, "/dense=", dense), func(t *testing.T) {
				b := open(t, cfg)
				want, got := run(t, reference, dense), run(t, b, dense)
				for tensor, again := range run(t, b, dense) {
					tolerance := 1e-4
					if tensor[0] == 'D' {
						tolerance = 1e-2 * largest(want[tensor])
					}
					assertWithin(t, tensor, want[tensor], got[tensor], tolerance)
					assertWithin(t, tensor+" of a second run", got[tensor], again, 0)
				}
			})
		}
	}
}

// TestEveryHeadKernel is small enough for compute-sanitizer (see docs/cuda.md), yet
// has several blocks, segments and tiles to a multiprocessor. The passes check one another.
func TestEveryHeadKernel(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *Backend, path string) {
		whole := newProblem(t, b, 600, 72, 9003)
		whole.batch.Bias = whole.random(kernel.Float32, 9003, 1)
		whole.grads.DBias = whole.random(kernel.Float32, 9003, 1)
		whole.batch.Workspace = 12 << 20
		for _, p := range []*problem{whole, whole.with(func(row int) bool { return row%100 == 0 })} {
			sample := p.sample(1)
			require.NoError(t, b.Select(sample))
			assert.Equal(t, path, b.Stats().Kernel)
			var sampled []float32
			for i, s := range sample.Selections {
				p.batch.Targets[i], sampled = s.Drawn.ID, append(sampled, float32(s.LogProb(s.Drawn.Z)))
			}
			score := p.score(true)
			require.NoError(t, b.Score(score))
			for i, m := range score.Moments {
				require.InDelta(t, sampled[i], m.LogProb(m.Target), 2e-5, "row %d", i)
			}

			var dw [3][]float32
			for i := range dw {
				train, logProbs := p.train(func(i int, _ float64) float64 { return float64(i % 3) })
				train.LogProbs, train.Dense = i == 1, i == 2
				require.NoError(t, b.Train(train))
				assertWithin(t, "logprob", sampled, logProbs, 2e-5)
				dw[i] = download(t, b, p.grads.DW)
			}
			assertWithin(t, "DW by the other route", dw[0], dw[1], 1e-2*largest(dw[0]))
			assertWithin(t, "DW of a dense job", dw[0], dw[2], 0)

			itself := p.distill(72, 0.5)
			itself.Teacher = itself.Student
			require.NoError(t, b.Distill(itself))
			assert.InDelta(t, 0, slices.Max(itself.Divergences), 2e-5)
		}

		p := whole.with(func(row int) bool { return row%100 == 1 })
		top := p.list(3)
		top.Draws = p.sample(1).Draws
		top.TopP = slices.Repeat([]float64{0.9}, len(p.batch.Live))
		for _, top.TopK = range []int{0, 50} {
			require.NoError(t, b.Select(top))
		}
		for _, perRow := range []bool{false, true} {
			job := p.project(1)
			job.PerRow, job.IDs = perRow, slices.Repeat([]int32{top.Top[0].ID}, 600)
			if !perRow {
				job.IDs = job.IDs[:1]
			}
			require.NoError(t, b.Project(job))
			assert.InDelta(t, top.Top[0].Z, download(t, b, job.Z)[1], 2e-5)
			require.NoError(t, b.ProjectGrad(job, p.grads))
		}
	})
}

// One block holds more than 2³¹ logits. All are 0 but one, in the last row.
func TestBlockPast32Bits(t *testing.T) {
	const n, h, v, token = 14136, 8, 151936, 7
	forEachPath(t, func(t *testing.T, b *Backend, path string) {
		p := newProblem(t, b, n, h, v)
		x, w := make([]float32, n*h), make([]float32, v*h)
		x[(n-1)*h], w[token*h] = 1, 1
		p.batch.X, p.batch.W = upload(t, b, b.operandType, x), upload(t, b, b.operandType, w)
		p.batch.Targets, p.batch.Workspace = slices.Repeat([]int32{token}, n), 13<<30
		job, logProbs := p.train(func(int, float64) float64 { return 1 })
		require.Len(t, job.Ends, 1)
		require.NoError(t, b.Train(job))
		assert.Equal(t, path, b.Stats().Kernel)

		want := slices.Repeat([]float32{-11.93121466}, n)
		want[n-1] = -10.93122597
		assertWithin(t, "logprob", want, logProbs, 2e-5)
		dw := download(t, b, p.grads.DW)
		assert.InEpsilon(t, 1, download(t, b, p.grads.DX)[(n-1)*h], 1e-2)
		assert.InEpsilon(t, 1, dw[token*h], 1e-2)
		assert.InEpsilon(t, -1.0/v, dw[(v-1)*h], 1e-2)
	})
}

func TestNothingIsAllocatedOnceAShapeHasRun(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *Backend, _ string) {
		whole := newProblem(t, b, 600, 64, 9000)
		projection := whole.project(16)
		step := func(every int) {
			p := whole.with(func(row int) bool { return row%every == 0 })
			train, _ := p.train(func(i int, _ float64) float64 { return float64(1 + i%every) })
			projection.Batch = p.batch
			require.NoError(t, b.Score(p.score(true)))
			require.NoError(t, b.Train(train))
			require.NoError(t, b.Select(p.sample(0.9)))
			require.NoError(t, b.Select(p.list(20)))
			require.NoError(t, b.Project(projection))
			require.NoError(t, b.ProjectGrad(projection, p.grads))
		}
		step(9)
		before := b.Stats()
		for i := range 60 {
			step(1 + i%4)
		}
		assert.Equal(t, before.Allocations, b.Stats().Allocations)
		assert.Equal(t, before.Compilations, b.Stats().Compilations)
	})
}

func TestDefaultWorkspaceIsBounded(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *Backend, _ string) {
		p := newProblem(t, b, 20000, 16, 151936)
		require.NoError(t, b.Score(p.score(true)))
		assert.LessOrEqual(t, b.Stats().Workspace, 64<<20)
		require.NoError(t, b.Select(p.sample(1)))
		assert.LessOrEqual(t, b.Stats().Workspace, 64<<20)
		train, _ := p.train(func(int, float64) float64 { return 1 })
		require.NoError(t, b.Train(train))
		assert.LessOrEqual(t, b.Stats().Workspace, 1<<30)
	})
}
