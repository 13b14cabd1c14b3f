package graph

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// result is memory that an op owns and hands to the machine as a node's value.
type result struct {
	dtype Dtype
	shape tensor.Shape

	device *Tensor // if set, the value; otherwise one of the next two is
	host   kernel.Buffer
	ints   []int

	remote  bool           // an output that will be on a device
	follows *gorgonia.Node // of a gradient: it lives where this node's value does

	// Stock ops write into their operands. A shielded result gives them a copy,
	// so that Values is right whatever consumes the node.
	shielded    bool
	overwritten bool
	seenNodes   int // size of the graph when overwritten was decided
	spare       *result
}

func (r *result) value(n *gorgonia.Node) gorgonia.Value {
	if r.device != nil {
		return r.device
	}
	if !r.shielded || !r.mayBeOverwritten(n) {
		return r.hostValue()
	}
	if r.spare == nil {
		r.spare = &result{
			dtype: r.dtype, shape: r.shape, ints: slices.Clone(r.ints), host: kernel.NewHost(r.host.Type, r.host.Len),
		}
	}
	copy(r.spare.ints, r.ints)
	copy(r.spare.host.Bytes(), r.host.Bytes())
	return r.spare.hostValue()
}

func (r *result) mayBeOverwritten(n *gorgonia.Node) bool {
	g := n.Graph()
	if count := len(g.AllNodes()); count != r.seenNodes {
		r.seenNodes = count
		r.overwritten = false
		for consumers := g.To(n.ID()); consumers.Next(); {
			if c := consumers.Node().(*gorgonia.Node); c.Op().OverwritesInput() >= 0 && KindOf(c) != Statement {
				r.overwritten = true
			}
		}
	}
	return r.overwritten
}

// hostValue makes a new header each time, since stock ops reshape in place.
func (r *result) hostValue() gorgonia.Value {
	switch r.dtype {
	case gorgonia.Int:
		return valueOf(r.ints, r.shape)
	case gorgonia.Float64:
		return valueOf(kernel.View[float64](r.host), r.shape)
	default:
		return valueOf(kernel.View[float32](r.host), r.shape)
	}
}

// valueOf returns data as the value of a node of the given shape.
func valueOf[T Number](data []T, shape tensor.Shape) gorgonia.Value {
	if len(shape) > 0 {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data))
	}
	switch x := any(data[0]).(type) {
	case float32:
		return gorgonia.NewF32(x)
	case float64:
		return gorgonia.NewF64(x)
	case int32:
		return gorgonia.NewI32(x)
	case int64:
		return gorgonia.NewI64(x)
	default:
		return gorgonia.NewI(int(data[0]))
	}
}

// computed reports whether a run has filled r.
func (r *result) computed() bool { return r.device != nil || r.host.Present() || r.ints != nil }
