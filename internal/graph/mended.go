package graph

import (
	"fmt"

	"gorgonia.org/gorgonia"
)

// routine computes a node's value from those of its operands, in new memory.
type routine func(operands ...gorgonia.Value) (gorgonia.Value, error)

// mended is a stock op whose value comes from a routine. It never works in place.
type mended struct {
	gorgonia.Op
	name string // heads its errors
	do   routine
}

// mend makes n compute its value with do.
func mend(n *gorgonia.Node, do routine) { setOp(n, &mended{Op: n.Op(), name: n.Name(), do: do}) }

// mendWrongOps gives a right routine to each node whose stock op may compute a wrong value.
func mendWrongOps(order gorgonia.Nodes) {
	for _, n := range order {
		if _, done := n.Op().(*mended); done {
			continue
		}
		if do := rightRoutine(n); do != nil {
			mend(n, do)
		}
	}
}

// rightRoutine returns nil for a node that Gorgonia gets right.
func rightRoutine(n *gorgonia.Node) routine {
	switch stockType(n) {
	case "softmaxOp":
		return softmaxOf(n).forward
	case "softmaxDiffOp":
		return softmaxOf(n).backward
	case "sumOp", "maxOp":
		if r := reductionOf(n); r.stockIsWrong() {
			return r.forward
		}
	case "byIndicesOp":
		return gatherOf(n).forward
	case "byIndicesOpDiffOp":
		return gatherOf(n).backward
	}
	return nil
}

func (m *mended) Do(operands ...gorgonia.Value) (v gorgonia.Value, err error) {
	defer func() { err = Fail(m.name, err) }()
	defer Recover(&err)
	return m.do(operands...)
}

func (*mended) OverwritesInput() int { return -1 }

// The other methods hand on what Gorgonia asks of an op by type assertion.

func (m *mended) DiffWRT(inputs int) []bool {
	if op, ok := m.Op.(gorgonia.SDOp); ok {
		return op.DiffWRT(inputs)
	}
	return make([]bool, inputs)
}

func (m *mended) SymDiff(inputs gorgonia.Nodes, output, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	if op, ok := m.Op.(gorgonia.SDOp); ok {
		return op.SymDiff(inputs, output, grad)
	}
	return nil, fmt.Errorf("%v has no gradient", m.Op)
}

func (m *mended) DoDiff(ctx gorgonia.ExecutionContext, inputs gorgonia.Nodes, output *gorgonia.Node) error {
	if op, ok := m.Op.(gorgonia.ADOp); ok {
		return op.DoDiff(ctx, inputs, output)
	}
	return fmt.Errorf("%v has no gradient on a LispMachine", m.Op)
}

func (m *mended) SetTraining(training bool) error {
	if op, ok := m.Op.(gorgonia.TrainModeOp); ok {
		return op.SetTraining(training)
	}
	return nil
}
