// Package params stores a model's parameters on a device: in which precision,
// which of them train, and where their gradients go.
//
// Tensors that are added together lie end to end in two banks, one of matrices
// and one of vectors. Neighbours can then be one operand of a product, and a pass
// over many tensors is one kernel. A [Run] is a stretch of a bank that trains, or
// is frozen, as a whole.
package params

import "math/rand/v2"

// Tensor declares a parameter. It holds no values, so stores may share it.
type Tensor struct {
	Name  string
	Shape []int
	Init  Init

	Float32 bool // it is no operand of a product, so it is stored as float32
	Alone   bool // it is a Run of its own, so that a graph can have it as a node
}

// Init gives a tensor its first values, which are zeros until then.
type Init = func(values []float32, random *rand.Rand)

// Size returns the number of elements.
func (t *Tensor) Size() int {
	size := 1
	for _, d := range t.Shape {
		size *= d
	}
	return size
}
