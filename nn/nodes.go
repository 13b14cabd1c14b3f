package nn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/optim"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/ops"
)

// A graph sees the parameters as one variable for each run of the store, whose
// gradient it holds. A graph that is attached to an optimiser sees a single scalar
// instead: see attach.go.

// nodePrefix starts the names of the model's variables.
func (m *Model) nodePrefix() string { return fmt.Sprintf("%s.%d.", m.name, m.store.Version()) }

// variable returns the model's variable of a name in g, or nil.
func (m *Model) variable(g *gorgonia.ExprGraph, name string) *ops.Node {
	name = m.nodePrefix() + name
	for _, n := range g.AllNodes() {
		if n.IsVar() && n.Name() == name {
			return n
		}
	}
	return nil
}

// checkGraph refuses a graph with variables from before the latest change to what trains.
func (m *Model) checkGraph(g *gorgonia.ExprGraph) error {
	if g == nil {
		return errors.New("the graph is nil")
	}
	ours := m.name + "."
	current := m.nodePrefix()
	for _, n := range g.AllNodes() {
		if n.IsVar() && strings.HasPrefix(n.Name(), ours) && !strings.HasPrefix(n.Name(), current) {
			return m.checkVersion("graph", -1)
		}
	}
	return nil
}

// runNode returns a run's variable in g, and adds it if need be. Each graph gets a
// tensor of its own over the shared memory, since a machine writes to its headers.
func (m *Model) runNode(g *gorgonia.ExprGraph, run *params.Run) *ops.Node {
	name := run.Tensors[0].Name
	shape := tensor.Shape(run.Tensors[0].Shape)
	if n := m.variable(g, name); n != nil {
		return n
	}
	if len(run.Tensors) > 1 {
		shape = tensor.Shape{run.Operand.Len}
	}
	value := graph.Wrap(m.store.Backend, run.Operand, shape.Clone())
	return gorgonia.NewTensor(g, gorgonia.Float32, len(shape), gorgonia.WithName(m.nodePrefix()+name),
		gorgonia.WithShape(shape.Clone()...), gorgonia.WithValue(value))
}

// node returns a tensor that is a run of its own as a node of g, or nil for nil.
func (m *Model) node(g *gorgonia.ExprGraph, t *params.Tensor) (*ops.Node, error) {
	if t == nil {
		return nil, nil
	}
	if a := m.attachmentOf(g); a != nil && m.trains(t) {
		return a.lend(g, t)
	}
	return m.runNode(g, m.store.Runs()[m.store.RunOf(t)]), nil
}

// Head returns the model's last layer as nodes of g. If it cannot, as for a model
// without a head, every op refuses the result with the cause.
func (m *Model) Head(g *gorgonia.ExprGraph) ops.Head {
	head, err := m.head(g)
	if err != nil {
		return ops.Head{Weight: graph.Failed(graph.Fail("Model.Head", err))}
	}
	return head
}

func (m *Model) head(g *gorgonia.ExprGraph) (head ops.Head, err error) {
	if err := m.check(); err != nil {
		return head, err
	}
	if m.program.Head == nil {
		return head, errors.New("the model has no head")
	}
	if err := m.checkGraph(g); err != nil {
		return head, err
	}
	if head.Weight, err = m.node(g, m.program.Head); err != nil {
		return head, err
	}
	if head.Bias, err = m.node(g, m.program.HeadBias); err != nil {
		return head, err
	}
	head.Scale = m.program.HeadScale
	head.Softcap = m.program.HeadSoftcap
	head.Frozen = !m.trains(m.program.Head) && !m.trains(m.program.HeadBias)
	return head, nil
}

// Node returns a tensor from [Model.AddParameter] as a node of g. It lives on the
// model's device, so give it to [ops.ToHost] before a stock op.
func (m *Model) Node(g *gorgonia.ExprGraph, name string) (*ops.Node, error) {
	t, err := m.find(name)
	if err == nil {
		err = m.checkGraph(g)
	}
	if err == nil && !t.Alone {
		err = fmt.Errorf("%s belongs to a layer: only the head and tensors from AddParameter are nodes", name)
	}
	if err != nil {
		return nil, graph.Fail("Model.Node", err)
	}
	return m.node(g, t)
}

// Parameters returns the nodes to give [gorgonia.Grad]: those that the model has
// added to g, and that train. Each may pack many tensors, which [Model.Gradient]
// tells apart. A frozen model has none.
func (m *Model) Parameters(g *gorgonia.ExprGraph) (nodes gorgonia.Nodes) {
	if m.checkMutable() != nil || g == nil {
		return nil
	}
	if a := m.attachmentOf(g); a != nil {
		return gorgonia.Nodes{a.link(g)}
	}
	for _, run := range m.store.Runs() {
		if n := m.variable(g, run.Tensors[0].Name); n != nil && run.Trains {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Gradient returns a copy on the host of a tensor's gradient from the last run of
// g. If g is attached to an optimiser, it is that optimiser's sum so far.
func (m *Model) Gradient(g *gorgonia.ExprGraph, name string) (*tensor.Dense, error) {
	dense, err := m.gradient(g, name)
	return dense, graph.Fail("Model.Gradient", err)
}

func (m *Model) gradient(g *gorgonia.ExprGraph, name string) (*tensor.Dense, error) {
	t, err := m.find(name)
	if err != nil {
		return nil, err
	}
	if !m.trains(t) {
		return nil, fmt.Errorf("%s is frozen, so it has no gradient", name)
	}
	if err := m.checkGraph(g); err != nil {
		return nil, err
	}
	if a := m.attachmentOf(g); a != nil {
		sum, err := a.optimizer.sum.Of(t)
		if err != nil {
			return nil, err
		}
		return m.download(t, sum)
	}
	gradients, err := m.gradientsIn(g)
	if err != nil {
		return nil, err
	}
	if !gradients.Runs[m.store.RunOf(t)].Present() {
		return nil, noGradientFor(t)
	}
	return m.download(t, gradients.Of(t))
}

func noGradientFor(t *params.Tensor) error {
	return fmt.Errorf("the graph has no gradient for the model's %s: give Model.Parameters to gorgonia.Grad", t.Name)
}

// gradientsIn returns the gradients that g holds, of one run at least.
func (m *Model) gradientsIn(g *gorgonia.ExprGraph) (params.View, error) {
	gradients := m.store.NewView()
	for i, run := range m.store.Runs() {
		n := m.variable(g, run.Tensors[0].Name)
		if n == nil || !run.Trains {
			continue
		}
		if n.Deriv() == nil {
			return gradients, noGradientFor(run.Tensors[0])
		}
		value, ok := n.Deriv().Value().(tensor.Tensor)
		if !ok {
			return gradients, optim.ErrNotRun
		}
		var err error
		if gradients.Runs[i], err = graph.BufferOf(m.store.Backend, value); err != nil {
			return gradients, err
		}
	}
	if !slices.ContainsFunc(gradients.Runs, kernel.Buffer.Present) {
		return gradients, errors.New("the graph has no gradient for the model: give Model.Parameters to gorgonia.Grad")
	}
	return gradients, nil
}
