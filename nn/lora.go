package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/program"
)

// LoRA describes an adapter (arXiv 2106.09685). Beside the frozen weight W of each
// of its layers it trains two thin matrices, so that the layer multiplies by
// W + Alpha/Rank·B·A. They are NAME.lora_A.weight [Rank, inputs], which starts
// random, and NAME.lora_B.weight [outputs, Rank], which starts as zeros.
type LoRA struct {
	Rank  int
	Alpha float64 // 0 means Rank

	// Targets are linear layers, each by its name or by the end of it after a dot,
	// such as "q_proj". None means every linear layer. The head is not one.
	Targets []string

	Seed int64 // of the matrices A
}

type adapter struct {
	program.Adapter
	cfg     LoRA
	layers  []program.Linear
	tensors []*params.Tensor // every A and then every B, so that the A of q, k and v are one product
	merged  bool
}

func (a *adapter) has(t *params.Tensor) bool { return slices.Contains(a.tensors, t) }

// AddLoRA adds an adapter, and freezes the tensors of the architecture. Those from
// [Model.AddParameter] stay as they are. The model's results do not change until it trains.
func (m *Model) AddLoRA(cfg LoRA) error { return graph.Fail("Model.AddLoRA", m.addLoRA(cfg)) }

func (m *Model) addLoRA(cfg LoRA) error {
	if err := m.checkMutable(); err != nil {
		return err
	}
	defer m.store.Change()()
	if m.adapter != nil {
		return errors.New("the model has an adapter already: merge it first")
	}
	a, err := newAdapter(cfg, m.program)
	if err != nil {
		return err
	}
	trains := func(t *params.Tensor) bool { return a.has(t) || m.isAdded(t) && m.store.Trains(t) }
	if err := m.store.Add(a.tensors, trains); err != nil {
		return err
	}
	m.adapter = a
	return m.store.Randomize(a.tensors, cfg.Seed)
}

// isAdded reports whether t comes from AddParameter.
func (m *Model) isAdded(t *params.Tensor) bool {
	return t.Alone && t != m.program.Head && t != m.program.HeadBias
}

func newAdapter(cfg LoRA, p *program.Program) (*adapter, error) {
	cfg.Alpha = cmp.Or(cfg.Alpha, float64(cfg.Rank))
	cfg.Targets = slices.Clone(cfg.Targets)
	if cfg.Rank < 1 || cfg.Rank > modelconfig.MaxRank {
		return nil, fmt.Errorf("LoRA.Rank is %d, want 1 to %d", cfg.Rank, modelconfig.MaxRank)
	}
	if !positive(cfg.Alpha) {
		return nil, fmt.Errorf("LoRA.Alpha is %v, want a positive, finite number", cfg.Alpha)
	}
	layers, err := selectTargets(cfg.Targets, p.Linears)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(layers, p.UsesOtherwise); i >= 0 {
		return nil, fmt.Errorf("the model also uses the weight of %s in another way, which a merged adapter "+
			"would change: give LoRA.Targets without it", layers[i].Name)
	}
	a := &adapter{cfg: cfg, layers: layers, tensors: make([]*params.Tensor, 2*len(layers))}
	a.Scale = cfg.Alpha / float64(cfg.Rank)
	a.Pairs = map[*params.Tensor]program.LowRank{}
	for i, l := range layers {
		inputs, outputs := l.Widths()
		random := uniform(1 / math.Sqrt(float64(inputs)))
		pair := program.LowRank{
			A: &params.Tensor{Name: l.Name + ".lora_A.weight", Shape: []int{cfg.Rank, inputs}, Init: random},
			B: &params.Tensor{Name: l.Name + ".lora_B.weight", Shape: []int{outputs, cfg.Rank}, Init: uniform(0)},
		}
		a.Pairs[l.Weight] = pair
		a.tensors[i], a.tensors[len(layers)+i] = pair.A, pair.B
	}
	return a, nil
}

// uniform draws from ±bound, as PEFT does.
func uniform(bound float64) params.Init {
	return func(values []float32, random *rand.Rand) {
		for i := range values {
			values[i] = float32(2*bound*random.Float64() - bound)
		}
	}
}

func selectTargets(targets []string, linears []program.Linear) ([]program.Linear, error) {
	if len(linears) == 0 {
		return nil, errors.New("the model has no linear layer")
	}
	matches := func(l program.Linear, target string) bool { return strings.HasSuffix("."+l.Name, "."+target) }
	for _, target := range targets {
		if !slices.ContainsFunc(linears, func(l program.Linear) bool { return matches(l, target) }) {
			return nil, fmt.Errorf("the target %q is no linear layer of the model, whose names end in %q",
				target, endingsOf(linears))
		}
	}
	return slices.DeleteFunc(slices.Clone(linears), func(l program.Linear) bool {
		return len(targets) > 0 && !slices.ContainsFunc(targets, func(target string) bool { return matches(l, target) })
	}), nil
}

// endingsOf returns the last parts of the layers' names, sorted and once each.
func endingsOf(linears []program.Linear) (endings []string) {
	for _, l := range linears {
		endings = append(endings, l.Name[strings.LastIndex(l.Name, ".")+1:])
	}
	slices.Sort(endings)
	return slices.Compact(endings)
}

// Adapter describes the model's adapter, and reports whether it has one.
func (m *Model) Adapter() (LoRA, bool) {
	if m.check() != nil || m.adapter == nil || m.adapterOff {
		return LoRA{}, false
	}
	cfg := m.adapter.cfg
	cfg.Targets = slices.Clone(cfg.Targets)
	return cfg, true
}

// TrainsAdapterOnly reports whether the model has an adapter, and nothing else of it trains.
// [Model.WithoutAdapter] then never changes.
func (m *Model) TrainsAdapterOnly() bool {
	_, adapted := m.Adapter()
	return adapted && !slices.ContainsFunc(m.trainable(), func(t *params.Tensor) bool { return !m.adapter.has(t) })
}

// AdapterIsIdentity reports whether the model has an adapter that changes nothing yet, as
// before its first step. [Model.WithoutAdapter] then computes what the model does.
func (m *Model) AdapterIsIdentity() (bool, error) {
	if _, adapted := m.Adapter(); !adapted {
		return false, graph.Fail("Model.AdapterIsIdentity", m.check())
	}
	for _, l := range m.adapter.layers {
		up := m.adapter.Pairs[l.Weight].B
		values, err := m.download(up, m.store.Value(up))
		if err != nil || slices.ContainsFunc(values.Float32s(), func(x float32) bool { return x != 0 }) {
			return false, graph.Fail("Model.AdapterIsIdentity", err)
		}
	}
	return true, nil
}

var errNoAdapter = errors.New("the model has no adapter: see AddLoRA")

// WithoutAdapter returns the model as it is with its adapter switched off, such as
// the reference of a KL term. The result has no gradient and takes no memory: it
// shares m's weights, so it follows any that are unfrozen or set.
func (m *Model) WithoutAdapter() (*Model, error) {
	if _, ok := m.Adapter(); !ok {
		return nil, graph.Fail("Model.WithoutAdapter", cmp.Or(m.check(), errNoAdapter))
	}
	base := m.distinct()
	base.frozen, base.adapterOff = true, true
	return base, nil
}

// MergeAdapter adds the adapter to the weights and removes it, which leaves an
// ordinary model whose tensors all train. The sums are kept in float32 on every device.
// What a trainer has recorded of its run is removed from the Metadata.
func (m *Model) MergeAdapter() error { return graph.Fail("Model.MergeAdapter", m.mergeAdapter()) }

func (m *Model) mergeAdapter() error {
	if _, ok := m.Adapter(); !ok || m.frozen {
		return cmp.Or(m.checkMutable(), errNoAdapter)
	}
	defer m.store.Change()()
	// Only a matrix that trains has a float32 copy, without which the smallest changes would be lost.
	trained := m.trainable()
	if err := m.store.SetTraining(params.All); err != nil {
		return err
	}
	for _, l := range m.adapter.layers {
		if err := m.mergeLayer(l); err != nil {
			asBefore := func(t *params.Tensor) bool { return slices.Contains(trained, t) }
			return errors.Join(err, m.store.SetTraining(asBefore))
		}
	}
	if err := m.store.Remove(m.adapter.tensors[0], params.All); err != nil {
		return err
	}
	m.adapter.merged = true
	m.adapter = nil
	m.Metadata = withoutRun(m.Metadata)
	return nil
}

// mergeLayer computes on the host, in float32. It leaves B as zeros, so that the
// model's results are the same if a later layer fails.
func (m *Model) mergeLayer(l program.Linear) error {
	pair := m.adapter.Pairs[l.Weight]
	host := device.Handle{}.Backend()
	var w, a, b kernel.Matrix
	for t, matrix := range map[*params.Tensor]*kernel.Matrix{l.Weight: &w, pair.A: &a, pair.B: &b} {
		*matrix = kernel.Dense(kernel.NewHost(kernel.Float32, t.Size()), t.Shape[1])
		if err := m.store.Backend.Copy(matrix.Buffer, m.store.Value(t)); err != nil {
			return err
		}
	}
	job := kernel.MatMulJob{C: w, Addend: w, A: b, B: a}
	if l.Transposed {
		job.A, job.B = a, b
		job.TransA, job.TransB = true, true
	}
	if err := host.Scale(b.Buffer, m.adapter.Scale); err != nil {
		return err
	}
	if err := host.MatMul(job); err != nil {
		return err
	}
	if err := m.store.Write(l.Weight, w.Buffer); err != nil {
		return err
	}
	clear(b.Bytes())
	return m.store.Write(pair.B, b.Buffer)
}
