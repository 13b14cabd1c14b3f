package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Attention is causal grouped-query attention. Its settings are those of a kernel.AttentionInput.
type Attention struct {
	Heads, Window int
	Scale         float64
}

// Attention applies attention.
func (t *Tracer) Attention(q, k, v *Value, settings Attention) *Value {
	a := attention{Attention: settings, cache: t.keepPages(k.Width+v.Width, settings.Window)}
	y := t.value(q.Width, t.operandType)
	in := []*Value{t.as(q, t.operandType), t.as(k, t.operandType), t.as(v, t.operandType)}
	t.emit(a, in, y, t.value(a.Heads, kernel.Float32))
	return t.result(y)
}

// attention has the inputs q, k and v. Its second output is for the backward pass.
type attention struct {
	noTensors
	Attention
	rotation *Rotation // if set, q and k are rotated first, in place
	cache    statePart
}

func (a attention) input(r *Runner, in []kernel.Matrix) (kernel.AttentionInput, error) {
	angles, err := r.anglesOf(a.rotation)
	headDim := in[0].Cols / a.Heads
	return kernel.AttentionInput{
		Heads: a.Heads, KVHeads: in[1].Cols / headDim, HeadDim: headDim, Q: in[0], K: in[1], V: in[2], Angles: angles,
		Window: a.Window, Scale: a.Scale,
	}, err
}

func (a attention) run(r *Runner, in, out []kernel.Matrix) error {
	input, err := a.input(r, in)
	if err != nil {
		return err
	}
	if c, ok := r.cacheOf(a.cache); ok {
		return r.backend.CachedAttention(kernel.CachedAttentionJob{
			AttentionInput: input, Spans: c.Spans, PageTable: c.PageTable, Cache: c.Rows, Out: out[0],
		})
	}
	return r.backend.Attention(kernel.AttentionJob{
		AttentionInput: input, Segments: r.batch.Segments, Out: out[0], Saved: out[1].Buffer,
	})
}

func (a attention) backward(d *differentiator, ins *instruction, dy *Value) {
	var in, grads []*Value
	for _, x := range ins.in {
		in = append(in, d.saved(x))
		grads = append(grads, d.value(x.Width, d.operandType))
	}
	d.emit(attentionGrad{a}, append(in, d.saved(ins.out[0]), d.saved(ins.out[1]), d.as(dy, d.operandType)), grads...)
	for i, x := range ins.in {
		d.add(x, grads[i])
	}
}

// attentionGrad takes the inputs and outputs of attention, and then dy.
type attentionGrad struct{ attention attention }

func (g attentionGrad) run(r *Runner, in, out []kernel.Matrix) error {
	input, err := g.attention.input(r, in)
	if err != nil {
		return err
	}
	forward := kernel.AttentionJob{AttentionInput: input, Segments: r.batch.Segments, Out: in[3], Saved: in[4].Buffer}
	return r.backend.AttentionGrad(kernel.AttentionGradJob{
		AttentionJob: forward,
		DOut:         in[5], DQ: out[0], DK: out[1], DV: out[2],
	})
}

// AttentionSizes returns the number of attention layers, and the sizes of the first.
func (p *Program) AttentionSizes() (layers, heads, kvHeads, headDim int) {
	for _, ins := range slices.Backward(p.code) {
		if a, ok := ins.op.(attention); ok {
			layers++
			heads, headDim = a.Heads, ins.in[0].Width/a.Heads
			kvHeads = ins.in[1].Width / headDim
		}
	}
	return layers, heads, kvHeads, headDim
}
