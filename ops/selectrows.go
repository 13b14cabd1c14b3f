package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
)

// SelectRows returns the rows of hidden [...,H] that indices lists. indices has any
// shape, and the result has that shape followed by H. Indices count the flattened
// rows and may repeat; −1 is padding and gives zeros. It is differentiable, and
// its result stays on the op's device. It takes no option but [WithDevice].
//
// With padding, one graph serves every step. [LastRows], [PromptRows] and
// [AcceptedRows] make the indices for a packed batch.
func SelectRows(hidden, indices *Node, opts ...Option) (*Node, error) {
	const name = "SelectRows"
	options, err := head.Collect(opts, head.Device)
	err = cmp.Or(err,
		graph.CheckNode("hidden", hidden, graph.Floats),
		graph.CheckNode("indices", indices, graph.Integers),
	)
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	if hidden.Dims() == 0 {
		return nil, graph.Fail(name, errors.New("hidden is a scalar, want at least one axis"))
	}
	backend := options.Backend(hidden)
	width := hidden.Shape()[hidden.Dims()-1]
	count := graph.Size(hidden) / width
	shape := slices.Concat(indices.Shape(), tensor.Shape{width})
	_, err = backend.OperandType(graph.FullType(hidden))
	err = cmp.Or(err,
		graph.CheckShape("hidden, flattened,", tensor.Shape{count, width}),
		graph.CheckShape("the result", shape),
		graph.CheckShape("indices, flattened,", tensor.Shape{graph.Size(indices)}),
	)
	if err != nil {
		return nil, graph.Fail(name, err)
	}

	op := graph.New(name, backend)
	x := op.Differentiable("hidden", hidden, graph.AsStored)
	given := graph.HostInput[int](op, "indices", indices)
	out := op.DeviceOutput(graph.FullType(hidden), shape)
	var rows []int32
	forward := func() error {
		rows = rows[:0]
		for i, row := range given.Data {
			if row < -1 || row >= count {
				return fmt.Errorf("at position %v: index %d is outside the %d rows of hidden",
					graph.Position(indices.Shape(), i), row, count)
			}
			rows = append(rows, int32(row))
		}
		return backend.GatherRows(out.Buffer, x.Buffer, rows, width)
	}
	backward := func() error {
		if err := backend.Zero(x.Grad); err != nil {
			return err
		}
		return backend.ScatterRows(x.Grad, out.Grad, rows, width)
	}
	return built(out, op.Build(forward, backward))
}
