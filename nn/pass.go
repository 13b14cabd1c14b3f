package nn

import (
	"cmp"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/internal/room"
	"github.com/logitless/logitless/ops"
)

// pass is the op that runs a program in a graph. All its layers are one node, so
// that they share buffers and no stock op has to sum the gradients of a residual connection.
type pass struct {
	model   *Model
	name    string
	program *program.Program
	options program.Options
	version int
	adapts  bool // it recomputes if it must

	op    *graph.Op
	rows  tensor.Shape // of the output, without its width
	input *graph.Operand
	runs  map[int]*graph.Operand // those that train, unless the graph is attached
	out   *graph.Output

	batch    program.Batch
	runner   *program.Runner
	holder   *room.Holder      // of runner's memory, which is in use from a forward pass to its backward pass
	training bool              // whether runner has a backward pass
	own      *params.Gradients // in the operands of runs
}

func (m *Model) newPass(name string, layers *program.Program) *pass {
	return &pass{
		model: m, name: name, program: layers, options: m.planOptions(), version: m.store.Version(),
		adapts: m.recompute == nil,
		op:     graph.New(name, m.store.Backend), input: new(graph.Operand), runs: map[int]*graph.Operand{},
	}
}

func (m *Model) planOptions() program.Options {
	options := program.Options{Store: m.store, Recompute: m.recompute != nil && *m.recompute}
	if m.adapter != nil && !m.adapterOff {
		options.Adapter = m.adapter.Adapter
	}
	return options
}

// build adds the op to g. Before each run, fill completes the batch.
func (p *pass) build(g *gorgonia.ExprGraph, rows tensor.Shape, fill func() error) (*ops.Node, error) {
	m := p.model
	plan := p.program.Plan(p.options)
	widest := tensor.Shape{rows.TotalSize(), plan.Widest()}
	if err := cmp.Or(m.checkGraph(g), graph.CheckShape("the widest activation", widest)); err != nil {
		return nil, graph.Fail(p.name, err)
	}
	p.rows = rows.Clone()
	p.runner = program.NewRunner(plan, m.store)
	p.holder = room.NewHolder(m.store.Backend, func() { p.runner.Release() })
	p.out = p.op.DeviceOutput(p.program.OutputType(), slices.Concat(rows, tensor.Shape{p.program.Output.Width}))
	forward := func() error {
		if err := cmp.Or(m.check(), m.checkVersion("graph", p.version)); err != nil {
			return err
		}
		if err := fill(); err != nil {
			return err
		}
		return p.forward()
	}
	var err error
	if a := m.attachmentOf(g); a != nil {
		err = a.build(p.op, g, forward, p.backward)
	} else {
		p.declareRuns(g)
		err = p.op.Build(forward, p.backwardToOperands)
	}
	if err != nil {
		return nil, err
	}
	return p.out.Node, nil
}

// declareRuns makes an operand of each run that the program reads and that trains.
func (p *pass) declareRuns(g *gorgonia.ExprGraph) {
	m := p.model
	for _, t := range p.program.Reads(p.options.Adapter) {
		if i := m.store.RunOf(t); m.trains(t) && p.runs[i] == nil {
			run := m.store.Runs()[i]
			p.runs[i] = p.op.Differentiable(run.Tensors[0].Name, m.runNode(g, run), run.Operand.Type)
		}
	}
}

// replan has the runner follow a change of the options.
func (p *pass) replan() {
	p.runner.Release()
	p.runner = program.NewRunner(p.program.Plan(p.options), p.model.store)
}

// reserve takes the memory of the activations, unless the runner still has it.
func (p *pass) reserve() error {
	backend := p.model.store.Backend
	rows := p.rows.TotalSize()
	if p.runner.Holds(rows) {
		return nil
	}
	needed := p.runner.Plan().Bytes(rows)
	if p.training {
		needed += p.model.lossBytes(rows)
	}
	free, err := room.Make(backend, needed)
	if err != nil {
		return err
	}
	if p.training && p.adapts && !p.options.Recompute && needed > room.Usable(backend, free) {
		p.options.Recompute = true
		p.replan()
	}
	return p.runner.Reserve(rows)
}

func (p *pass) forward() error {
	store := p.model.store
	p.holder.Use()
	// Only by its first run is it known whether gorgonia.Grad has reached the op.
	if p.op.Training() && !p.training {
		p.training = true
		p.own = store.NewGradients(store.NewView())
		p.options.Trains = p.model.trains
		p.replan()
	}
	if !p.training {
		defer p.holder.Rest()
	}
	if err := p.reserve(); err != nil {
		return err
	}
	for i, operand := range p.runs {
		p.runner.Weights.Runs[i] = operand.Buffer
	}
	used := len(p.batch.Positions) * p.program.Output.Width
	if unused := p.out.Buffer.Slice(used, p.out.Buffer.Len); unused.Present() {
		if err := store.Backend.Zero(unused); err != nil || used == 0 {
			return err
		}
	}
	return p.runner.Forward(&p.batch, p.input.Buffer, p.out.Buffer)
}

func (p *pass) backward(sum *params.Gradients) error {
	defer p.holder.Rest()
	if len(p.batch.Positions) == 0 {
		return nil
	}
	return p.runner.Backward(p.out.Grad, p.input.Grad, sum)
}

func (p *pass) backwardToOperands() error {
	p.model.store.Expose() // these gradients are for a Gorgonia solver
	p.own.Reset()
	for i, operand := range p.runs {
		p.own.Runs[i] = operand.Grad
	}
	if err := p.backward(p.own); err != nil {
		return err
	}
	return p.own.Complete()
}
