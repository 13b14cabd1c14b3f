package nn

import (
	"cmp"

	"github.com/logitless/logitless/internal/kernel"
)

// The passes below list their kernels inside cmp.Or, which runs them all in order
// and returns the first error. What follows a failure is wasted but harmless.

// activations are what one layer computes for some rows. The residual stream
// (input, middle, output) is wide and the rest narrow.
type activations struct {
	rows                             int
	input, normed, qkv, attended     kernel.Buffer
	middle, mlpNormed, gateUp, gated kernel.Buffer
	output                           kernel.Buffer
}

// activations makes room for a layer that updates the residual stream in place.
func (m *Model) activations(memory *allocator, rows int) activations {
	c := &m.cfg
	stream, normed := memory.take(kernel.Float32, rows*c.Hidden), memory.take(m.narrow, rows*c.Hidden)
	return activations{
		rows: rows, input: stream, middle: stream, output: stream, normed: normed, mlpNormed: normed,
		qkv:      memory.take(m.narrow, rows*c.attention().QKVWidth()),
		attended: memory.take(m.narrow, rows*c.attention().OutWidth()),
		gateUp:   memory.take(m.narrow, rows*2*c.FeedForward),
		gated:    memory.take(m.narrow, rows*c.FeedForward),
	}
}

// first returns the part of a that holds its first n rows.
func (a activations) first(n int) activations {
	for _, b := range [...]*kernel.Buffer{&a.input, &a.normed, &a.qkv, &a.attended, &a.middle, &a.mlpNormed, &a.gateUp, &a.gated, &a.output} {
		*b = b.Slice(0, b.Len/a.rows*n)
	}
	a.rows = n
	return a
}

// linear sets y = x·weightᵀ + addend.
func (m *Model) linear(y, x, weight, addend kernel.Buffer, rows int) error {
	return m.backend.MatMul(kernel.MatMulJob{M: rows, N: y.Len / rows, K: x.Len / rows, A: x, B: weight, TransB: true, C: y, Addend: addend})
}

// linearGrad sets dx = dy·weight and dWeight = dyᵀ·x.
func (m *Model) linearGrad(dx, dWeight, dy, x, weight kernel.Buffer, rows int) error {
	outputs, inputs := dy.Len/rows, x.Len/rows
	return cmp.Or(
		m.backend.MatMul(kernel.MatMulJob{M: outputs, N: inputs, K: rows, A: dy, TransA: true, B: x, C: dWeight}),
		m.backend.MatMul(kernel.MatMulJob{M: rows, N: inputs, K: outputs, A: dy, B: weight, C: dx}),
	)
}

// layer goes from a.input to a.output. attend goes from a.qkv to a.attended, which
// is all that differs between training and generation.
func (m *Model) layer(w layerWeights, a *activations, attend func() error) error {
	var none kernel.Buffer
	return cmp.Or(
		m.backend.RMSNorm(a.normed, a.input, w.attentionNorm, m.cfg.NormEps),
		m.linear(a.qkv, a.normed, w.qkv, none, a.rows),
		attend(),
		m.linear(a.middle, a.attended, w.out, a.input, a.rows),

		m.backend.RMSNorm(a.mlpNormed, a.middle, w.mlpNorm, m.cfg.NormEps),
		m.linear(a.gateUp, a.mlpNormed, w.gateUp, none, a.rows),
		m.backend.SwiGLU(a.gated, a.gateUp, m.cfg.FeedForward),
		m.linear(a.output, a.gated, w.down, a.middle, a.rows),
	)
}

// gradients is the scratch of a backward pass, which all layers share.
type gradients struct {
	stream, middle, normed       kernel.Buffer // wide
	rounded                      kernel.Buffer // stream or middle, if narrow is not wide
	qkv, attended, gateUp, gated kernel.Buffer // narrow
}

func (m *Model) gradients(memory *allocator, rows int) gradients {
	a, size := m.activations(memory, rows), rows*m.cfg.Hidden
	d := gradients{
		stream: a.input, middle: memory.take(kernel.Float32, size), normed: a.normed,
		qkv: a.qkv, attended: a.attended, gateUp: a.gateUp, gated: a.gated,
	}
	if m.narrow != kernel.Float32 {
		d.rounded, d.normed = a.normed, memory.take(kernel.Float32, size)
	}
	return d
}

// layerGrad takes d.stream from the gradient of a.output to that of a.input, and sets dw.
func (m *Model) layerGrad(w, dw layerWeights, a *activations, d *gradients, attention kernel.AttentionJob) error {
	// project is the backward pass of a product that ends in the residual stream.
	project := func(dx, dWeight, dy, x, weight kernel.Buffer) error {
		if d.rounded.Present() {
			if err := m.backend.Copy(d.rounded, dy); err != nil {
				return err
			}
			dy = d.rounded
		}
		return m.linearGrad(dx, dWeight, dy, x, weight, a.rows)
	}
	return cmp.Or(
		project(d.gated, dw.down, d.stream, a.gated, w.down),
		m.backend.SwiGLUGrad(d.gateUp, d.gated, a.gateUp, m.cfg.FeedForward),
		m.linearGrad(d.normed, dw.gateUp, d.gateUp, a.mlpNormed, w.gateUp, a.rows),
		m.backend.RMSNormGrad(kernel.RMSNormGradJob{
			DX: d.middle, DWeight: dw.mlpNorm, DY: d.normed, X: a.middle, Weight: w.mlpNorm, Addend: d.stream, Eps: m.cfg.NormEps,
		}),

		project(d.attended, dw.out, d.middle, a.attended, w.out),
		m.backend.AttentionGrad(attention, d.qkv, d.attended),
		m.linearGrad(d.normed, dw.qkv, d.qkv, a.normed, w.qkv, a.rows),
		m.backend.RMSNormGrad(kernel.RMSNormGradJob{
			DX: d.stream, DWeight: dw.attentionNorm, DY: d.normed, X: a.input, Weight: w.attentionNorm, Addend: d.middle, Eps: m.cfg.NormEps,
		}),
	)
}
