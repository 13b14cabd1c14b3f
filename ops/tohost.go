package ops

import (
	"github.com/logitless/logitless/internal/graph"
)

// ToHost returns a copy of the float node x in host memory, so that stock ops can
// follow a node that lives on a device. Its gradient goes back to that device.
// It takes nodes on the host too, so one graph serves every device.
func ToHost(x *Node) (*Node, error) {
	const name = "ToHost"
	if err := graph.CheckNode("x", x, graph.Floats); err != nil {
		return nil, graph.Fail(name, err)
	}
	op := graph.New(name, Device{}.backend())
	in := op.Resident("x", x)
	out := op.HostOutput(x.Dtype(), x.Shape())
	return built(out, op.Build(
		func() error { return in.Backend().Copy(out.Buffer, in.Buffer) },
		func() error { return in.Backend().Copy(in.Grad, out.Grad) }))
}
