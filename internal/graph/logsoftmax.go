package graph

import (
	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
)

func isSoftMax(n *gorgonia.Node) bool { return stockType(n) == "softmaxOp" && !softmaxOf(n).isLog }

// logOf returns the logarithm of a SoftMax, computed from its operand.
func logOf(probabilities *gorgonia.Node) (*gorgonia.Node, error) {
	x := Children(probabilities)[0]
	// In the graph of x, a LogSoftMax would become one node with the SoftMax.
	twin := gorgonia.NewTensor(gorgonia.NewGraph(), x.Dtype(), x.Dims(), gorgonia.WithShape(x.Shape()...))
	log, err := gorgonia.LogSoftMax(twin, softmaxOf(probabilities).along)
	if err != nil {
		return nil, err
	}
	op := &mended{Op: log.Op(), name: "the Log of " + probabilities.Name(), do: softmaxOf(log).forward}
	return gorgonia.ApplyOp(logOfSoftMax{op}, x, probabilities)
}

// logOfSoftMax is a LogSoftMax with the SoftMax as a second operand, which it ignores.
// That keeps the SoftMax from becoming a root of the graph, which a LispMachine would take for a cost.
type logOfSoftMax struct{ *mended }

func (logOfSoftMax) Arity() int         { return 2 }
func (logOfSoftMax) DiffWRT(int) []bool { return []bool{true, false} }

func (logOfSoftMax) Type() hm.Type {
	a := hm.TypeVariable('a')
	return hm.NewFnType(a, a, a)
}

func (l logOfSoftMax) SymDiff(inputs gorgonia.Nodes, output, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	grads, err := l.mended.SymDiff(inputs[:1], output, grad)
	return append(grads, nil), err
}

func (l logOfSoftMax) DoDiff(ctx gorgonia.ExecutionContext, inputs gorgonia.Nodes, output *gorgonia.Node) error {
	return l.mended.DoDiff(ctx, inputs[:1], output)
}
