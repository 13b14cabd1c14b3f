package nn

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/ops"
)

// Attach has every run of g add its gradients straight to those of the next Step,
// so that g holds no copy of them and needs no Accumulate. Call it before the
// model adds anything to g. [Model.Parameters] is then a single placeholder, which
// [gorgonia.Grad] still needs.
//
// A run that fails may have added a part of its gradients, so the next Step fails
// too, unless [Optimizer.Discard] comes first.
func (o *Optimizer) Attach(g *gorgonia.ExprGraph) error {
	return graph.Fail("Optimizer.Attach", o.attach(g))
}

func (o *Optimizer) attach(g *gorgonia.ExprGraph) error {
	if err := o.checkGraph(g); err != nil {
		return err
	}
	m := o.model
	ours := func(n *ops.Node) bool { return n.IsVar() && strings.HasPrefix(n.Name(), m.nodePrefix()) }
	if slices.ContainsFunc(g.AllNodes(), ours) {
		return errors.New("the model is in the graph already: attach a graph once, and before Hidden and Head")
	}
	// The model must keep neither the graph nor, once that is gone, the optimiser alive.
	a := &attachment{o, map[*params.Tensor]int64{}}
	key := weak.Make(g)
	m.optimizers.Store(key, a)
	runtime.AddCleanup(g, func(optimizers *sync.Map) { optimizers.Delete(key) }, m.optimizers)
	a.link(g)
	return nil
}

// attachment is what a model knows of a graph that is attached to an optimiser.
type attachment struct {
	optimizer *Optimizer
	lent      map[*params.Tensor]int64 // the ids of the nodes that lend has made
}

func (m *Model) attachmentOf(g *gorgonia.ExprGraph) *attachment {
	found, _ := m.optimizers.Load(weak.Make(g))
	a, _ := found.(*attachment)
	return a
}

// link returns the scalar that stands for all parameters in g. Each op that trains
// takes it as an input, so that gorgonia.Grad adds the op's backward pass.
func (a *attachment) link(g *gorgonia.ExprGraph) *ops.Node {
	const name = "(attached)"
	m := a.optimizer.model
	if n := m.variable(g, name); n != nil {
		return n
	}
	return gorgonia.NewScalar(g, gorgonia.Float32,
		gorgonia.WithName(m.nodePrefix()+name), gorgonia.WithValue(float32(0)))
}

// linkGradient is just enough for a stock solver to move the link from 0, which gives the solver away.
const linkGradient = 1e-10

var errStockSolver = errors.New(`a Gorgonia solver has stepped the placeholder "(attached)", which trains nothing: ` +
	"the graph is attached to an optimiser, so call that optimiser's Step")

// build is graph.Op.Build for an op whose backward pass adds to the optimiser's sum.
func (a *attachment) build(
	op *graph.Op, g *gorgonia.ExprGraph, forward func() error, backward func(*params.Gradients) error,
) error {
	o := a.optimizer
	link := op.Resident("the parameters", a.link(g))
	return op.Build(func() error {
		if err := o.model.checkVersion("graph", o.version); err != nil {
			return err
		}
		if link.Buffer.At(0) != 0 {
			link.Buffer.Set(0, 0)
			if o.sum.Pending() {
				return errStockSolver
			}
		}
		if op.Training() {
			o.sum.Expect()
		}
		return forward()
	}, func() error {
		link.Grad.Set(0, linkGradient)
		return o.sum.Receive(backward)
	})
}

// lend returns a node whose value is t's memory, and whose gradient goes to the optimiser.
func (a *attachment) lend(g *gorgonia.ExprGraph, t *params.Tensor) (*ops.Node, error) {
	if id, ok := a.lent[t]; ok {
		return g.Node(id).(*ops.Node), nil
	}
	store := a.optimizer.model.store
	op := graph.New(t.Name, store.Backend)
	out := op.LentOutput(store.Operands().Of(t), t.Shape)
	backward := func(sum *params.Gradients) error { return sum.AddRun(store.RunOf(t), out.Grad) }
	if err := a.build(op, g, func() error { return nil }, backward); err != nil {
		return nil, err
	}
	a.lent[t] = out.Node.ID()
	return out.Node, nil
}
