package graph

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// Number is a type that values are read as.
type Number interface {
	float32 | float64 | int | int32 | int64
}

// Values returns a copy of n's value on the host.
func Values[T Number](n *gorgonia.Node) ([]T, error) {
	if n == nil {
		return nil, errors.New("the node is nil")
	}
	v, err := computedValue(n)
	if err != nil {
		return nil, err
	}
	if isInteger[T]() && IsFloat(v.Dtype()) {
		return nil, fmt.Errorf("%s is %v, which %T cannot hold", n.Name(), v.Dtype(), T(0))
	}
	if err := checkRange[T](v); err != nil {
		return nil, fmt.Errorf("%s: %w", n.Name(), err)
	}
	var scratch []T
	data, err := elements(v, &scratch)
	if scratch == nil {
		data = slices.Clone(data)
	}
	return data, err
}

func isInteger[T Number]() bool { return T(1)/2 == 0 }

// checkRange refuses integers that an integer type T would wrap around.
func checkRange[T Number](v gorgonia.Value) error {
	if !isInteger[T]() || unsafe.Sizeof(T(0)) == 8 {
		return nil
	}
	values, err := elements(v, new([]int64))
	for _, x := range values {
		if int64(T(x)) != x {
			return fmt.Errorf("%T cannot hold %d", T(0), x)
		}
	}
	return err
}

// checkBound catches a tensor that was transposed or reshaped after it was bound
// to n. Stock ops are loose about the shapes of what they compute.
func checkBound(n *gorgonia.Node, v gorgonia.Value) error {
	if v == nil || !n.IsVar() {
		return nil
	}
	isOne := func(d int) bool { return d == 1 }
	if !slices.Equal(slices.DeleteFunc(n.Shape(), isOne), slices.DeleteFunc(v.Shape().Clone(), isOne)) {
		return fmt.Errorf("its value is %v of shape %v, but the node has shape %v", v.Dtype(), v.Shape(), n.Shape())
	}
	return nil
}

func checkValue(v gorgonia.Value, dtype Dtype, size int) error {
	if v == nil {
		return errors.New("no value is bound")
	}
	if v.Dtype() != dtype || sizeOf(v.Shape()) != size {
		return fmt.Errorf("its value is %v of shape %v, but the node has %d elements of %v",
			v.Dtype(), v.Shape(), size, dtype)
	}
	return nil
}

// elements returns v in row-major order: its own memory where that will do, and
// otherwise a copy in scratch.
func elements[T Number](v gorgonia.Value, scratch *[]T) ([]T, error) {
	switch t := v.(type) {
	case *Tensor:
		data := make([]float32, t.buffer.Len)
		if err := t.backend.Copy(kernel.Host(data), t.buffer); err != nil {
			return nil, err
		}
		return convert(data, nil, len(data), scratch), nil
	case *tensor.Dense:
		if t.IsMasked() || !t.IsNativelyAccessible() {
			return nil, errors.New("a masked tensor, or one of another engine, cannot be read")
		}
		if !t.IsScalar() {
			return denseElements(t, scratch)
		}
	}
	var x T
	switch s := v.Data().(type) {
	case float32:
		x = T(s)
	case float64:
		x = T(s)
	case int:
		x = T(s)
	case int32:
		x = T(s)
	case int64:
		x = T(s)
	case bool:
		if s {
			x = 1
		}
	default:
		return nil, fmt.Errorf("a %T of %v cannot be read", v, v.Dtype())
	}
	*scratch = append((*scratch)[:0], x)
	return *scratch, nil
}

func denseElements[T Number](t *tensor.Dense, scratch *[]T) ([]T, error) {
	size := sizeOf(t.Shape())
	var order tensor.Iterator
	if size > 1 && (t.RequiresIterator() || t.DataOrder().IsColMajor() || t.Len() != size) {
		order = t.Iterator()
	}
	data := t.Data()
	if same, ok := data.([]T); ok && order == nil {
		return same[:size], nil
	}
	switch data := data.(type) {
	case []float32:
		return convert(data, order, size, scratch), nil
	case []float64:
		return convert(data, order, size, scratch), nil
	case []int:
		return convert(data, order, size, scratch), nil
	case []int32:
		return convert(data, order, size, scratch), nil
	case []int64:
		return convert(data, order, size, scratch), nil
	case []bool:
		bits := make([]int32, len(data))
		for i, set := range data {
			if set {
				bits[i] = 1
			}
		}
		return convert(bits, order, size, scratch), nil
	}
	return nil, fmt.Errorf("a tensor of %v cannot be read", t.Dtype())
}

// convert copies size elements of data into scratch, in the given order if any.
func convert[T, S Number](data []S, order tensor.Iterator, size int, scratch *[]T) []T {
	out := slices.Grow((*scratch)[:0], size)[:size]
	*scratch = out
	if order == nil {
		for i, x := range data[:size] {
			out[i] = T(x)
		}
		return out
	}
	for i := range out {
		at, _ := order.Next() // fails only past the last element
		out[i] = T(data[at])
	}
	return out
}
