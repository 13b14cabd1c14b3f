package nn

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// All parameters lie in one buffer, and so do their gradients and each of AdamW's
// moments. A pass over them is then one kernel, and a sum over processes one message:
//
//	embedding | separate head | each layer's q k v o gate up down | norm weights
//
// q, k and v are next to each other, as are gate and up, so each set is one product.

// span is a named part of that buffer.
type span struct {
	name  string
	first int
	shape tensor.Shape
}

func (s span) size() int                        { return s.shape.TotalSize() }
func (s span) end() int                         { return s.first + s.size() }
func (s span) of(b kernel.Buffer) kernel.Buffer { return b.Slice(s.first, s.end()) }

// layout cuts the buffer in two ways.
type layout struct {
	// A graph sees one node for each block. A tied head is the embedding.
	embedding, head, layers, norms span
	blocks                         []span

	// A checkpoint sees Hugging Face's tensors.
	tensors []span
}

const (
	embeddingName = "model.embed_tokens.weight"
	headName      = "lm_head.weight"
)

func layoutOf(c *Config) (l layout) {
	end := 0
	add := func(name string, shape ...int) {
		l.tensors = append(l.tensors, span{name, end, shape})
		end += tensor.Shape(shape).TotalSize()
	}
	start := 0
	endBlock := func(name string, rows int) span {
		block := span{name, start, tensor.Shape{rows, (end - start) / rows}}
		l.blocks, start = append(l.blocks, block), end
		return block
	}
	inLayer := func(i int, name string) string { return fmt.Sprintf("model.layers.%d.%s.weight", i, name) }

	add(embeddingName, c.Vocab, c.Hidden)
	l.embedding = endBlock("embedding", c.Vocab)
	if l.head = l.embedding; !c.TiedHead {
		add(headName, c.Vocab, c.Hidden)
		l.head = endBlock("head", c.Vocab)
	}
	for i := range c.Layers {
		add(inLayer(i, "self_attn.q_proj"), c.Heads*c.HeadDim, c.Hidden)
		add(inLayer(i, "self_attn.k_proj"), c.KVHeads*c.HeadDim, c.Hidden)
		add(inLayer(i, "self_attn.v_proj"), c.KVHeads*c.HeadDim, c.Hidden)
		add(inLayer(i, "self_attn.o_proj"), c.Hidden, c.Heads*c.HeadDim)
		add(inLayer(i, "mlp.gate_proj"), c.FeedForward, c.Hidden)
		add(inLayer(i, "mlp.up_proj"), c.FeedForward, c.Hidden)
		add(inLayer(i, "mlp.down_proj"), c.Hidden, c.FeedForward)
	}
	l.layers = endBlock("layers", c.Layers)
	for i := range c.Layers {
		add(inLayer(i, "input_layernorm"), c.Hidden)
		add(inLayer(i, "post_attention_layernorm"), c.Hidden)
	}
	add("model.norm.weight", c.Hidden)
	l.norms = endBlock("norms", 2*c.Layers+1)
	return l
}

// matrices counts the parameters before the norm weights: those that are operands
// of products, and that decay.
func (l *layout) matrices() int { return l.norms.first }

func (l *layout) size() int { return l.norms.end() }

// weights are the blocks that the decoder reads, or their gradients.
type weights struct{ embedding, layers, norms kernel.Buffer }

// layerWeights are those of one layer. A matrix is [outputs,inputs].
type layerWeights struct {
	attentionNorm, qkv, out kernel.Buffer
	mlpNorm, gateUp, down   kernel.Buffer
}

func (w weights) norm(c *Config, i int) kernel.Buffer {
	return w.norms.Slice(i*c.Hidden, (i+1)*c.Hidden)
}

func (w weights) finalNorm(c *Config) kernel.Buffer { return w.norm(c, 2*c.Layers) }

func (w weights) layer(c *Config, i int) layerWeights {
	end := w.layers.Len / c.Layers * i
	next := func(width int) kernel.Buffer {
		end += width * c.Hidden
		return w.layers.Slice(end-width*c.Hidden, end)
	}
	return layerWeights{
		attentionNorm: w.norm(c, 2*i), qkv: next(c.attention().QKVWidth()), out: next(c.attention().OutWidth()),
		mlpNorm: w.norm(c, 2*i+1), gateUp: next(2 * c.FeedForward), down: next(c.FeedForward),
	}
}

// allocator takes buffers from a back end until one fails, and remembers them.
type allocator struct {
	backend kernel.Backend
	taken   []kernel.Buffer
	err     error
}

func (a *allocator) take(t kernel.DType, n int) (b kernel.Buffer) {
	if a.err == nil {
		b, a.err = a.backend.Alloc(t, n)
		a.taken = append(a.taken, b)
	}
	return b
}

// release frees every buffer.
func (a *allocator) release() {
	for _, b := range a.taken {
		if b.Present() {
			a.backend.Free(b)
		}
	}
	a.taken, a.err = nil, nil
}

// done returns the first failure, after which a full device has its memory back.
func (a *allocator) done() error {
	err := a.err
	if err != nil {
		a.release()
	}
	return err
}
