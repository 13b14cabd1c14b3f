package graph

import (
	"cmp"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// gather stands in for ByIndices, which does not check its indices, and whose
// gradient is right only for the rows of a matrix.
type gather struct {
	stock gorgonia.Op
	from  tensor.Shape
	along int
}

func gatherOf(n *gorgonia.Node) gather {
	return gather{stock: n.Op(), from: Children(n)[0].Shape(), along: int(setting(n, "axis").Int())}
}

func (g gather) indices(v gorgonia.Value) ([]int, error) {
	indices, err := elements(v, new([]int))
	for i, index := range indices {
		if index < 0 || index >= g.from[g.along] {
			return nil, fmt.Errorf("at position %d: index %d is outside axis %d of shape %v", i, index, g.along, g.from)
		}
	}
	return indices, err
}

// forward takes the source and the indices.
func (g gather) forward(operands ...gorgonia.Value) (gorgonia.Value, error) {
	indices, err := g.indices(operands[1])
	if err != nil {
		return nil, err
	}
	switch operands[0].Dtype() {
	case tensor.Float32:
		return gatherSlabs[float32](g, operands[0], indices)
	case tensor.Float64:
		return gatherSlabs[float64](g, operands[0], indices)
	default:
		return g.stock.Do(operands...)
	}
}

func gatherSlabs[F float32 | float64](g gather, source gorgonia.Value, indices []int) (gorgonia.Value, error) {
	x, err := elements(source, new([]F))
	if err != nil {
		return nil, err
	}
	a := axisOf(g.from, g.along)
	shape := g.from.Clone()
	shape[g.along] = len(indices)
	y := make([]F, 0, sizeOf(shape))
	for o := range a.outer {
		for _, index := range indices {
			y = append(y, slab(x, a, o, index)...)
		}
	}
	return valueOf(y, shape), nil
}

// backward takes the source, the gradient of the result and the indices.
func (g gather) backward(operands ...gorgonia.Value) (gorgonia.Value, error) {
	if operands[0].Dtype() == tensor.Float32 {
		return scatterSlabs[float32](g, operands[1], operands[2])
	}
	return scatterSlabs[float64](g, operands[1], operands[2])
}

func scatterSlabs[F float32 | float64](g gather, upstream, list gorgonia.Value) (gorgonia.Value, error) {
	dy, upstreamErr := elements(upstream, new([]F))
	indices, indexErr := g.indices(list)
	if err := cmp.Or(upstreamErr, indexErr); err != nil {
		return nil, err
	}
	a := axisOf(g.from, g.along)
	dx := make([]F, sizeOf(g.from))
	for o := range a.outer {
		for _, index := range indices {
			sums := slab(dx, a, o, index)
			for i := range sums {
				sums[i] += dy[i]
			}
			dy = dy[a.inner:]
		}
	}
	return valueOf(dx, g.from), nil
}
