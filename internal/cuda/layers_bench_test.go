//go:build gpu

package cuda

import (
	"fmt"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// BenchmarkLayers times each layer of a decoder with H 384, 6 heads, a
// feed-forward width of 1024 and V 50257, on 64 sequences of 256 positions.
// Calls are queued back to back, as in a training step.
func BenchmarkLayers(b *testing.B) {
	for _, narrow := range []kernel.DType{kernel.BFloat16, kernel.Float32} {
		b.Run(narrow.String(), func(b *testing.B) {
			benchmarkLayers(b, newLayerRig(b, openForLayers(b, narrow), narrow, 0))
		})
	}
}

func benchmarkLayers(b *testing.B, r *layerRig) {
	const (
		sequences, length, hidden, feedForward, vocab = 64, 256, 384, 1024, 50257

		n   = sequences * length
		f32 = kernel.Float32
	)
	measure := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			err := call() // compiles and allocates
			if err == nil {
				err = r.Sync()
			}
			b.ResetTimer()
			for i := 0; i < b.N && err == nil; i++ { // b.Loop would stop the clock before Sync
				err = call()
			}
			if err == nil {
				err = r.Sync()
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}

	x, dy, dx, residual := r.random(f32, n*hidden), r.random(f32, n*hidden), r.random(f32, n*hidden), r.random(f32, n*hidden)
	y, gain, dGain := r.random(r.narrow, n*hidden), r.random(f32, hidden), r.random(f32, hidden)
	measure("RMSNorm", func() error { return r.RMSNorm(y, x, gain, 1e-5) })
	measure("RMSNormGrad", func() error {
		return r.RMSNormGrad(kernel.RMSNormGradJob{DX: dx, DWeight: dGain, DY: dy, X: x, Weight: gain, Addend: residual, Eps: 1e-5})
	})

	gateUp, dGateUp, gated := r.random(r.narrow, 2*n*feedForward), r.random(r.narrow, 2*n*feedForward), r.random(r.narrow, n*feedForward)
	measure("SwiGLU", func() error { return r.SwiGLU(gated, gateUp, feedForward) })
	measure("SwiGLUGrad", func() error { return r.SwiGLUGrad(dGateUp, gated, gateUp, feedForward) })

	shape := kernel.AttentionShape{Heads: 6, KVHeads: 6, HeadDim: 64, Theta: 1e4}
	attention := r.attentionJob(shape, sequences, length)
	dQKV, cache := r.random(r.narrow, attention.QKV.Len), r.random(r.narrow, n*shape.CacheWidth())
	measure("Attention", func() error { return r.Attention(attention) })
	measure("AttentionGrad", func() error { return r.AttentionGrad(attention, dQKV, y) })
	for _, newRows := range []int{length, 1} {
		job := kernel.CachedAttentionJob{AttentionShape: shape, Cache: cache}
		for i := range int32(n) {
			if int(i%length) >= length-newRows {
				job.Rows = append(job.Rows, kernel.CacheRow{Start: i - i%length, Slot: i})
			}
		}
		job.QKV, job.Out = attention.QKV.Slice(0, len(job.Rows)*shape.QKVWidth()), attention.Out.Slice(0, len(job.Rows)*hidden)
		measure(fmt.Sprintf("CachedAttention/rows=%d", len(job.Rows)), func() error { return r.CachedAttention(job) })
	}

	weight, dWeight := r.random(r.narrow, 2*feedForward*hidden), r.random(f32, 2*feedForward*hidden)
	product := func(name string, job kernel.MatMulJob) {
		job.A, job.B, job.C = job.A.Slice(0, job.M*job.K), job.B.Slice(0, job.K*job.N), job.C.Slice(0, job.M*job.N)
		measure(fmt.Sprintf("MatMul/%s/%dx%dx%d", name, job.M, job.N, job.K), func() error { return r.MatMul(job) })
	}
	for _, out := range []int{shape.QKVWidth(), 2 * feedForward} {
		product("Forward", kernel.MatMulJob{M: n, N: out, K: hidden, A: y, B: weight, TransB: true, C: dGateUp})
		product("DInput", kernel.MatMulJob{M: n, N: hidden, K: out, A: gateUp, B: weight, C: dx})
		product("DWeight", kernel.MatMulJob{M: out, N: hidden, K: n, A: gateUp, TransA: true, B: y, C: dWeight})
	}
	for _, in := range []int{hidden, feedForward} {
		product("Residual", kernel.MatMulJob{M: n, N: hidden, K: in, A: gateUp, B: weight, TransB: true, C: dx, Addend: residual})
		product("ResidualInPlace", kernel.MatMulJob{M: n, N: hidden, K: in, A: gateUp, B: weight, TransB: true, C: dx, Addend: dx})
		product("DInput", kernel.MatMulJob{M: n, N: in, K: hidden, A: y, B: weight, C: dGateUp})
		product("DWeight", kernel.MatMulJob{M: hidden, N: in, K: n, A: y, TransA: true, B: gateUp, C: dWeight})
	}

	const size = vocab * hidden
	update := kernel.AdamWJob{
		Param: r.random(f32, size), M: r.random(f32, size), V: r.filled(f32, size, r.rng.Float64), Grad: r.random(f32, size),
		Narrow: r.random(r.narrow, size), Rate: 1e-4, Beta1: 0.9, Beta2: 0.99, Eps: 1e-8, Decay: 0.1, GradScale: 1, Step: 10,
	}
	for _, repeated := range []float64{0, 0.5} {
		ids := r.ids(n, vocab, repeated)
		measure(fmt.Sprintf("GatherRows/repeated=%g", repeated), func() error { return r.GatherRows(dx, update.Param, ids, hidden) })
		measure(fmt.Sprintf("ScatterRows/repeated=%g", repeated), func() error { return r.ScatterRows(update.Grad, dy, ids, hidden) })
	}
	measure("AdamW", func() error { return r.AdamW(update) })
	for _, buf := range []kernel.Buffer{gain, update.Grad} {
		measure(fmt.Sprintf("SumSquares/%d", buf.Len), func() error { _, err := r.SumSquares(buf); return err })
	}
}
