package graph

import (
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// Dtype is the type of a node's elements.
type Dtype = tensor.Dtype

// The largest nodes that an op accepts.
const (
	MaxAxis     = 1<<31 - 1 // so that ids and row numbers fit an int32
	MaxElements = 1 << 36   // 256 GiB of float32
)

// MaxBatch bounds the rows of a batch that a helper allocates before any graph
// runs. It is far above any real one, and low enough that a wrong size cannot
// exhaust memory.
const MaxBatch = 1 << 26

// The dtypes that each kind of input may have.
var (
	Floats   = []Dtype{gorgonia.Float32, gorgonia.Float64}
	Integers = []Dtype{gorgonia.Int, gorgonia.Int32, gorgonia.Int64}
	Numbers  = slices.Concat(Floats, Integers)
	Masks    = slices.Concat(Numbers, []Dtype{gorgonia.Bool})
)

// IsFloat reports whether dtype is among Floats.
func IsFloat(dtype Dtype) bool { return slices.Contains(Floats, dtype) }

// FullType returns the full-precision type of a float node.
func FullType(n *gorgonia.Node) kernel.DType { return FullTypeOf(n.Dtype()) }

// FullTypeOf returns the full-precision type of a float dtype.
func FullTypeOf(dtype Dtype) kernel.DType {
	if dtype == gorgonia.Float64 {
		return kernel.Float64
	}
	return kernel.Float32
}

// DtypeOf returns the dtype of a node that is stored as t.
func DtypeOf(t kernel.DType) Dtype {
	if t == kernel.Float64 {
		return gorgonia.Float64
	}
	return gorgonia.Float32
}

// Size returns the number of elements in n.
func Size(n *gorgonia.Node) int { return sizeOf(n.Shape()) }

func sizeOf(shape tensor.Shape) int {
	size := 1
	for _, d := range shape {
		size *= d
	}
	return size
}

// CheckShape refuses a shape that is empty or too large.
func CheckShape(name string, shape tensor.Shape) error {
	size := 1
	for _, d := range shape {
		if d < 1 {
			return fmt.Errorf("%s has shape %v, which is empty", name, shape)
		}
		if d > MaxAxis || size > MaxElements/d {
			return fmt.Errorf("%s has shape %v, beyond the limits of %d along an axis and %d elements",
				name, shape, MaxAxis, MaxElements)
		}
		size *= d
	}
	return nil
}

// CheckNode refuses a node that is nil, has no usable shape or none of dtypes.
// If shapes are given, it must have one of them.
func CheckNode(name string, n *gorgonia.Node, dtypes []Dtype, shapes ...tensor.Shape) error {
	if n == nil {
		return fmt.Errorf("%s is nil", name)
	}
	if failed, ok := n.Op().(failure); ok {
		return failed.cause
	}
	switch {
	case KindOf(n) == Statement:
		return fmt.Errorf("%s is a statement, not a value", name)
	case !slices.Contains(dtypes, n.Dtype()):
		return fmt.Errorf("%s has dtype %v, want one of %v", name, n.Dtype(), dtypes)
	case len(n.Shape()) == 0 && !n.IsScalar():
		return fmt.Errorf("%s has no shape: give it one with gorgonia.WithShape", name)
	}
	shape := n.Shape()
	if err := CheckShape(name, shape); err != nil || len(shapes) == 0 {
		return err
	}
	want := ""
	for i, s := range shapes {
		if slices.Equal(s, shape) {
			return nil
		}
		if i > 0 {
			want += " or "
		}
		want += fmt.Sprint(s)
	}
	return fmt.Errorf("%s has shape %v, want %s", name, shape, want)
}

// Failed returns a node that CheckNode refuses with cause. It lets a function that
// returns no error hand its failure on to the op that uses the result.
func Failed(cause error) *gorgonia.Node {
	n := gorgonia.NewConstant(float32(math.NaN()), gorgonia.WithName(cause.Error()))
	setOp(n, failure{n.Op(), cause})
	return n
}

type failure struct {
	gorgonia.Op
	cause error
}

// CheckOptional is CheckNode for a node that may be nil.
func CheckOptional(name string, n *gorgonia.Node, dtypes []Dtype, shapes ...tensor.Shape) error {
	if n == nil {
		return nil
	}
	return CheckNode(name, n, dtypes, shapes...)
}

// Position returns the coordinates of element i of a shape, for an error.
func Position(shape tensor.Shape, i int) []int {
	at := make([]int, len(shape))
	for axis := len(shape) - 1; axis >= 0; axis-- {
		at[axis] = i % shape[axis]
		i = i / shape[axis]
	}
	return at
}
