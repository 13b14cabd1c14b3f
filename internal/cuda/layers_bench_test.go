//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// qwen is the shape of Qwen2.5-0.5B.
var qwen = attentionShape{14, 2, 64}

const qwenLayers, qwenFeedForward = 24, 4864

// measure times calls that are queued back to back.
func (r *layerRig) measure(b *testing.B, name string, call func() error) {
	b.Run(name, func(b *testing.B) {
		err := errors.Join(call(), r.Sync()) // compiles and allocates
		b.ResetTimer()
		for i := 0; i < b.N && err == nil; i++ { // b.Loop would stop the clock before Sync
			err = call()
		}
		if err := errors.Join(err, r.Sync()); err != nil {
			b.Fatal(err)
		}
	})
}

// BenchmarkLayers times each layer of a training step on 10 prompts of 256 tokens, with 8 completions each.
func BenchmarkLayers(b *testing.B) {
	for name, cfg := range map[string]Config{
		"float32": float32Config, "portable": portableConfig, "fastest": fastestConfig,
	} {
		b.Run(name, func(b *testing.B) { benchmarkLayers(b, newLayerRig(b, open(b, cfg), cfg.OperandType, 0)) })
	}
}

func benchmarkLayers(b *testing.B, r *layerRig) {
	const f32, vocab = kernel.Float32, 50257
	attention, _, _ := r.attentionJob(qwen, groups(10, 256, 9, 31, 55, 84, 120, 173, 220, 256))
	r.measure(b, "Attention", func() error { return r.Attention(attention.AttentionJob) })
	r.measure(b, "AttentionGrad", func() error { return r.AttentionGrad(attention) })

	y, n, hidden := attention.Out, attention.Out.Rows, attention.Out.Cols
	x, dx, gain, dGain := r.matrix(f32, n, hidden), r.matrix(f32, n, hidden), r.random(f32, hidden), r.random(f32, hidden)
	r.measure(b, "Norm", func() error { return r.Norm(kernel.NormJob{Y: y, X: x, Weight: gain, Eps: 1e-5}) })
	r.measure(b, "NormGrad", func() error {
		return r.NormGrad(kernel.NormGradJob{DX: dx, Addend: dx, DWeight: dGain, DY: y, X: x, Weight: gain, Eps: 1e-5})
	})
	r.measure(b, "SumRows", func() error { return r.SumRows(dGain, y) })

	var m [5]kernel.Matrix
	for i := range m {
		m[i] = r.matrix(r.operandType, n, qwenFeedForward)
	}
	r.measure(b, "SwiGLU", func() error { return r.Map(kernel.MapJob{Func: kernel.SwiGLU, Y: m[0], X: m[1], Z: m[2]}) })
	r.measure(b, "SwiGLUGrad", func() error {
		return r.MapGrad(kernel.MapGradJob{Func: kernel.SwiGLU, DX: m[3], DZ: m[4], DY: m[0], X: m[1], Z: m[2]})
	})

	for name, job := range map[string]kernel.MatMulJob{
		"QKV":    {A: y, C: r.matrix(r.operandType, n, qwen.width())},
		"Out":    {A: y, C: dx, Addend: dx},
		"GateUp": {A: y, C: r.matrix(r.operandType, n, 2*qwenFeedForward)},
		"Down":   {A: m[0], C: dx, Addend: dx},
	} {
		job.B, job.TransB = r.matrix(r.operandType, job.C.Cols, job.A.Cols), true
		for _, job.AnyOrder = range []bool{false, true} {
			r.measure(b, fmt.Sprintf("MatMul/%s/AnyOrder=%t", name, job.AnyOrder), func() error { return r.MatMul(job) })
		}
	}

	size := vocab * hidden
	update := kernel.AdamWJob{
		Param: r.random(f32, size), M: r.random(f32, size), V: r.filled(f32, size, r.rng.Float64), Grad: r.random(f32, size),
		Operand: r.random(r.operandType, size), Rate: 1e-4, Beta1: 0.9, Beta2: 0.99, Eps: 1e-8, Decay: 0.1,
		GradScale: 1, Step: 10,
	}
	for _, repeated := range []float64{0, 0.5} {
		ids := r.ids(n, vocab, repeated)
		r.measure(b, fmt.Sprintf("GatherRows/repeated=%g", repeated), func() error {
			return r.GatherRows(dx.Buffer, update.Param, ids, hidden)
		})
		r.measure(b, fmt.Sprintf("ScatterRows/repeated=%g", repeated), func() error {
			return r.ScatterRows(update.Grad, x.Buffer, ids, hidden)
		})
	}
	r.measure(b, "AdamW", func() error { return r.AdamW(update) })
	r.measure(b, "SumSquares", func() error { _, err := r.SumSquares(update.Grad); return err })
}

// BenchmarkDecoding times one position of every layer, without the head, called and replayed.
func BenchmarkDecoding(b *testing.B) {
	backend := open(b, fastestConfig)
	r := newLayerRig(b, backend, backend.operandType, 0)
	for _, size := range [][2]int{{1, 400}, {32, 400}, {64, 400}, {128, 400}, {32, 1600}} {
		rows, position := size[0], size[1]
		d := r.decoder(qwen, qwenLayers, qwenFeedForward, rows, position+kernel.PageSize)
		for i := range d.spans {
			d.spans[i].Position = int32(position)
		}
		replay, err := backend.Record(d.step)
		r.must(err)
		name := fmt.Sprintf("rows=%d/position=%d", rows, position)
		r.measure(b, name+"/called", func() error { return d.step(backend) })
		r.measure(b, name+"/replayed", replay)
	}
}
