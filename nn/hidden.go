package nn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Hidden returns the hidden states [B,T,H] that the head takes, for ids [B,T]; or
// [T,H] for [T]. Attention is causal, so pad short sequences on the right, with
// any id of the vocabulary. The result lives on the model's device.
//
// A graph that takes no gradient keeps the activations of one layer only.
func (m *Model) Hidden(ids *ops.Node) (*ops.Node, error) {
	const name = "Model.Hidden"
	if err := cmp.Or(m.check(), graph.CheckNode("ids", ids, graph.Integers)); err != nil {
		return nil, graph.Fail(name, err)
	}
	shape := ids.Shape()
	if err := m.checkSequences(ids); err != nil {
		return nil, graph.Fail(name, err)
	}
	d := &decoder{Model: m, op: graph.New(name, m.backend), shape: shape.Clone(), memory: allocator{backend: m.backend}}
	d.ids = graph.HostInput[int](d.op, "ids", ids)
	declare, backward := d.op.Differentiable, d.backward
	if m.frozen {
		declare, backward = d.op.Constant, nil
	}
	d.embedding = declare("the embedding", m.node(ids.Graph(), m.layout.embedding), m.narrow)
	d.layers = declare("the layers", m.node(ids.Graph(), m.layout.layers), m.narrow)
	d.norms = declare("the norms", m.node(ids.Graph(), m.layout.norms), kernel.Float32)
	d.out = d.op.DeviceOutput(m.narrow, slices.Concat(shape, tensor.Shape{m.cfg.Hidden}))
	if err := d.op.Build(d.forward, backward); err != nil {
		return nil, err
	}
	return d.out.Node, nil
}

func (m *Model) checkSequences(ids *ops.Node) error {
	c, shape := &m.cfg, ids.Shape()
	switch {
	case ids.Graph() == nil:
		return errors.New("ids belongs to no graph")
	case len(shape) != 1 && len(shape) != 2:
		return fmt.Errorf("ids has shape %v, want (B, T) or (T)", shape)
	case shape[len(shape)-1] > c.Context:
		return fmt.Errorf("ids has %d positions, but the model's context is %d", shape[len(shape)-1], c.Context)
	}
	widest := max(c.Hidden, c.attention().QKVWidth(), 2*c.FeedForward)
	return graph.CheckShape("the widest activation", tensor.Shape{graph.Size(ids), widest})
}

// decoder is the op behind Hidden. All layers are one node, so that they share
// scratch and no stock op has to sum the gradients of a residual connection.
type decoder struct {
	*Model
	op                       *graph.Op
	shape                    tensor.Shape
	ids                      *graph.List[int]
	embedding, layers, norms *graph.Operand
	out                      *graph.Output

	memory   allocator
	training bool // whether memory was taken for a backward pass
	tokens   []int32
	acts     []activations
	attend   []kernel.AttentionJob
	scratch  gradients
}

func (d *decoder) weights() weights {
	return weights{d.embedding.Buffer, d.layers.Buffer, d.norms.Buffer}
}

// reserve takes memory on the first run, by when it is known whether a gradient is wanted.
func (d *decoder) reserve() error {
	if d.memory.taken != nil && d.training == d.op.Training() {
		return nil
	}
	d.memory.release()
	d.training, d.acts, d.attend = d.op.Training(), nil, nil
	c, rows, length := &d.cfg, len(d.ids.Data), d.shape[len(d.shape)-1]
	stream := func() kernel.Buffer { return d.memory.take(kernel.Float32, rows*c.Hidden) }
	var (
		a     activations
		saved kernel.Buffer
	)
	for i := range c.Layers {
		previous := a.output
		if i == 0 || d.training {
			a, saved = d.activations(&d.memory, rows), d.memory.take(kernel.Float32, rows*c.Heads)
		}
		if d.training {
			if a.input, a.middle = previous, stream(); i == 0 {
				a.input = stream()
			}
			a.mlpNormed = d.memory.take(d.narrow, rows*c.Hidden)
		}
		d.acts = append(d.acts, a)
		d.attend = append(d.attend, kernel.AttentionJob{
			AttentionShape: c.attention(), B: rows / length, T: length, QKV: a.qkv, Out: a.attended, Saved: saved,
		})
	}
	if d.training {
		d.scratch = d.gradients(&d.memory, rows)
	}
	return d.memory.done()
}

func (d *decoder) forward() error {
	c, w := &d.cfg, d.weights()
	d.tokens = d.tokens[:0]
	for i, id := range d.ids.Data {
		if id < 0 || id >= c.Vocab {
			return fmt.Errorf("at position %v: id %d is outside the vocabulary of %d", graph.Position(d.shape, i), id, c.Vocab)
		}
		d.tokens = append(d.tokens, int32(id))
	}
	if err := d.reserve(); err != nil {
		return err
	}
	if err := d.backend.GatherRows(d.acts[0].input, w.embedding, d.tokens, c.Hidden); err != nil {
		return err
	}
	for i := range d.acts {
		if err := d.layer(w.layer(c, i), &d.acts[i], func() error { return d.backend.Attention(d.attend[i]) }); err != nil {
			return err
		}
	}
	return d.backend.RMSNorm(d.out.Buffer, d.acts[c.Layers-1].output, w.finalNorm(c), c.NormEps)
}

func (d *decoder) backward() error {
	c, w, dw := &d.cfg, d.weights(), weights{d.embedding.Grad, d.layers.Grad, d.norms.Grad}
	err := d.backend.RMSNormGrad(kernel.RMSNormGradJob{
		DX: d.scratch.stream, DWeight: dw.finalNorm(c), DY: d.out.Grad, X: d.acts[c.Layers-1].output, Weight: w.finalNorm(c), Eps: c.NormEps,
	})
	for i := c.Layers - 1; i >= 0 && err == nil; i-- {
		err = d.layerGrad(w.layer(c, i), dw.layer(c, i), &d.acts[i], &d.scratch, d.attend[i])
	}
	if err != nil {
		return err
	}
	return cmp.Or(d.backend.Zero(dw.embedding), d.backend.ScatterRows(dw.embedding, d.scratch.stream, d.tokens, c.Hidden))
}
