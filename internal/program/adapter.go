package program

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Adapter is LoRA: it adds Scale·(x·Aᵀ)·Bᵀ to the results of some linear layers.
type Adapter struct {
	Scale float64
	Pairs map[*params.Tensor]LowRank // by the layer's weight
}

// LowRank is the two matrices of one layer: A is [rank,inputs] and B is [outputs,rank].
type LowRank struct{ A, B *params.Tensor }

// downs returns the matrices A of those weights that have a pair.
func (a Adapter) downs(weights []*params.Tensor) (downs []*params.Tensor) {
	for _, w := range weights {
		downs = append(downs, listOf(a.Pairs[w].A)...)
	}
	return downs
}

// update is what an adapter adds to a product, which may stand for several layers.
// Their matrices A are one. So are their matrices B, once a runner has scaled them
// and set them along the diagonal of a matrix that is otherwise zero.
type update struct {
	downs         []*params.Tensor
	blocks        []diagonalBlock
	outputs, rank int
	scale         float64
}

// diagonalBlock is a matrix B, and where it starts among the outputs and the ranks of an update.
type diagonalBlock struct {
	up           *params.Tensor
	output, rank int
}

func (b diagonalBlock) outputs(m kernel.Matrix) kernel.Matrix {
	return m.Columns(b.output, b.output+b.up.Shape[0])
}
func (b diagonalBlock) ranks(m kernel.Matrix) kernel.Matrix {
	return m.Columns(b.rank, b.rank+b.up.Shape[1])
}

func (u *update) tensors() (tensors []*params.Tensor) {
	if u == nil {
		return nil
	}
	for i, b := range u.blocks {
		tensors = append(tensors, u.downs[i], b.up)
	}
	return tensors
}

// adapt gives an update to each product that has a pair, and returns the updates too.
func adapt(code []*instruction, operandType kernel.DType, a Adapter) (adapted []*instruction, updates []*update) {
	adapted = slices.Clone(code)
	for i, ins := range code {
		l, ok := ins.op.(linear)
		if !ok || a.downs(l.weights) == nil {
			continue
		}
		u := &update{downs: a.downs(l.weights), outputs: ins.out[0].Width, scale: a.Scale}
		output := 0
		for _, w := range l.weights {
			if up := a.Pairs[w].B; up != nil {
				u.blocks = append(u.blocks, diagonalBlock{up, output, u.rank})
				u.rank += up.Shape[1]
			}
			output += w.Shape[0] // transposed weights are never merged
		}
		l.update = u
		updates = append(updates, u)
		low := &Value{Width: u.rank, From: ins.name, dtype: operandType}
		adapted[i] = &instruction{
			origin: ins.origin, op: l, in: ins.in, out: []*Value{ins.out[0], low}, addend: ins.addend,
		}
	}
	return adapted, updates
}

// takeUps makes room for the diagonal matrices, in one buffer.
func (r *Runner) takeUps() error {
	size := func(u *update) int { return (u.outputs*u.rank + 7) / 8 * 8 } // each starts on 16 bytes
	total := 0
	for _, u := range r.plan.updates {
		total += size(u)
	}
	all := r.memory.Take(r.plan.operandType, total)
	if !all.Present() {
		return nil
	}
	rest := all
	for _, u := range r.plan.updates {
		r.ups[u] = kernel.Dense(rest.Slice(0, u.outputs*u.rank), u.rank)
		rest = rest.Slice(size(u), rest.Len)
	}
	return r.backend.Zero(all)
}

// fillUps brings the diagonal matrices up to date with the adapter.
func (r *Runner) fillUps() error {
	for _, u := range r.plan.updates {
		for _, b := range u.blocks {
			up := kernel.Dense(r.Weights.Of(b.up), b.up.Shape[1])
			rows := kernel.Dense(r.ups[u].Slice(b.output*u.rank, (b.output+up.Rows)*u.rank), u.rank)
			job := kernel.MapJob{Func: kernel.Scale, Factor: u.scale, Y: b.ranks(rows), X: up}
			if err := r.backend.Map(job); err != nil {
				return fmt.Errorf("%s: %w", b.up.Name, err)
			}
		}
	}
	return nil
}

func (u *update) term(r *Runner, low kernel.Matrix) kernel.LowRank {
	return kernel.LowRank{Down: kernel.Dense(r.Weights.Of(u.downs...), u.downs[0].Shape[1]), Up: r.ups[u], Low: low}
}

// backward is that of the update in a product, whose second output is x·Aᵀ.
func (u *update) backward(d *differentiator, ins *instruction, dy *Value) {
	dy = d.as(dy, d.operandType)
	low := d.saved(ins.out[1])
	scaled := d.scale(low, u.scale)
	for _, b := range u.blocks {
		if d.trains(b.up) {
			d.emit(upGrad{b}, []*Value{dy, scaled}).trains = true
		}
	}
	dLow := d.value(u.rank, d.operandType)
	d.emit(lowGrad{u}, []*Value{dy}, dLow)
	linear{weights: u.downs}.backward(d, &instruction{in: []*Value{ins.in[0], nil}}, dLow)
}

// upGrad adds to the gradient of one matrix B. Its inputs are dy and Scale·x·Aᵀ.
type upGrad struct{ diagonalBlock }

func (g upGrad) run(r *Runner, in, _ []kernel.Matrix) error {
	return weightGrad{weights: listOf(g.up)}.run(r, []kernel.Matrix{g.outputs(in[0]), g.ranks(in[1])}, nil)
}

// lowGrad takes dy to the gradient of x·Aᵀ.
type lowGrad struct{ update *update }

func (g lowGrad) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.MatMul(kernel.MatMulJob{C: out[0], A: in[0], B: r.ups[g.update], AnyOrder: true})
}
