package graph

import (
	"iter"

	"gorgonia.org/tensor"
)

// axis views a row-major tensor as [outer, length, inner], around one of its axes.
type axis struct{ outer, length, inner int }

func axisOf(shape tensor.Shape, along int) axis {
	return axis{outer: sizeOf(shape[:along]), length: shape[along], inner: sizeOf(shape[along+1:])}
}

// lines yields the index of the first element of each line along the axis, and one past its last.
// The elements of a line are inner apart.
func (a axis) lines() iter.Seq2[int, int] {
	return func(yield func(first, end int) bool) {
		for o := range a.outer {
			for i := range a.inner {
				if !yield(o*a.length*a.inner+i, (o+1)*a.length*a.inner) {
					return
				}
			}
		}
	}
}

// slab returns the inner elements of data at [o, k].
func slab[T Number](data []T, a axis, o, k int) []T { return data[(o*a.length+k)*a.inner:][:a.inner] }
