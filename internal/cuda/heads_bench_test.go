//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

var modelShapes = []struct {
	name    string
	n, h, v int
}{
	{"gpt2", 8192, 768, 50257},
	{"qwen", 16384, 896, 151936},
	{"llama", 8192, 4096, 128256},
}

// against times a call and its floor by turns, since the card's clock follows its recent load.
func against(b *testing.B, gpu *Backend, name string, floor, call func() error) {
	b.Run(name, func(b *testing.B) {
		timed := func(f func() error) float64 {
			start := time.Now()
			require.NoError(b, errors.Join(f(), gpu.Sync()))
			return float64(time.Since(start))
		}
		timed(floor)
		timed(call)
		var floors, calls []float64
		for b.Loop() {
			floors, calls = append(floors, timed(floor)), append(calls, timed(call))
		}
		median := func(x []float64) float64 { return slices.Sorted(slices.Values(x))[len(x)/2] }
		b.ReportMetric(median(calls), "ns/op")
		b.ReportMetric(median(calls)/median(floors), "floors")
		b.ReportMetric(float64(gpu.Stats().Workspace)/(1<<20), "MiB")
	})
}

func bareProducts(b *testing.B, gpu *Backend, n, h, v, count int) func() error {
	run, err := gpu.BareProducts(n, h, v, count)
	require.NoError(b, err)
	return run
}

func forEachModel(b *testing.B, cfg Config, bench func(b *testing.B, gpu *Backend, n, h, v int)) {
	for _, s := range modelShapes {
		b.Run(s.name, func(b *testing.B) { bench(b, open(b, cfg), s.n, s.h, s.v) })
	}
}

func benchmarkScore(b *testing.B, gpu *Backend, n, h, v int) {
	p, floor := newProblem(b, gpu, n, h, v), bareProducts(b, gpu, n, h, v, 1)
	plain, entropy := p.score(false), p.score(true)
	against(b, gpu, "plain", floor, func() error { return gpu.Score(plain) })
	against(b, gpu, "entropy", floor, func() error { return gpu.Score(entropy) })
}

func benchmarkTrain(b *testing.B, gpu *Backend, n, h, v int) {
	p, floor := newProblem(b, gpu, n, h, v), bareProducts(b, gpu, n, h, v, 3)
	train := func(name string, p *problem, withGradient int, logProbs bool) {
		job, _ := p.train(func(i int, logProb float64) float64 {
			if i >= withGradient {
				return 0
			}
			return math.Exp(logProb + 12) // as much work as a policy's ratio
		})
		job.Entropy, job.LogProbs = true, logProbs // a policy loss always reports the entropy
		against(b, gpu, name, floor, func() error { return gpu.Train(job) })
	}
	train("dense", p, n, false)
	train("entropy_gradient", p, n, true)
	train("rollout", p.with(func(row int) bool { return row%100 < 42 }), n*26/100, false)
	smoothed, _ := p.train(func(int, float64) float64 { return 1 })
	smoothed.Total = true
	against(b, gpu, "label_smoothing", floor, func() error { return gpu.Train(smoothed) })
	p.batch.Workspace = 256 << 20
	train("256MiB", p, n, false)
}

func BenchmarkDistill(b *testing.B) {
	forEachModel(b, fastestConfig, func(b *testing.B, gpu *Backend, n, h, v int) {
		job, floor := newProblem(b, gpu, n, h, v).distill(h, 0), bareProducts(b, gpu, n, h, v, 4)
		for _, job.Mix = range []float64{0, 0.5, 1} {
			against(b, gpu, fmt.Sprint("mix", job.Mix), floor, func() error { return gpu.Distill(job) })
		}
	})
}

func BenchmarkScore(b *testing.B) { forEachModel(b, fastestConfig, benchmarkScore) }
func BenchmarkTrain(b *testing.B) { forEachModel(b, fastestConfig, benchmarkTrain) }

func BenchmarkPortableScore(b *testing.B) { forEachModel(b, portableConfig, benchmarkScore) }
func BenchmarkPortableTrain(b *testing.B) { forEachModel(b, portableConfig, benchmarkTrain) }

func BenchmarkSelect(b *testing.B) {
	forEachModel(b, fastestConfig, func(b *testing.B, gpu *Backend, _, h, v int) {
		for _, n := range []int{1, 64} {
			p, floor := newProblem(b, gpu, n, h, v), bareProducts(b, gpu, n, h, v, 1)
			topK := p.sample(1)
			topK.TopK = 50
			for i, job := range []*kernel.SelectJob{p.sample(1), topK, p.sample(0.9), p.list(20)} {
				name := fmt.Sprintf("N%d/%s", n, []string{"sample", "top_k", "top_p", "top_20"}[i])
				against(b, gpu, name, floor, func() error { return gpu.Select(job) })
			}
			score := p.score(false)
			against(b, gpu, fmt.Sprintf("N%d/score", n), floor, func() error { return gpu.Score(score) })
		}
	})
}

func BenchmarkProject(b *testing.B) {
	forEachModel(b, fastestConfig, func(b *testing.B, gpu *Backend, n, h, v int) {
		p, floor := newProblem(b, gpu, n, h, v), bareProducts(b, gpu, n, h, v, 1)
		shared, perRow := p.project(16), p.project(16)
		perRow.PerRow, perRow.IDs = true, spreadIDs(n*16, v)
		z := kernel.NewHost(kernel.Float32, shared.Z.Len)
		against(b, gpu, "download", floor, func() error { return gpu.Copy(z, shared.Z) })
		for i, job := range []*kernel.ProjectJob{shared, perRow} {
			name := []string{"shared", "per_row"}[i]
			against(b, gpu, name+"/forward", floor, func() error {
				return errors.Join(gpu.Project(job), gpu.Copy(z, job.Z))
			})
			against(b, gpu, name+"/backward", floor, func() error { return gpu.ProjectGrad(job, p.grads) })
		}
	})
}
