package graph

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// reduction stands in for Sum and Max, and so serves Mean and the gradients of broadcasts too.
type reduction struct {
	from, to tensor.Shape
	dtype    Dtype
	along    []int // rising
	isMax    bool
}

func reductionOf(n *gorgonia.Node) reduction {
	r := reduction{from: Children(n)[0].Shape(), to: n.Shape(), dtype: n.Dtype(), isMax: stockType(n) == "maxOp"}
	for _, along := range setting(n, "along").Seq2() {
		r.along = append(r.along, int(along.Int()))
	}
	slices.Sort(r.along)
	r.along = slices.Compact(r.along)
	return r
}

// longestFloat32Sum is how many float32 terms can be added one by one within a relative error of 2e-5.
const longestFloat32Sum = 256

// stockIsWrong reports whether Gorgonia may miscount its strides, as it does on the
// inner axes of four or more, or lose a long sum to rounding.
func (r reduction) stockIsWrong() bool {
	if !slices.Contains(Numbers, r.dtype) {
		return false
	}
	drifts := !r.isMax && r.dtype == tensor.Float32 && sizeOf(r.from) > longestFloat32Sum*sizeOf(r.to)
	return drifts || len(r.from) >= 4
}

func (r reduction) forward(operands ...gorgonia.Value) (gorgonia.Value, error) {
	switch r.dtype {
	case tensor.Float32:
		return reduce[float32, float64](r, operands[0])
	case tensor.Float64:
		return reduce[float64, float64](r, operands[0])
	case tensor.Int32:
		return reduce[int32, int64](r, operands[0])
	case tensor.Int64:
		return reduce[int64, int64](r, operands[0])
	default:
		return reduce[int, int64](r, operands[0])
	}
}

// reduce folds one axis after another, and keeps the results in the type Wide until the end.
func reduce[T, Wide Number](r reduction, operand gorgonia.Value) (gorgonia.Value, error) {
	x, err := elements(operand, new([]T))
	if err != nil {
		return nil, err
	}
	shape := r.from.Clone()
	folded := fold[Wide](x, axisOf(shape, r.along[0]), r.isMax)
	shape[r.along[0]] = 1
	for _, along := range r.along[1:] {
		folded = fold[Wide](folded, axisOf(shape, along), r.isMax)
		shape[along] = 1
	}
	return valueOf(convert(folded, nil, len(folded), new([]T)), r.to), nil
}

func fold[Wide, T Number](x []T, a axis, isMax bool) []Wide {
	folded := make([]Wide, a.outer*a.inner)
	for o := range a.outer {
		results := folded[o*a.inner:][:a.inner]
		block := x[o*a.length*a.inner:][:a.length*a.inner]
		switch {
		case isMax:
			convert(block, nil, a.inner, &results)
			for row := range slices.Chunk(block, a.inner) {
				for i, term := range row {
					results[i] = max(results[i], Wide(term))
				}
			}
		case a.inner == 1: // the usual case, which is faster with its sum in a register
			var sum Wide
			for _, term := range block {
				sum += Wide(term)
			}
			results[0] = sum
		default:
			for row := range slices.Chunk(block, a.inner) {
				for i, term := range row {
					results[i] += Wide(term)
				}
			}
		}
	}
	return folded
}
