package program

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Tracer records a model. Package layer checks the operands before it calls it.
type Tracer struct {
	emitter
	Program Program
	Err     error // the first mistake in the model
	Remote  bool  // whether the device is a GPU

	shares    bool   // the current layer takes the tensors of an earlier one of its name
	outermost string // block of the current unit
	names     map[string]*params.Tensor
	elements  int
	values    map[*Value]bool
	rotations []*Rotation
	positions []*params.Tensor // tables that must cover the context
}

// Scope is a Tracer at some place in the model. It is the inside of a layer.Builder.
type Scope struct {
	tracer           *Tracer
	block, outermost string
	init             params.Init
	shares           bool
}

// Limits far above any model that trains in one process. They keep a damaged
// config from overflowing a size, or from asking for memory without end.
const (
	MaxWidth        = 1 << 24
	maxInstructions = 1 << 18
	maxElements     = 1 << 34
)

// NewTracer starts a model for a back end whose operand type is given.
func NewTracer(operandType kernel.DType, remote bool) *Tracer {
	return &Tracer{
		emitter: newEmitter(operandType), Remote: remote, names: map[string]*params.Tensor{}, values: map[*Value]bool{},
	}
}

// Scope returns the top of the model.
func (t *Tracer) Scope() *Scope { return &Scope{tracer: t} }

// Block returns the scope of a block within s.
func (s Scope) Block(name string) *Scope {
	s.block = s.Name(name)
	s.outermost = cmp.Or(s.outermost, s.block)
	return &s
}

// WithInit returns s with another way to give weights their first values.
func (s Scope) WithInit(init params.Init) *Scope {
	s.init = init
	return &s
}

// Sharing returns s with layers that may repeat the names of earlier ones.
func (s Scope) Sharing() *Scope {
	s.shares = true
	return &s
}

// Init returns what WithInit was given, or else the fallback.
func (s Scope) Init(fallback params.Init) params.Init {
	if s.init == nil {
		return fallback
	}
	return s.init
}

// Name returns the full name of something in s.
func (s Scope) Name(name string) string {
	if s.block == "" || name == "" {
		return s.block + name
	}
	return s.block + "." + name
}

// Enter starts the layer of a name, and returns the Tracer to record it with. The
// Tracer has failed unless every input is a value of this model.
func (s Scope) Enter(name string, inputs ...*Value) *Tracer {
	t := s.tracer
	if t == nil { // a Builder that the caller made, whose layers go nowhere
		return &Tracer{Err: fmt.Errorf("%s: the builder is not from nn.Build", name)}
	}
	if t.outermost != s.outermost {
		t.outermost = s.outermost
		t.at.unit++
	}
	t.at.name = s.Name(name)
	t.at.block = s.block
	t.shares = s.shares
	for i, x := range inputs {
		t.Require(t.values[x], "input %d is not a value that a layer of this model returned", i+1)
	}
	t.Require(len(t.code) < maxInstructions, "the model has more than %d layers", maxInstructions)
	return t
}

// Require fails the trace, in the name of the current layer, unless ok. It
// reports whether the trace goes on.
func (t *Tracer) Require(ok bool, format string, args ...any) bool {
	if !ok && t.Err == nil {
		t.Err = fmt.Errorf(format, args...)
		if t.at.name != "" {
			t.Err = fmt.Errorf("%s: %w", t.at.name, t.Err)
		}
	}
	return t.Err == nil
}

// Declare adds a tensor whose name is the current layer's and a suffix. It returns
// nil if the trace has failed.
func (t *Tracer) Declare(suffix string, init params.Init, shape ...int) *params.Tensor {
	tensor := &params.Tensor{Name: t.at.name + suffix, Shape: shape, Init: init, Float32: len(shape) != 2}
	if earlier := t.names[tensor.Name]; earlier != nil && t.shares {
		t.Require(slices.Equal(earlier.Shape, shape), "it needs the shape %v, but shares one of %v",
			shape, earlier.Shape)
		return earlier
	}
	t.Require(len(shape) >= 1 && len(shape) <= 3, "its shape is %v, want one to three axes", shape)
	size := 1
	for _, d := range shape {
		t.Require(d >= 1 && d <= MaxWidth, "its shape is %v, want sizes from 1 to %d", shape, MaxWidth)
		size = min(size*d, maxElements+1)
	}
	t.Require(t.at.name != "", "a layer with parameters needs a name")
	t.Require(t.names[tensor.Name] == nil, "the name %q is used twice: see Builder.Sharing", tensor.Name)
	if !t.Require(t.elements+size <= maxElements, "the model has more than %d parameters", maxElements) {
		return nil
	}
	t.names[tensor.Name] = tensor
	t.elements += size
	t.Program.Tensors = append(t.Program.Tensors, tensor)
	return tensor
}

// result marks a value as one that layers may take.
func (t *Tracer) result(v *Value) *Value {
	t.values[v] = true
	return v
}

// Input declares the value that the model starts from.
func (t *Tracer) Input(width int) *Value {
	t.Program.Input = t.result(t.value(width, kernel.Float32))
	return t.Program.Input
}

// End is a layer.Output. Head and Bias may be nil.
type End struct {
	Hidden         *Value
	Head, Bias     *params.Tensor
	Scale, Softcap float64
	Context        int
}

// Finish ends the trace.
func (t *Tracer) Finish(end End) (*Program, error) {
	p := &t.Program
	context := end.Context
	t.at.name = "the model's Output"
	if !t.Require(t.values[end.Hidden], "Hidden is not a value that a layer of this model returned") {
		return nil, t.Err
	}
	t.Require((p.Input == nil) != (p.Vocab == 0), "a model starts from either Embed or Input")
	t.Require(context <= MaxWidth && (context > 0 || context == 0 && p.Input != nil),
		"Context is %d, want 1 to %d", context, MaxWidth)
	for _, table := range t.positions {
		t.Require(context > 0 && context <= table.Shape[0],
			"Context is %d, want 1 to the %d positions of %s", context, table.Shape[0], table.Name)
	}
	t.finishHead(end)
	if t.Err != nil {
		return nil, t.Err
	}
	p.Output = end.Hidden
	p.Context = context
	p.operandType = t.operandType
	p.code = needed(t.code, end.Hidden)
	return p, nil
}

func (t *Tracer) finishHead(end End) {
	p := &t.Program
	declare := func(field string, tensor *params.Tensor, shape ...int) {
		t.Require(t.Owns(tensor) && slices.Equal(tensor.Shape, shape),
			"%s, %s, has shape %v, want a parameter of this model of shape %v", field, tensor.Name, tensor.Shape, shape)
		tensor.Alone = true
	}
	if end.Head != nil {
		declare("Head", end.Head, cmp.Or(p.Vocab, end.Head.Shape[0]), end.Hidden.Width)
	}
	if end.Bias != nil && t.Require(end.Head != nil, "there is a HeadBias, %s, but no Head", end.Bias.Name) {
		declare("HeadBias", end.Bias, end.Head.Shape[0])
	}
	t.Require(min(end.Scale, end.Softcap) >= 0 && max(end.Scale, end.Softcap) <= math.MaxFloat32,
		"Scale is %v and Softcap is %v, want each to be 0, or positive and finite", end.Scale, end.Softcap)
	p.Head, p.HeadBias = end.Head, end.Bias
	p.HeadScale = cmp.Or(end.Scale, 1)
	p.HeadSoftcap = end.Softcap
}

// Owns reports whether t has declared a tensor.
func (t *Tracer) Owns(tensor *params.Tensor) bool {
	return tensor != nil && t.names[tensor.Name] == tensor
}
