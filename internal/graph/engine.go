package graph

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// engine is the tensor.Engine of one Tensor. It serves the two stock operations
// that a graph on a device needs: Read, and the Add that sums gradients.
type engine struct{ t *Tensor }

var (
	_ tensor.Adder = engine{}

	errOnDevice = errors.New("a tensor on a device takes no stock op but Read and Add")
)

// Memcpy serves every Read after the first.
func (e engine) Memcpy(dst, _ tensor.Memory) error {
	host, ok := dst.(interface{ Float32s() []float32 })
	if !ok {
		return errOnDevice
	}
	e.t.download(host.Float32s())
	return nil
}

func (e engine) Add(_, other tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	a := e.t
	b := tensorOf(other)
	if b == nil || b.backend != a.backend || a.buffer.Len != b.buffer.Len {
		return nil, fmt.Errorf("cannot add a tensor of another device or shape to a %v", a)
	}
	if a.buffer.Type != kernel.Float32 || b.buffer.Type != kernel.Float32 {
		return nil, fmt.Errorf("cannot add a %v and a %v: both must be stored as float32", a, b)
	}
	options := tensor.ParseFuncOpts(opts...)
	sum := tensorOf(options.Reuse())
	switch {
	case sum != nil:
	case !options.Safe():
		sum = a
	case a.sums[b] != nil:
		sum = a.sums[b]
	default:
		buffer, err := a.backend.Alloc(kernel.Float32, a.buffer.Len)
		if err != nil {
			return nil, err
		}
		// A right operand that is new on each run must not pile up.
		const most = 16
		if a.sums == nil || len(a.sums) == most {
			a.sums = map[*Tensor]*Tensor{}
		}
		sum = newTensor(a.backend, buffer, a.Shape())
		a.sums[b] = sum
	}
	return sum, a.backend.Add(sum.buffer, a.buffer, b.buffer)
}

// tensorOf finds the Tensor behind t, which Gorgonia may have cut down to its Dense.
func tensorOf(t tensor.Tensor) *Tensor {
	if t == nil {
		return nil
	}
	e, _ := t.Engine().(engine)
	return e.t
}

func (engine) AddScalar(tensor.Tensor, any, bool, ...tensor.FuncOpt) (tensor.Tensor, error) {
	return nil, errOnDevice
}

func (engine) AllocAccessible() bool                           { return false }
func (engine) Alloc(int64) (tensor.Memory, error)              { return nil, errOnDevice }
func (engine) Free(tensor.Memory, int64) error                 { return errOnDevice }
func (engine) Memset(tensor.Memory, any) error                 { return errOnDevice }
func (engine) Memclr(tensor.Memory)                            {}
func (engine) Accessible(tensor.Memory) (tensor.Memory, error) { return nil, errOnDevice }
func (engine) WorksWith(tensor.DataOrder) bool                 { return true }
