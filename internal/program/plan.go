package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Options says what a plan is for.
type Options struct {
	Store   *params.Store
	Adapter Adapter

	// Trains, if set, asks for a backward pass, with the gradients of the input
	// and of the tensors for which it is true.
	Trains    func(*params.Tensor) bool
	Recompute bool // the backward pass computes each block's values again
}

// Plan is a program that is ready to run.
type Plan struct {
	forward, backward []*instruction
	homes             map[*Value]home
	buffers           []shape
	updates           []*update
	operandType       kernel.DType
}

// The first buffers of a plan are its caller's.
const (
	inputBuffer = iota
	outputBuffer
	upstreamBuffer
	inputGradBuffer
	ownBuffers
)

// InputType returns the type in which a Runner takes the input.
func (p *Program) InputType() kernel.DType { return p.Input.dtype }

// OutputType returns the type in which a Runner gives the output: in operand precision for a
// head, whose operand it is, and otherwise float32.
func (p *Program) OutputType() kernel.DType {
	if p.Head != nil {
		return p.operandType
	}
	return kernel.Float32
}

// HeadIn returns the head with its weights in store, and without rows.
func (p *Program) HeadIn(store *params.Store) kernel.Batch {
	vocab := p.Head.Shape[0]
	weights := store.Operands()
	shape := kernel.HeadShape{
		FullType: kernel.Float32, H: p.Output.Width, V: vocab, Vocab: vocab, Scale: p.HeadScale, Softcap: p.HeadSoftcap,
	}
	return kernel.Batch{HeadShape: shape, W: weights.Of(p.Head), Bias: weights.Of(listOf(p.HeadBias)...)}
}

// Reads lists the tensors that a plan with this adapter reads.
func (p *Program) Reads(adapter Adapter) (tensors []*params.Tensor) {
	code, _ := adapt(p.code, p.operandType, adapter)
	for _, ins := range code {
		tensors = append(tensors, ins.op.(layerOp).tensors()...)
	}
	return tensors
}

// Plan runs the passes.
func (p *Program) Plan(opts Options) *Plan {
	code := foldAdds(p.code, p.Output)
	code = mergeProducts(code, opts)
	code, updates := adapt(code, p.operandType, opts.Adapter)
	code = foldRotations(code, p.Output)

	externals := make([]*Value, ownBuffers)
	export := func(v *Value, buffer int, dtype kernel.DType) *instruction {
		externals[buffer] = &Value{Width: v.Width, dtype: dtype}
		return &instruction{origin: origin{name: v.From}, op: join{}, in: []*Value{v}, out: []*Value{externals[buffer]}}
	}
	externals[inputBuffer] = p.Input
	plan := &Plan{operandType: p.operandType, updates: updates}
	plan.forward = slices.Concat(code, []*instruction{export(p.Output, outputBuffer, p.OutputType())})
	if opts.Trains != nil {
		externals[upstreamBuffer] = &Value{Width: p.Output.Width, dtype: kernel.Float32}
		backward, inputGrad := p.differentiate(code, externals[upstreamBuffer], opts)
		if p.Input != nil {
			backward = append(backward, export(inputGrad, inputGradBuffer, kernel.Float32))
		}
		plan.backward = needed(backward, externals[inputGradBuffer])
	}
	plan.forward = foldGates(plan.forward, plan.backward)
	plan.backward = foldRoundings(foldGates(plan.backward, nil))
	plan.homes, plan.buffers = place(slices.Concat(plan.forward, plan.backward), externals)
	return plan
}

// Widest returns the most elements that a row of any value has.
func (p *Plan) Widest() (widest int) {
	for _, b := range p.buffers {
		widest = max(widest, b.width)
	}
	return widest
}

// Bytes returns the memory that a Runner takes for so many rows.
func (p *Plan) Bytes(rows int) (bytes int) {
	for _, b := range p.buffers[ownBuffers:] {
		bytes += rows * b.width * b.dtype.Size()
	}
	for _, u := range p.updates {
		bytes += u.outputs * u.rank * p.operandType.Size()
	}
	return bytes
}
