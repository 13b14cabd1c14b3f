package nn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/ops"
)

// Model is an architecture with its weights. Get one from [New], [Build] or [Load].
type Model struct {
	// Metadata is the caller's to fill. It is saved and loaded with the weights.
	Metadata map[string]string

	architecture layer.Architecture
	cfg          Config
	origin       origin

	program *program.Program
	store   *params.Store
	adapter *adapter // or nil

	name       string // tells its nodes from another model's in one graph
	frozen     bool
	adapterOff bool
	recompute  *bool     // nil leaves it to the free memory
	optimizers *sync.Map // the *attachment of each attached graph, by a weak pointer to the graph
}

var (
	modelCount atomic.Int64

	errNoModel = errors.New("the model is nil or empty: get one from New or Load")
	errFrozen  = errors.New("the model is frozen")
)

// New returns a model of cfg's family on d, with random weights that depend on cfg and seed alone.
func New(cfg Config, d ops.Device, seed int64) (*Model, error) {
	m, err := newOfFamily(cfg, d, seed)
	return m, graph.Fail("nn.New", err)
}

func newOfFamily(cfg Config, d ops.Device, seed int64) (*Model, error) {
	a, err := cfg.architecture()
	if err != nil {
		return nil, err
	}
	m, err := build(a, d, seed)
	if err != nil {
		return nil, err
	}
	if cfg.KVHeads != 0 && cfg.KVHeads != m.cfg.KVHeads || cfg.HeadDim != 0 && cfg.HeadDim != m.cfg.HeadDim {
		return nil, fmt.Errorf("the family %s has no such settings as KVHeads and HeadDim: leave them 0", m.cfg.Family)
	}
	if cfg.RopeTheta != 0 && cfg.RopeTheta != m.cfg.RopeTheta {
		return nil, fmt.Errorf("the family %s has no such setting as RopeTheta: leave it 0", m.cfg.Family)
	}
	if err := m.cfg.checkTokens("EndTokens (eos_token_id)", cfg.EndTokens); err != nil {
		return nil, err
	}
	m.addEndTokens(cfg.EndTokens)
	return m, nil
}

// Build returns a model on d with random weights, which depend on a and seed alone.
func Build(a layer.Architecture, d ops.Device, seed int64) (*Model, error) {
	m, err := build(a, d, seed)
	return m, graph.Fail("nn.Build", err)
}

func build(a layer.Architecture, d ops.Device, seed int64) (m *Model, err error) {
	defer graph.Recover(&err) // of an Init
	if m, err = trace(a, d); err != nil {
		return nil, err
	}
	if err := m.store.Add(m.program.Tensors, params.All); err != nil {
		return nil, err
	}
	if err := m.store.Randomize(m.store.Tensors(), seed); err != nil {
		return nil, err
	}
	return m, nil
}

// trace returns a model that has no memory yet.
func trace(a layer.Architecture, d ops.Device) (m *Model, err error) {
	if a == nil {
		return nil, errNoArchitecture
	}
	store, err := params.New(device.Handle(d).Backend())
	if err != nil {
		return nil, err
	}
	defer graph.Recover(&err)
	tracer := program.NewTracer(store.OperandType, store.Backend.Remote())
	out := a.Build((*layer.Builder)(tracer.Scope()))
	p, err := tracer.Finish(program.End{
		Hidden: program.Handle[program.Value](out.Hidden).Get(),
		Head:   program.Handle[params.Tensor](out.Head).Get(),
		Bias:   program.Handle[params.Tensor](out.HeadBias).Get(),
		Scale:  out.Scale, Softcap: out.Softcap, Context: out.Context,
	})
	if err != nil {
		return nil, err
	}
	m = Model{architecture: snapshot(a), cfg: configOf(a, p), program: p, store: store}.distinct()
	m.addEndTokens(out.EndTokens)
	return m, m.cfg.checkTokens("the model's Output: EndTokens", out.EndTokens)
}

// distinct returns a copy of m with nodes, metadata and optimisers of its own.
func (m Model) distinct() *Model {
	metadata := map[string]string{}
	maps.Copy(metadata, m.Metadata)
	m.Metadata = metadata
	m.name = fmt.Sprint("model", modelCount.Add(1))
	m.optimizers = new(sync.Map)
	return &m
}

func (m *Model) check() error {
	switch {
	case m == nil || m.store == nil:
		return errNoModel
	case m.adapterOff && m.adapter.merged:
		return errors.New("the adapter has been merged into the weights that this model shares")
	}
	return nil
}

// checkMutable is check for a method that changes the model.
func (m *Model) checkMutable() error {
	if err := m.check(); err != nil || !m.frozen {
		return err
	}
	return errFrozen
}

// checkVersion refuses what was made before the latest change to what trains.
func (m *Model) checkVersion(what string, version int) error {
	if version != m.store.Version() {
		return fmt.Errorf("the %s was made before the model's parameters were frozen, unfrozen, "+
			"added or merged: make a new one", what)
	}
	return nil
}

// Config returns the model's sizes, with the defaults filled in. For an architecture of no family,
// Layers counts those of attention, the heads are the first one's, and Family, FeedForward,
// NormEps and RopeTheta are zero.
func (m *Model) Config() Config {
	cfg := m.cfg
	cfg.EndTokens = slices.Clone(cfg.EndTokens)
	return cfg
}

// Device returns where the model lives.
func (m *Model) Device() ops.Device {
	if m.check() != nil {
		return ops.Device{}
	}
	return ops.Device(device.Of(m.store.Backend))
}

// Frozen returns a second model: a copy of m that has no gradient and never
// changes, such as the reference of a KL term. m goes on training as before.
// To stop the training of m itself, use [Model.Freeze].
//
// The copy may share a graph with m. On a bfloat16 device it holds its matrices
// in that type only.
func (m *Model) Frozen() (*Model, error) {
	const name = "Model.Frozen"
	if err := m.check(); err != nil {
		return nil, graph.Fail(name, err)
	}
	store, err := m.store.FrozenCopy()
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	frozen := m.distinct()
	frozen.store = store
	frozen.frozen = true
	if m.adapter != nil {
		frozen.adapter = new(*m.adapter)
	}
	return frozen, nil
}
