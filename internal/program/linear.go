package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Linear is a linear layer of a model.
type Linear struct {
	Name         string
	Weight, Bias *params.Tensor // Bias may be nil
	Transposed   bool           // Weight is [inputs,outputs], not [outputs,inputs]
}

// Widths returns those of the layer's input and output.
func (l Linear) Widths() (inputs, outputs int) {
	if l.Transposed {
		return l.Weight.Shape[0], l.Weight.Shape[1]
	}
	return l.Weight.Shape[1], l.Weight.Shape[0]
}

// Linear applies a linear layer.
func (t *Tracer) Linear(l Linear, x *Value) *Value {
	l.Name = t.at.name
	if !t.shares || !slices.Contains(t.Program.Linears, l) {
		t.Program.Linears = append(t.Program.Linears, l)
	}
	_, outputs := l.Widths()
	y := t.value(outputs, t.operandType)
	t.linear(linear{weights: listOf(l.Weight), biases: listOf(l.Bias), transposed: l.Transposed}, y, x, nil)
	return t.result(y)
}

// UsesOtherwise reports whether the model also reads the weight of l in another way: transposed,
// as a table or as the head.
func (p *Program) UsesOtherwise(l Linear) bool {
	return p.Head == l.Weight || slices.ContainsFunc(p.code, func(ins *instruction) bool {
		product, isLinear := ins.op.(linear)
		alike := isLinear && product.transposed == l.Transposed
		return !alike && slices.Contains(ins.op.(layerOp).tensors(), l.Weight)
	})
}

func listOf(t *params.Tensor) []*params.Tensor {
	if t == nil {
		return nil
	}
	return []*params.Tensor{t}
}

// linear is y = x·weightᵀ + addend + bias, with the inputs x and addend. Several
// weights follow each other in memory, as do their biases, and count as one. An update
// has an output after y. A further output is the SwiGLU of the halves of y.
type linear struct {
	weights, biases []*params.Tensor
	transposed      bool
	anyOrder        bool // in a backward pass, where a row's bits may depend on its batch
	onlyGated       bool // nothing else reads y
	update          *update
}

func (e *emitter) linear(l linear, y, x, addend *Value) {
	addend = e.as(addend, y.dtype)
	e.emit(l, []*Value{e.as(x, e.operandType), addend}, y).addend = addend
}

func (l linear) tensors() []*params.Tensor {
	return slices.Concat(l.weights, l.biases, l.update.tensors())
}

// matrix shapes the weights, or their gradient.
func (l linear) matrix(b kernel.Buffer) kernel.Matrix { return kernel.Dense(b, l.weights[0].Shape[1]) }

func (l linear) run(r *Runner, in, out []kernel.Matrix) error {
	job := kernel.MatMulJob{
		C: out[0], A: in[0], B: l.matrix(r.Weights.Of(l.weights...)), TransB: !l.transposed,
		Addend: in[1], Bias: r.Weights.Of(l.biases...), AnyOrder: l.anyOrder,
	}
	out = out[1:]
	if l.update != nil {
		job.LowRank = l.update.term(r, out[0])
		out = out[1:]
	}
	if len(out) > 0 {
		job.Gated = out[0]
		job.OnlyGated = l.onlyGated
	}
	return r.backend.MatMul(job)
}

func (l linear) backward(d *differentiator, ins *instruction, dy *Value) {
	x, addend := ins.in[0], ins.in[1]
	d.add(addend, dy)
	d.sumRows(l.biases, dy)
	if d.train(l.weights) {
		d.emit(weightGrad(l), []*Value{d.as(dy, d.operandType), d.saved(x)}).trains = true
	}
	if d.wanted[x] {
		dx, earlier := d.replace(x)
		d.linear(linear{weights: l.weights, transposed: !l.transposed, anyOrder: true}, dx, dy, earlier)
	}
	if l.update != nil {
		l.update.backward(d, ins, dy)
	}
}

// weightGrad adds dyᵀ·x to the gradient of the weights.
type weightGrad linear

func (l weightGrad) run(r *Runner, in, _ []kernel.Matrix) error {
	sum, add, err := r.gradients.Claim(l.weights...)
	if err != nil {
		return err
	}
	job := kernel.MatMulJob{C: linear(l).matrix(sum), A: in[0], TransA: true, B: in[1]}
	if l.transposed {
		job.A, job.B = job.B, job.A
	}
	if add {
		job.Addend = job.C
	}
	return r.backend.MatMul(job)
}
