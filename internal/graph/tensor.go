package graph

import (
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// Tensor is a Float32 value that stock ops cannot read: it is in device memory, or stored as bfloat16.
//
// It embeds a Dense, because only such a value gets through Gorgonia's sum of
// two gradients, and keeps its engine there. The Dense has one element of host
// memory and is marked inaccessible, so nothing follows a device address.
type Tensor struct {
	*tensor.Dense
	backend kernel.Backend
	buffer  kernel.Buffer
	sums    map[*Tensor]*Tensor // by right operand: where Add puts a sum that may overwrite neither
}

func isOpaque(backend kernel.Backend, stored kernel.DType) bool {
	return backend.Remote() || stored == kernel.BFloat16
}

// Wrap returns b as a value for a node of the given shape. It shares b's memory.
func Wrap(backend kernel.Backend, b kernel.Buffer, shape tensor.Shape) tensor.Tensor {
	switch {
	case isOpaque(backend, b.Type):
		return newTensor(backend, b, shape)
	case b.Type == kernel.Float64:
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(kernel.View[float64](b)))
	default:
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(kernel.View[float32](b)))
	}
}

// Upload copies a float tensor to the back end. A vector stays in full precision, since it is
// no operand of a product; the rest take operand precision.
func Upload(backend kernel.Backend, t tensor.Tensor) (tensor.Tensor, error) {
	if dense, isDense := t.(*tensor.Dense); t == nil || isDense && dense == nil {
		return nil, errors.New("the tensor is nil")
	}
	if !IsFloat(t.Dtype()) || t.Dims() == 0 {
		return nil, fmt.Errorf("the tensor is %v of shape %v: only float tensors live on a device",
			t.Dtype(), t.Shape())
	}
	if err := CheckShape("the tensor", t.Shape()); err != nil {
		return nil, err
	}
	stored, err := backend.OperandType(FullTypeOf(t.Dtype()))
	if err != nil {
		return nil, err
	}
	if t.Dims() == 1 {
		stored = FullTypeOf(t.Dtype())
	}
	onHost := stage{dtype: t.Dtype(), size: sizeOf(t.Shape())}
	src, err := onHost.buffer(t)
	if err != nil {
		return nil, err
	}
	dst, err := backend.Alloc(stored, src.Len)
	if err != nil {
		return nil, err
	}
	if err := backend.Copy(dst, src); err != nil {
		return nil, err
	}
	return Wrap(backend, dst, t.Shape()), nil
}

// BufferOf returns the memory of a contiguous float value on backend, such as
// the gradient that one of our ops delivered.
func BufferOf(backend kernel.Backend, v tensor.Tensor) (kernel.Buffer, error) {
	if t, ok := v.(*Tensor); ok && t.backend == backend {
		return t.buffer, nil
	}
	if _, ok := v.(*tensor.Dense); !ok || backend.Remote() {
		return kernel.Buffer{}, fmt.Errorf("the value does not live on %v", backend)
	}
	onHost := stage{dtype: v.Dtype(), size: sizeOf(v.Shape())}
	return onHost.buffer(v)
}

func newTensor(backend kernel.Backend, b kernel.Buffer, shape tensor.Shape) *Tensor {
	t := &Tensor{backend: backend, buffer: b}
	t.Dense = tensor.New(tensor.WithBacking([]float32{0}), tensor.WithEngine(engine{t}))
	t.AP = tensor.MakeAP(shape.Clone(), shape.CalcStrides(), 0, 0)
	return t
}

// download fills dst, with NaN if the device has failed: Gorgonia's Read has no
// way to report that.
func (t *Tensor) download(dst []float32) []float32 {
	if t.backend.Copy(kernel.Host(dst), t.buffer) != nil {
		for i := range dst {
			dst[i] = float32(math.NaN())
		}
	}
	return dst
}

// Data returns a copy on the host.
func (t *Tensor) Data() any { return t.download(make([]float32, t.buffer.Len)) }

// Clone returns a Dense on the host, which is what Gorgonia's Read insists on.
func (t *Tensor) Clone() any {
	return tensor.New(tensor.WithShape(t.Shape()...), tensor.WithBacking(t.Data()))
}

func (t *Tensor) String() string {
	return fmt.Sprintf("%v tensor %v on %v", t.buffer.Type, t.Shape(), t.backend)
}

// Format prints String, whatever the verb.
func (t *Tensor) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, t.String()) }
