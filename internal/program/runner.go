package program

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/room"
)

// Runner executes a plan, and holds the memory of its values.
type Runner struct {
	Weights params.View

	plan    *Plan
	backend kernel.Backend
	memory  kernel.Allocator
	rows    int // that buffers has room for
	buffers []kernel.Buffer
	angles  map[*Rotation]kernel.Buffer
	ups     map[*update]kernel.Matrix
	gains   map[gain]kernel.Buffer
	filled  bool // a Forward has derived ups and gains from the weights, since they were reserved

	recordings recordings // of Decode, which end with any buffer that they use

	// The run in progress.
	batch        *Batch
	lastPosition int
	gradients    *params.Gradients
	operands     []kernel.Matrix
}

// NewRunner returns a runner that reads the weights of store.
func NewRunner(plan *Plan, store *params.Store) *Runner {
	return &Runner{
		Weights: store.Operands(), plan: plan, backend: store.Backend, memory: kernel.Allocator{Memory: store.Backend},
		buffers: make([]kernel.Buffer, len(plan.buffers)),
		angles:  map[*Rotation]kernel.Buffer{}, ups: map[*update]kernel.Matrix{},
	}
}

// Plan returns what r runs.
func (r *Runner) Plan() *Plan { return r.plan }

// Holds reports whether r has room for batches of so many rows.
func (r *Runner) Holds(rows int) bool { return rows <= r.rows }

// Reserve makes room for batches of so many rows.
func (r *Runner) Reserve(rows int) error {
	if r.Holds(rows) {
		return nil
	}
	r.Release()
	for i := ownBuffers; i < len(r.buffers); i++ {
		r.buffers[i] = r.memory.Take(r.plan.buffers[i].dtype, rows*r.plan.buffers[i].width)
	}
	if err := cmp.Or(r.takeUps(), r.takeGains()); err != nil {
		return err
	}
	if err := r.memory.Done(); err != nil {
		return fmt.Errorf("the activations of %d tokens, which take %s: %w", rows, room.Size(r.plan.Bytes(rows)), err)
	}
	r.rows = rows
	return nil
}

// Release frees what Reserve took.
func (r *Runner) Release() {
	r.memory.Release()
	clear(r.buffers)
	clear(r.ups)
	r.rows = 0
	r.filled = false
	r.recordings = recordings{}
}

// Forward sets the first rows of output. input is absent unless the program has one.
func (r *Runner) Forward(batch *Batch, input, output kernel.Buffer) error {
	if err := cmp.Or(r.fillUps(), r.fillGains()); err != nil {
		return err
	}
	r.filled = true
	return r.forward(batch, input, output)
}

func (r *Runner) forward(batch *Batch, input, output kernel.Buffer) error {
	r.batch = batch
	r.lastPosition = int(slices.Max(batch.Positions))
	r.buffers[inputBuffer], r.buffers[outputBuffer] = input, output
	return r.run(r.plan.forward)
}

// Backward follows a Forward, whose arguments must be unchanged. From the gradient
// of the output it adds to gradients, and sets the first rows of inputGrad.
func (r *Runner) Backward(upstream, inputGrad kernel.Buffer, gradients *params.Gradients) error {
	r.buffers[upstreamBuffer], r.buffers[inputGradBuffer] = upstream, inputGrad
	r.gradients = gradients
	return r.run(r.plan.backward)
}

func (r *Runner) run(code []*instruction) error {
	for _, ins := range code {
		r.operands = r.locate(r.locate(r.operands[:0], ins.in), ins.out)
		if err := ins.op.run(r, r.operands[:len(ins.in)], r.operands[len(ins.in):]); err != nil {
			return fmt.Errorf("%s: %w", ins.name, err)
		}
	}
	return nil
}

// locate appends the memory of values to matrices.
func (r *Runner) locate(matrices []kernel.Matrix, values []*Value) []kernel.Matrix {
	for _, v := range values {
		var m kernel.Matrix
		if v != nil {
			h := r.plan.homes[v]
			whole := kernel.Matrix{Buffer: r.buffers[h.area.buffer], Rows: len(r.batch.Positions), Stride: h.area.width}
			m = whole.Columns(h.column, h.column+v.Width)
		}
		matrices = append(matrices, m)
	}
	return matrices
}
