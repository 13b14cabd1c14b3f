// Package program holds a model as a list of instructions, and runs it.
//
// A [Tracer] records the list once. Each instruction reads values and defines new
// ones, which are matrices whose number of rows is known only at run time.
// [Program.Plan] then rewrites the list in passes:
//
//	fuse.go      folds additions, rotations and SwiGLU into their neighbours, and merges products
//	adapter.go   adds the terms of LoRA to products
//	backward.go  appends the backward pass, for the tensors that train
//	memory.go    gives each value a place, in buffers that are reused
//
// A [Runner] executes the plan. The forward pass is the same list for training,
// scoring and decoding, which is why all three give the same bits.
//
// Each kind of layer has one file, with its forward and its backward instructions.
package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Program is a traced model, or a block of one.
type Program struct {
	Tensors []*params.Tensor // in the order of their declaration
	Linears []Linear

	Input  *Value // nil for a model that takes token ids
	Output *Value

	Head, HeadBias *params.Tensor // either may be nil
	HeadScale      float64        // of the logits
	HeadSoftcap    float64        // 0 means none
	Vocab          int            // 0 for a model that takes no ids
	Context        int            // the most positions in a sequence; 0 means any number

	States []State // what it keeps for a sequence while it generates

	operandType kernel.DType
	code        []*instruction
}

// Value is the result of an instruction: a matrix with a row for each token.
type Value struct {
	Width int
	From  string // the layer that gives it, for errors

	RotatedHeadDim int // the size of the heads that a rotation has turned in it, or 0

	dtype       kernel.DType
	float32Grad bool // its gradient is float32 even if it is in operand precision itself
}

// op is what an instruction does. An input that is nil arrives as an absent Matrix.
type op interface {
	run(r *Runner, in, out []kernel.Matrix) error
}

// layerOp is an op of the forward pass.
type layerOp interface {
	op

	// tensors lists the parameters that the op reads.
	tensors() []*params.Tensor

	// backward emits what takes the gradients of the outputs to those of the
	// inputs and tensors. dy is the gradient of the first output.
	backward(d *differentiator, ins *instruction, dy *Value)
}

// noTensors is part of every layerOp without parameters.
type noTensors struct{}

func (noTensors) tensors() []*params.Tensor { return nil }

type instruction struct {
	origin
	op      op
	in, out []*Value

	// addend, if set, is the last input, which the first output may overwrite.
	addend *Value

	// trains marks an instruction that adds to a tensor's gradient.
	trains bool
}

// origin says where in the model an instruction comes from.
type origin struct {
	name  string // of its layer
	block string // the innermost block around it, or ""

	// unit numbers the stretches of code that lie in one outermost block, or in
	// none. A unit is recomputed as a whole, so no pass moves work out of one.
	unit int
}

// emitter builds a list of instructions.
type emitter struct {
	operandType kernel.DType
	at          origin
	code        []*instruction
	converted   map[conversion]*Value
}

type conversion struct {
	value *Value
	dtype kernel.DType
	block string
	unit  int
}

func newEmitter(operandType kernel.DType) emitter {
	return emitter{operandType: operandType, converted: map[conversion]*Value{}}
}

func (e *emitter) value(width int, dtype kernel.DType) *Value {
	return &Value{Width: width, From: e.at.name, dtype: dtype}
}

func (e *emitter) emit(op op, in []*Value, out ...*Value) *instruction {
	ins := &instruction{origin: e.at, op: op, in: in, out: out}
	e.code = append(e.code, ins)
	return ins
}

// as returns x in the given type. On a device with one type, that is always x.
func (e *emitter) as(x *Value, dtype kernel.DType) *Value {
	if x == nil || x.dtype == dtype {
		return x
	}
	key := conversion{x, dtype, e.at.block, e.at.unit}
	if e.converted[key] == nil {
		e.converted[key] = e.copy(x, dtype)
	}
	return e.converted[key]
}

// copy returns a new value with the elements of x.
func (e *emitter) copy(x *Value, dtype kernel.DType) *Value {
	y := e.elementwise(kernel.Scale, 1, dtype, x, nil)
	y.float32Grad = x.dtype == kernel.Float32
	return y
}

// needed returns code without the instructions that neither train nor lead to result.
func needed(code []*instruction, result *Value) (kept []*instruction) {
	wanted := map[*Value]bool{result: true}
	for _, ins := range slices.Backward(code) {
		if ins.trains || slices.ContainsFunc(ins.out, func(v *Value) bool { return v != nil && wanted[v] }) {
			kept = append(kept, ins)
			for _, v := range ins.in {
				wanted[v] = true
			}
		}
	}
	slices.Reverse(kept)
	return kept
}
