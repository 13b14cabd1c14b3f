package graph

import (
	"cmp"
	"fmt"
	"unsafe"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
)

// input is a child of an op's node.
type input struct {
	name           string
	node           *gorgonia.Node
	differentiable bool
	load           func(gorgonia.Value) error
	bytes          func() []byte // of a List
}

// List is an input that the op reads on the host: ids, masks and other numbers
// per row.
type List[T Number] struct {
	Data []T // row-major, and nil if the input is absent; the op must not change it
}

// HostInput declares an input that is converted to T. A nil node is absent.
func HostInput[T Number](o *Op, name string, n *gorgonia.Node) *List[T] {
	list := new(List[T])
	if n == nil {
		return list
	}
	var scratch []T
	size := Size(n)
	dtype := n.Dtype()
	bytes := func() []byte {
		return unsafe.Slice((*byte)(unsafe.Pointer(&list.Data[0])), size*int(unsafe.Sizeof(list.Data[0])))
	}
	o.inputs = append(o.inputs, &input{name: name, node: n, bytes: bytes, load: func(v gorgonia.Value) (err error) {
		err = checkValue(v, dtype, size)
		if err == nil {
			list.Data, err = elements(v, &scratch)
		}
		return err
	}})
	return list
}

// Operand is a float input in the memory of the op's back end. A value that is
// on the host, strided or of another type is copied there on each run.
type Operand struct {
	Buffer kernel.Buffer // the op must not change it
	Grad   kernel.Buffer // in full precision; present if the operand is differentiable and the op is Training

	input
	stage
	grad result
}

// AsStored is the type of an operand that may be in either precision.
const AsStored kernel.DType = 0

// Constant declares an operand without a gradient, stored as t. A nil node is absent.
func (o *Op) Constant(name string, n *gorgonia.Node, t kernel.DType) *Operand {
	operand := new(Operand)
	if n == nil {
		return operand
	}
	operand.stage = stage{backend: o.backend, as: t, dtype: n.Dtype(), size: Size(n)}
	operand.grad = result{dtype: n.Dtype(), shape: n.Shape(), follows: n}
	operand.input = input{name: name, node: n, load: func(v gorgonia.Value) (err error) {
		operand.Buffer, err = operand.buffer(v)
		return err
	}}
	o.inputs = append(o.inputs, &operand.input)
	o.operands = append(o.operands, operand)
	return operand
}

// Differentiable declares an operand with a gradient, which is delivered to
// wherever the operand's value lives.
func (o *Op) Differentiable(name string, n *gorgonia.Node, t kernel.DType) *Operand {
	operand := o.Constant(name, n, t)
	operand.differentiable = n != nil
	return operand
}

// Resident declares an operand with a gradient, which is read wherever its value
// lives, whatever the op's back end: see Backend.
func (o *Op) Resident(name string, n *gorgonia.Node) *Operand {
	operand := o.Differentiable(name, n, AsStored)
	load := operand.load
	operand.load = func(v gorgonia.Value) error {
		backend := device.Handle{}.Backend()
		if t, ok := v.(*Tensor); ok {
			backend = t.backend
		}
		if backend != operand.backend {
			operand.backend = backend
			operand.Grad = kernel.Buffer{}
			operand.grad.device = nil
		}
		return load(v)
	}
	return operand
}

// Backend returns the back end in whose memory Buffer and Grad are.
func (p *Operand) Backend() kernel.Backend { return p.backend }

func (p *Operand) prepareGrad() (err error) {
	if !p.Grad.Present() {
		if p.Grad, err = p.backend.Alloc(FullTypeOf(p.dtype), p.size); err != nil {
			return err
		}
	}
	switch {
	case !p.backend.Remote():
		p.grad.host = p.Grad
	case p.resident && p.grad.device == nil:
		p.grad.device = newTensor(p.backend, p.Grad, p.grad.shape)
	case !p.resident:
		p.grad.device = nil
		if !p.grad.host.Present() {
			p.grad.host = kernel.NewHost(p.Grad.Type, p.size)
		}
	}
	return nil
}

func (p *Operand) deliverGrad() error {
	if !p.Grad.Present() || !p.backend.Remote() || p.resident {
		return nil
	}
	return p.backend.Copy(p.grad.host, p.Grad)
}

// stage brings the values of one node into a back end's memory.
type stage struct {
	backend kernel.Backend // nil for the host
	as      kernel.DType
	dtype   Dtype
	size    int

	resident bool // whether the last value was on the device already
	copy     kernel.Buffer
	f32      []float32
	f64      []float64
}

func (s *stage) buffer(v gorgonia.Value) (b kernel.Buffer, err error) {
	if err := checkValue(v, s.dtype, s.size); err != nil {
		return b, err
	}
	t, resident := v.(*Tensor)
	s.resident = resident
	switch {
	case resident && s.backend != nil && t.backend != s.backend:
		return b, fmt.Errorf("it is a %v, but the op was built for another Device (%v): "+
			"put the operands on one Device, and give that or none to WithDevice", t, s.backend)
	case resident && s.backend != nil:
		b = t.buffer
	case s.dtype == gorgonia.Float64:
		b, err = hostBuffer(v, &s.f64)
	default:
		b, err = hostBuffer(v, &s.f32)
	}
	as := cmp.Or(s.as, b.Type)
	if err != nil || s.backend == nil || b.Type == as && (resident || !s.backend.Remote()) {
		return b, err
	}
	if !s.copy.Present() {
		if s.copy, err = s.backend.Alloc(as, s.size); err != nil {
			return b, err
		}
	}
	return s.copy, s.backend.Copy(s.copy, b)
}

func hostBuffer[F kernel.Float](v gorgonia.Value, scratch *[]F) (kernel.Buffer, error) {
	data, err := elements(v, scratch)
	return kernel.Host(data), err
}
