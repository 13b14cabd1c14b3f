package nn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Model is a Llama decoder: an embedding, layers of rotary grouped-query attention
// and SwiGLU behind RMSNorms, and a head without a bias. Get one from [New] or [Load].
type Model struct {
	// Metadata is the caller's to fill. It is saved and loaded with the weights.
	Metadata map[string]string

	cfg    Config
	layout layout
	name   string // tells its nodes from another model's in one graph
	frozen bool
	kept   jsonObject // of the config.json that it came from

	backend kernel.Backend
	narrow  kernel.DType
	master  kernel.Buffer // every parameter, wide
	rounded kernel.Buffer // the matrices again, if narrow is not wide
}

var (
	models atomic.Int64

	errNoModel = errors.New("the model is nil or empty: get one from New or Load")
)

// New returns a model on d with random weights, which depend on cfg and seed alone.
func New(cfg Config, d ops.Device, seed int64) (*Model, error) {
	m, err := allocate(cfg, d)
	if err == nil {
		err = m.randomize(seed)
	}
	if err != nil {
		return nil, graph.Fail("nn.New", err)
	}
	return m, nil
}

// allocate returns a model whose weights are yet to be set.
func allocate(cfg Config, d ops.Device) (*Model, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	m := &Model{
		Metadata: map[string]string{}, cfg: cfg, layout: layoutOf(&cfg),
		name: fmt.Sprint("model", models.Add(1)), backend: device.Handle(d).Backend(),
	}
	if m.narrow, err = m.backend.Narrow(kernel.Float32); err != nil {
		return nil, err
	}
	memory := allocator{backend: m.backend}
	if m.master = memory.take(kernel.Float32, m.layout.size()); m.narrow != kernel.Float32 {
		m.rounded = memory.take(m.narrow, m.layout.matrices())
	}
	return m, memory.done()
}

func (m *Model) randomize(seed int64) error {
	const deviation = 0.02 // as in GPT-2 and Llama
	random := rand.New(rand.NewPCG(kernel.KeyOf(seed), 0))
	var values []float32
	for _, t := range m.layout.tensors {
		values = slices.Grow(values[:0], t.size())[:t.size()]
		for i := range values {
			if values[i] = 1; t.first < m.layout.matrices() {
				values[i] = float32(deviation * random.NormFloat64())
			}
		}
		if err := m.backend.Copy(t.of(m.master), kernel.Host(values)); err != nil {
			return err
		}
	}
	return m.round()
}

// round brings the narrow copy up to date.
func (m *Model) round() error {
	if !m.rounded.Present() {
		return nil
	}
	return m.backend.Copy(m.rounded, m.master.Slice(0, m.rounded.Len))
}

// operand returns a block as the kernels read it.
func (m *Model) operand(block span) kernel.Buffer {
	if block.first < m.rounded.Len {
		return block.of(m.rounded)
	}
	return block.of(m.master)
}

func (m *Model) check() error {
	if m == nil || m.backend == nil {
		return errNoModel
	}
	return nil
}

// Config returns the architecture, with its defaults filled in.
func (m *Model) Config() Config {
	cfg := m.cfg
	cfg.EndTokens = slices.Clone(cfg.EndTokens)
	return cfg
}

// Device returns where the model lives. Give it to the ops on its head, with [ops.WithDevice].
func (m *Model) Device() ops.Device { return ops.Device(device.Of(m.backend)) }

// Frozen returns a copy that has no gradient and never changes, such as the
// reference of a KL term. It may share a graph with m.
func (m *Model) Frozen() (*Model, error) {
	const name = "Model.Frozen"
	if err := m.check(); err != nil {
		return nil, graph.Fail(name, err)
	}
	frozen, err := allocate(m.cfg, m.Device())
	if err == nil {
		err = cmp.Or(m.backend.Copy(frozen.master, m.master), frozen.round())
	}
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	frozen.frozen, frozen.kept = true, m.kept
	maps.Copy(frozen.Metadata, m.Metadata)
	return frozen, nil
}

// find returns a block's node in g, or nil.
func (m *Model) find(g *gorgonia.ExprGraph, block span) *ops.Node {
	name := m.name + "." + block.name
	for _, n := range g.AllNodes() {
		if n.IsVar() && n.Name() == name {
			return n
		}
	}
	return nil
}

// node returns a block's node in g, and adds it if need be. Each graph gets a
// tensor of its own over the shared memory, since a machine writes to its headers.
func (m *Model) node(g *gorgonia.ExprGraph, block span) *ops.Node {
	if n := m.find(g, block); n != nil {
		return n
	}
	return gorgonia.NewMatrix(g, gorgonia.Float32, gorgonia.WithName(m.name+"."+block.name),
		gorgonia.WithShape(block.shape...), gorgonia.WithValue(graph.Wrap(m.backend, m.operand(block), block.shape)))
}

// Head returns the model's last layer as nodes of g. A nil g gives a Head that every op refuses.
func (m *Model) Head(g *gorgonia.ExprGraph) ops.Head {
	if m.check() != nil || g == nil {
		return ops.Head{}
	}
	return ops.Head{Weight: m.node(g, m.layout.head), Frozen: m.frozen}
}

// Parameters returns the nodes to give [gorgonia.Grad]: those that [Model.Hidden]
// and [Model.Head] have added to g. Each packs many tensors, which
// [Model.Gradient] tells apart. A frozen model has none.
func (m *Model) Parameters(g *gorgonia.ExprGraph) (nodes gorgonia.Nodes) {
	if m.check() != nil || g == nil || m.frozen {
		return nil
	}
	for _, block := range m.layout.blocks {
		if n := m.find(g, block); n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
