// Package graph is the one place that knows Gorgonia's op contract. An op
// declares its inputs and outputs and supplies a forward and a backward
// function; this package does the typing, hashing, moving of data between host
// and device, and the recovery from panics.
//
//	op := graph.New("Double", backend)
//	x := op.Differentiable("x", node, kernel.Float32)
//	y := op.DeviceOutput(kernel.Float32, node.Shape())
//	err := op.Build(
//		func() error { return backend.Add(y.Buffer, x.Buffer, x.Buffer) },
//		func() error { return backend.Add(x.Grad, y.Grad, y.Grad) })
//	return y.Node, err
//
// An op owns its outputs and gradients and refills them on each run, so a
// steady step allocates no buffer.
package graph

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/kernel"
)

// Op is an op under construction, and then its state between runs.
type Op struct {
	// Ordered makes the op run after every earlier Ordered op of its graph, and
	// its backward pass before theirs, as collectives must.
	Ordered bool

	// Validate, if set, runs once the inputs are read, before the forward function.
	Validate func() error

	// Agree, if set, is told before each pass whether this process is ready for
	// it, and its result replaces that error. Ranks use it to fail together. The
	// digest covers the host inputs, or a host output's upstream gradient.
	Agree func(digest uint32, err error) error

	name     string
	backend  kernel.Backend
	inputs   []*input
	operands []*Operand
	outputs  []*Output

	forward, backward func() error
	training          bool
}

// New starts an op that computes on backend. name heads its errors.
func New(name string, backend kernel.Backend) *Op {
	return &Op{name: name, backend: backend}
}

// Training reports whether gorgonia.Grad has reached the op. If so, Operand.Grad
// is ready for the forward function too.
func (o *Op) Training() bool { return o.training }

// Build adds the op to the graph of its inputs and sets each Output.Node. The
// first output is the only one with a gradient; a nil backward makes it a
// stop-gradient too. backward must set all of every Operand.Grad that is present.
func (o *Op) Build(forward, backward func() error) error {
	o.forward, o.backward = forward, backward
	children := make(gorgonia.Nodes, len(o.inputs))
	wrt := make([]bool, len(o.inputs))
	var g *gorgonia.ExprGraph
	for i, in := range o.inputs {
		children[i] = in.node
		wrt[i] = in.differentiable && backward != nil
		if j := slices.Index(children, in.node); j < i {
			return Fail(o.name, fmt.Errorf("%s and %s are the same node: "+
				"Gorgonia merges inputs of one shape unless their names differ", o.inputs[j].name, in.name))
		}
		switch other := in.node.Graph(); {
		case g == nil:
			g = other
		case other != nil && other != g:
			return Fail(o.name, fmt.Errorf("%s belongs to another graph than %s", in.name, o.inputs[0].name))
		}
	}
	if g == nil {
		return Fail(o.name, errors.New("every input is a constant, so there is no graph to add to"))
	}
	first := o.outputs[0]
	first.Node = (&node{
		owner: o, name: o.name, ordered: o.Ordered, wrt: wrt, result: &first.result,
		do: o.runForward, differentiate: o.differentiate,
	}).add(g, children...)
	for _, out := range o.outputs[1:] {
		out.Node = o.pick(o.name+".output", first.Node, &out.result)
	}
	return nil
}

// IsPick reports whether n only hands on a further output of its one operand.
func IsPick(n *gorgonia.Node) bool {
	ours, ok := n.Op().(*node)
	return ok && ours.do == nil && ours.result.follows == nil
}

// pick returns a node for a result that parent has already computed.
func (o *Op) pick(name string, parent *gorgonia.Node, r *result) *gorgonia.Node {
	return (&node{owner: o, name: name, result: r}).add(parent.Graph(), parent)
}

func (o *Op) runForward(values []gorgonia.Value) error {
	if err := o.agree(o.prepareForward(values), o.hostInputs); err != nil {
		return err
	}
	return o.forward()
}

func (o *Op) prepareForward(values []gorgonia.Value) error {
	for i, in := range o.inputs {
		err := checkBound(in.node, values[i])
		if err == nil {
			err = in.load(values[i])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
	}
	for _, out := range o.outputs {
		if err := out.prepare(); err != nil {
			return err
		}
	}
	for _, operand := range o.operands {
		if o.training && operand.differentiable {
			if err := operand.prepareGrad(); err != nil {
				return fmt.Errorf("gradient of %s: %w", operand.name, err)
			}
		}
	}
	if o.Validate == nil {
		return nil
	}
	return o.Validate()
}

func (o *Op) agree(err error, compared func(io.Writer)) error {
	if o.Agree == nil {
		return err
	}
	digest := crc32.NewIEEE()
	if err == nil {
		compared(digest)
	}
	return o.Agree(digest.Sum32(), err)
}

func (o *Op) hostInputs(digest io.Writer) {
	for _, in := range o.inputs {
		if in.bytes != nil {
			_, _ = digest.Write(in.bytes()) // a hash never fails
		}
	}
}

func (o *Op) hostUpstream(digest io.Writer) {
	if out := o.outputs[0]; !out.remote {
		_, _ = digest.Write(out.Grad.Bytes())
	}
}

// differentiate adds one node for the backward pass and one to pick each gradient.
func (o *Op) differentiate(children gorgonia.Nodes, output, upstream *gorgonia.Node) gorgonia.Nodes {
	o.training = true
	// The inputs are children again, or a stock op could overwrite one too early.
	needs := gorgonia.Nodes{upstream, output}
	for _, in := range o.inputs {
		needs = append(needs, in.node)
	}
	done := &result{dtype: gorgonia.Float32, host: kernel.NewHost(kernel.Float32, 1)}
	pass := (&node{owner: o, name: o.name + ".backward", ordered: o.Ordered, result: done, do: o.runBackward}).
		add(output.Graph(), needs...)

	grads := make(gorgonia.Nodes, len(children))
	for _, operand := range o.operands {
		if operand.differentiable {
			grads[slices.Index(o.inputs, &operand.input)] = o.pick(o.name+".gradient", pass, &operand.grad)
		}
	}
	return grads
}

func (o *Op) runBackward(values []gorgonia.Value) error {
	if err := o.agree(Fail("upstream gradient", o.outputs[0].loadGrad(values[0])), o.hostUpstream); err != nil {
		return err
	}
	if err := o.backward(); err != nil {
		return err
	}
	for _, operand := range o.operands {
		if err := operand.deliverGrad(); err != nil {
			return fmt.Errorf("gradient of %s: %w", operand.name, err)
		}
	}
	return nil
}

// opError is a failure of one of our ops, which Run digs out of the machine's error.
type opError struct {
	op  string
	err error
}

func (e *opError) Error() string { return e.op + ": " + e.err.Error() }
func (e *opError) Unwrap() error { return e.err }

// Fail heads err with the name of an op. It returns nil for nil.
func Fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return &opError{op, err}
}
