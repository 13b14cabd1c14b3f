// Package head drives the kernels for every op on a language-model head. It
// checks the operands and options once, finds the live rows on each run, and
// turns gradients of log-probabilities into gradients of the logits.
package head

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Params has the fields of ops.Head.
type Params struct {
	Weight, Bias *gorgonia.Node
	Transposed   bool
	Vocab        int
	Scale        float64
	Softcap      float64
	Frozen       bool
}

// Spec describes an op.
type Spec struct {
	Name     string
	Head     Params
	Identity bool // there is no head: Hidden holds logits
	Hidden   *gorgonia.Node
	Targets  *gorgonia.Node // may be nil
	Options  Options

	// Others are further operands, which may say where the op runs as the hidden states and the head do.
	Others []*gorgonia.Node

	Pass   kernel.Pass // the most demanding that the op runs
	Greedy bool        // temperature 0 is argmax, not an error
}

// Plan is an op on a head, with the state that it reuses between runs.
type Plan struct {
	*graph.Op
	Lead  tensor.Shape // of hidden, without its last axis
	Dtype graph.Dtype
	Vocab int // over all shards

	// Live lists the rows that count in this run. It rises, unless Check reorders it.
	Live []int32

	// Check, if set, is the op's own test of its inputs. Live is ready for it.
	Check func() error

	// Settings, if set, describes what else the ranks of a sharded op must share.
	Settings func() string

	spec    Spec
	backend kernel.Backend
	heads   kernel.Heads // the back end, behind any shard and candidate list
	shape   kernel.HeadShape
	rows    int

	x, w, bias              *graph.Operand
	targets                 *graph.List[int]
	mask, temperature, topP *graph.List[float64]
	seeds                   *graph.List[int64]
	candidates              *IDs

	scratch
}

// New checks an op's operands and declares them. The op then declares its
// outputs and calls Build.
func New(spec Spec) (*Plan, error) {
	operands := append([]*gorgonia.Node{spec.Hidden, spec.Head.Weight, spec.Head.Bias}, spec.Others...)
	backend := spec.Options.Backend(operands...)
	p := &Plan{Op: graph.New(spec.Name, backend), spec: spec, backend: backend, heads: backend}
	for _, step := range []func() error{p.checkHead, p.checkRowInputs, p.checkWorkspace, p.declare} {
		if err := step(); err != nil {
			return nil, graph.Fail(spec.Name, err)
		}
	}
	p.Validate = p.findLive
	return p, nil
}

func (p *Plan) hiddenName() string {
	if p.spec.Identity {
		return "logits"
	}
	return "hidden"
}

func (p *Plan) checkHead() error {
	hidden := p.spec.Hidden
	if err := graph.CheckNode(p.hiddenName(), hidden, graph.Floats); err != nil {
		return err
	}
	shape := hidden.Shape()
	if len(shape) == 0 {
		return fmt.Errorf("%s is a scalar, want at least one axis", p.hiddenName())
	}
	width := shape[len(shape)-1]
	p.Lead = shape[:len(shape)-1]
	p.Dtype = hidden.Dtype()
	p.rows = graph.Size(hidden) / width
	if p.rows > graph.MaxAxis {
		return fmt.Errorf("%s has %d rows, beyond the limit of %d", p.hiddenName(), p.rows, graph.MaxAxis)
	}
	if p.spec.Identity {
		p.shape = kernel.HeadShape{
			FullType: graph.FullType(hidden), H: width, V: width, Vocab: width, Scale: 1, Identity: true,
		}
		p.Vocab = width
		return nil
	}
	var err error
	if p.shape, err = p.spec.Head.Shape(hidden); err != nil {
		return err
	}
	p.Vocab = p.shape.Vocab
	return p.shard()
}

// Shape checks a head against the hidden states that it will get.
func (h Params) Shape(hidden *gorgonia.Node) (s kernel.HeadShape, err error) {
	same := []graph.Dtype{hidden.Dtype()}
	if err := graph.CheckNode("Head.Weight", h.Weight, graph.Floats); err != nil {
		return s, err
	}
	if h.Weight.Dtype() != hidden.Dtype() {
		return s, fmt.Errorf("hidden has dtype %v, but Head.Weight has dtype %v", hidden.Dtype(), h.Weight.Dtype())
	}
	w := h.Weight.Shape()
	layout := "[V,H]"
	if len(w) != 2 {
		return s, fmt.Errorf("a matrix is wanted, but Head.Weight has shape %v", w)
	}
	s = kernel.HeadShape{
		FullType: graph.FullType(hidden), V: w[0], H: w[1], Transposed: h.Transposed, Scale: cmp.Or(h.Scale, 1),
		Softcap: h.Softcap,
	}
	if h.Transposed {
		s.V, s.H = s.H, s.V
		layout = "[H,V]"
	}
	s.Vocab = cmp.Or(h.Vocab, s.V)
	switch x := hidden.Shape(); {
	case x[len(x)-1] != s.H:
		return s, fmt.Errorf("hidden has shape %v, but Head.Weight has shape %v, which is %s with Transposed %t",
			x, w, layout, h.Transposed)
	case s.Vocab < 0 || s.Vocab > s.V:
		return s, fmt.Errorf("the weight has room for %d tokens, but Head.Vocab is %d", s.V, h.Vocab)
	case !isFactor(s.Scale):
		return s, fmt.Errorf("%s is wanted, or 0 for 1, but Head.Scale is %v", factors, h.Scale)
	case s.Softcap != 0 && !isFactor(s.Softcap):
		return s, fmt.Errorf("%s is wanted, or 0 for none, but Head.Softcap is %v", factors, h.Softcap)
	}
	return s, graph.CheckOptional("Head.Bias", h.Bias, same, tensor.Shape{s.V}, tensor.Shape{1, s.V})
}

func (p *Plan) checkRowInputs() error {
	o := &p.spec.Options
	given := func(k Kind, name string, n *gorgonia.Node, dtypes []graph.Dtype) error {
		if !o.Has(k) {
			return nil
		}
		return graph.CheckNode(name, n, dtypes, p.Lead)
	}
	if o.Has(IgnoreIndex) && p.spec.Targets == nil {
		return errors.New("option WithIgnoreIndex is given without targets")
	}
	return cmp.Or(
		checkTopK(o.TopK, p.Vocab),
		graph.CheckOptional("targets", p.spec.Targets, graph.Integers, p.Lead),
		given(Mask, "the mask", o.Mask, graph.Masks),
		given(RowTemperature, "the row temperature", o.RowTemperature, graph.Floats),
		given(RowTopP, "the row top-p", o.RowTopP, graph.Floats),
		checkTemperature(o.Temperature, p.spec.Greedy),
	)
}

func (p *Plan) checkWorkspace() error {
	if _, err := p.backend.OperandType(p.shape.FullType); err != nil {
		return err
	}
	if p.spec.Options.Has(Candidates) || p.spec.Pass == NoPass || p.shape.Vocab == 0 {
		return nil
	}
	pass := p.spec.Pass
	if p.Has(Filters) {
		pass = kernel.SelectPass
	}
	_, err := p.backend.BlockRows(p.shape, pass, p.spec.Options.Workspace)
	return err
}

// NoPass is the Spec.Pass of an op that runs none of the passes.
const NoPass = kernel.Pass(math.MaxUint8)

func (p *Plan) declare() (err error) {
	o := &p.spec.Options
	h := p.spec.Head
	operandType := p.shape.FullType
	if !p.spec.Identity {
		operandType, _ = p.backend.OperandType(p.shape.FullType) // checkWorkspace saw any error
	}
	parameter := p.Differentiable
	if h.Frozen {
		parameter = p.Constant
	}
	p.x = p.Differentiable(p.hiddenName(), p.spec.Hidden, operandType)
	p.w = parameter("Head.Weight", h.Weight, operandType)
	p.bias = parameter("Head.Bias", h.Bias, p.shape.FullType)
	p.targets = graph.HostInput[int](p.Op, "targets", p.spec.Targets)
	p.mask = graph.HostInput[float64](p.Op, "the mask", o.Mask)
	p.temperature = graph.HostInput[float64](p.Op, "the row temperature", o.RowTemperature)
	p.topP = graph.HostInput[float64](p.Op, "the row top-p", o.RowTopP)
	if o.Has(Candidates) {
		if p.candidates, err = p.ListIDs("the candidates", o.Candidates); err != nil {
			return err
		}
		p.candidates.exclusive = true
		p.heads = &restricted{Heads: p.heads, ids: p.candidates}
	}
	return nil
}

// Output declares a host result of the head's dtype, with one element per row
// or, given k, with k.
func (p *Plan) Output(k ...int) *graph.Output {
	return p.HostOutput(p.Dtype, slices.Concat(p.Lead, k))
}

// IntOutput is Output for ids and ranks.
func (p *Plan) IntOutput(k ...int) *graph.Output {
	return p.HostOutput(gorgonia.Int, slices.Concat(p.Lead, k))
}

// At heads err with the position of a row.
func (p *Plan) At(row int32, err error) error {
	return fmt.Errorf("at position %v: %w", graph.Position(p.Lead, int(row)), err)
}

// Rows returns the number of rows, live or not.
func (p *Plan) Rows() int { return p.rows }

// Options returns the op's options.
func (p *Plan) Options() *Options { return &p.spec.Options }

// Has reports whether any option of the set was given.
func (p *Plan) Has(k Kind) bool { return p.spec.Options.Has(k) }
