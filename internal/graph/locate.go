package graph

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// Locate returns the memory of a full-precision, contiguous tensor, for changing it in
// place, with its back end if that is not the host.
func Locate(t tensor.Tensor) (kernel.Buffer, kernel.Backend, error) {
	switch t := t.(type) {
	case *Tensor:
		if t.buffer.Type == kernel.Float32 {
			return t.buffer, t.backend, nil
		}
	case *tensor.Dense:
		if t == nil || !IsFloat(t.Dtype()) || t.RequiresIterator() ||
			t.Len() != sizeOf(t.Shape()) || !t.IsNativelyAccessible() {
			return kernel.Buffer{}, nil, errors.New("the tensor must be contiguous, and float32 or float64")
		}
		if t.Dtype() == tensor.Float64 {
			return kernel.Host(t.Float64s()), nil, nil
		}
		return kernel.Host(t.Float32s()), nil, nil
	}
	return kernel.Buffer{}, nil, fmt.Errorf("a dense tensor stored as float32 or float64 is wanted, not %v", t)
}

// Stager lets code on the host change tensors that may live on a device.
type Stager struct{ host []float32 }

// Update calls change with t's elements in host memory, and keeps what it leaves
// there. change is called even if they cannot be had, with the reason.
func (s *Stager) Update(t tensor.Tensor, change func(kernel.Buffer, error) error) error {
	b, backend, err := Locate(t)
	if backend == nil {
		return change(b, err)
	}
	if len(s.host) < b.Len {
		s.host = make([]float32, b.Len)
	}
	host := kernel.Host(s.host[:b.Len])
	if err := change(host, backend.Copy(host, b)); err != nil {
		return err
	}
	return backend.Copy(b, host)
}
