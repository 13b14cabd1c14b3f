package cpu_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

// measure times a call. Its best time is the one that other load disturbs
// least, and is also given as a share of the FMA peak.
func measure(b *testing.B, backend *cpu.Backend, multiplyAdds float64, call func() error) {
	require.NoError(b, call())
	b.ReportAllocs()
	best := time.Duration(math.MaxInt64)
	for b.Loop() {
		start := time.Now()
		if err := call(); err != nil {
			b.Fatal(err)
		}
		best = min(best, time.Since(start))
	}
	b.ReportMetric(float64(best.Nanoseconds())/1e3, "best-µs")
	if multiplyAdds > 0 {
		var peak float64
		for range 20 {
			peak = max(peak, backend.PeakFLOPS(2*time.Millisecond))
		}
		b.ReportMetric(100*2*multiplyAdds/best.Seconds()/peak, "best-%peak")
	}
}

func benchmarkVariants(b *testing.B, run func(*testing.B, *cpu.Backend)) {
	for _, operandType := range precisions {
		for _, name := range cpu.Variants(operandType) {
			backend, err := cpu.NewVariant(name, operandType)
			require.NoError(b, err)
			b.Run(name+"/"+operandType.String(), func(b *testing.B) { run(b, backend) })
		}
	}
}

// benchmarkHeads times the call that prepare returns, which does so many products.
func benchmarkHeads(b *testing.B, products float64,
	prepare func(*testing.B, *cpu.Backend, *operands, kernel.Batch) func() error) {
	benchmarkVariants(b, func(b *testing.B, backend *cpu.Backend) {
		for _, layout := range []string{"VxH", "HxV"} {
			for _, size := range [][3]int{
				{1024, 256, 32000}, {512, 768, 50257}, {1, 576, 49152}, {8, 576, 49152}, {32, 576, 49152}, {1024, 128, 4096},
				{1024, 128, 50257},
			} {
				n, h, v := size[0], size[1], size[2]
				b.Run(fmt.Sprintf("%s/N=%d,H=%d,V=%d", layout, n, h, v), func(b *testing.B) {
					o, shape := operandsFor(backend, kernel.NewHost), headShape(kernel.Float32, h, v)
					shape.Transposed = layout == "HxV"
					measure(b, backend, products*float64(n*h)*float64(v), prepare(b, backend, o, o.batch(shape, n)))
				})
			}
		}
	})
}

func BenchmarkScore(b *testing.B) {
	benchmarkHeads(b, 1, func(_ *testing.B, backend *cpu.Backend, _ *operands, batch kernel.Batch) func() error {
		job := scoreJob(batch)
		return func() error { return backend.Score(job) }
	})
}

func BenchmarkSample(b *testing.B) {
	benchmarkHeads(b, 1, func(_ *testing.B, backend *cpu.Backend, _ *operands, batch kernel.Batch) func() error {
		job := sampleJob(batch)
		return func() error { return backend.Select(job) }
	})
}

func BenchmarkTrain(b *testing.B) {
	benchmarkHeads(b, 3, func(b *testing.B, backend *cpu.Backend, o *operands, batch kernel.Batch) func() error {
		job := o.trainJob(b, backend, batch, everyRow)
		return func() error { return backend.Train(job) }
	})
}

// BenchmarkTrainSparse gives a gradient to five runs of rows in eight.
func BenchmarkTrainSparse(b *testing.B) {
	benchmarkHeads(b, 1+2*5.0/8, func(b *testing.B, backend *cpu.Backend, o *operands, batch kernel.Batch) func() error {
		job := o.trainJob(b, backend, batch, func(row int) bool { return row/7%8 < 5 })
		return func() error { return backend.Train(job) }
	})
}

func BenchmarkMatMul(b *testing.B) {
	benchmarkVariants(b, func(b *testing.B, backend *cpu.Backend) {
		for _, c := range []struct {
			m, n, k        int
			transA, transB bool
		}{
			{1024, 704, 128, false, true}, {1024, 128, 704, false, false}, {704, 128, 1024, true, false},
			{1024, 128, 128, false, true}, {128, 128, 1024, true, false}, {1024, 352, 128, false, false},
			{1024, 1024, 1024, false, true}, {1024, 1024, 1024, true, false}, {64, 192, 64, false, true},
			{1, 2048, 768, false, true},
		} {
			b.Run(fmt.Sprintf("M=%d,N=%d,K=%d,transA=%t,transB=%t", c.m, c.n, c.k, c.transA, c.transB), func(b *testing.B) {
				job := operandsFor(backend, kernel.NewHost).matMulJob(c.m, c.n, c.k, c.transA, c.transB)
				measure(b, backend, float64(c.m*c.n)*float64(c.k), func() error { return backend.MatMul(job) })
			})
		}
	})
}

// BenchmarkLinear takes rows through the four matrices of a layer of SmolLM2-135M.
// A few rows go through enough layers for the weights to come from memory, as in decoding.
func BenchmarkLinear(b *testing.B) {
	benchmarkVariants(b, func(b *testing.B, backend *cpu.Backend) {
		run := func(pass string, rows, layers int, job func(o *operands, in, out int) kernel.MatMulJob) {
			b.Run(fmt.Sprintf("%s/rows=%d", pass, rows), func(b *testing.B) {
				var jobs []kernel.MatMulJob
				o, weights := operandsFor(backend, kernel.NewHost), 0
				for _, size := range slices.Repeat([][2]int{{576, 960}, {576, 576}, {576, 3072}, {1536, 576}}, layers) {
					jobs, weights = append(jobs, job(o, size[0], size[1])), weights+size[0]*size[1]
				}
				measure(b, backend, float64(rows)*float64(weights), func() (err error) {
					for _, job := range jobs {
						err = errors.Join(err, backend.MatMul(job))
					}
					return err
				})
			})
		}
		for _, rows := range []int{1, 2, 4, 8, 12, 16, 32, 48, 64} {
			run("decode", rows, 24, func(o *operands, in, out int) kernel.MatMulJob {
				return o.matMulJob(rows, out, in, false, true)
			})
		}
		for _, rows := range []int{256, 1680} {
			run("forward", rows, 1, func(o *operands, in, out int) kernel.MatMulJob {
				return o.matMulJob(rows, out, in, false, true)
			})
			run("inputGrad", rows, 1, func(o *operands, in, out int) kernel.MatMulJob {
				return o.matMulJob(rows, in, out, false, false)
			})
			run("weightGrad", rows, 1, func(o *operands, in, out int) kernel.MatMulJob {
				return o.matMulJob(out, in, rows, true, false)
			})
		}
	})
}

func BenchmarkLayers(b *testing.B) {
	const rows, width, inner = 1024, 128, 352
	benchmarkVariants(b, func(b *testing.B, backend *cpu.Backend) {
		run := func(name string, call func() error) { b.Run(name, func(b *testing.B) { measure(b, backend, 0, call) }) }
		o, shape := operandsFor(backend, kernel.NewHost), attentionShape{4, 4, 32}
		for _, positions := range []int{16, 64, 128} {
			job := o.attentionJob(shape, 0, rows/positions, positions)
			size := fmt.Sprintf("/B=%d,T=%d,heads=4x32", rows/positions, positions)
			run("Attention"+size, func() error { return backend.Attention(job.AttentionJob) })
			run("AttentionGrad"+size, func() error { return backend.AttentionGrad(job) })
		}
		packed := o.attentionJob(attentionShape{9, 3, 64}, 64, 8, 48)
		run("Attention/prefix=64,B=8,T=48,heads=9x64", func() error { return backend.Attention(packed.AttentionJob) })
		run("AttentionGrad/prefix=64,B=8,T=48,heads=9x64", func() error { return backend.AttentionGrad(packed) })
		small, large := o.cachedJob(shape, 64, 1, 32), o.cachedJob(attentionShape{9, 3, 64}, 8, 1, 256)
		run("CachedAttention/B=64,T=32,heads=4x32", func() error { return backend.CachedAttention(small) })
		run("CachedAttention/B=8,T=256,heads=9x64", func() error { return backend.CachedAttention(large) })
		for _, name := range []string{"RMSNorm", "LayerNorm"} {
			forward, backward := o.normJobs(rows, width, name == "LayerNorm")
			run(name+"/1024x128", func() error { return backend.Norm(forward) })
			run(name+"Grad/1024x128", func() error { return backend.NormGrad(backward) })
		}
		for i, name := range []string{"GELU", "GELUTanh", "SiLU", "ReLU", "SwiGLU"} {
			forward, backward := o.mapJobs(kernel.GELU+kernel.Func(i), rows, inner)
			run(name+"/1024x352", func() error { return backend.Map(forward) })
			run(name+"Grad/1024x352", func() error { return backend.MapGrad(backward) })
		}
		adam := o.adamWJob(1 << 20)
		run("AdamW/1048576", func() error { return backend.AdamW(adam) })
	})
}

func BenchmarkProject(b *testing.B) {
	const n, h, v = 1024, 768, 8192
	benchmarkVariants(b, func(b *testing.B, backend *cpu.Backend) {
		o := operandsFor(backend, kernel.NewHost)
		batch := o.batch(headShape(kernel.Float32, h, v), n)
		grads := kernel.HeadGrads{DX: o.floats(n * h), DW: o.floats(v * h)}
		for _, k := range []int{4, 1024} {
			job := &kernel.ProjectJob{Batch: batch, K: k, IDs: batch.Targets[:k], Z: o.floats(n * k)}
			size, work := fmt.Sprintf("/N=%d,H=%d,K=%d", n, h, k), float64(n*h*k)
			b.Run("forward"+size, func(b *testing.B) { measure(b, backend, work, func() error { return backend.Project(job) }) })
			b.Run("backward"+size, func(b *testing.B) {
				measure(b, backend, 2*work, func() error { return backend.ProjectGrad(job, grads) })
			})
		}
	})
}
