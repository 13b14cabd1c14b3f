package program

import (
	"cmp"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// differentiator emits the backward pass of some code.
type differentiator struct {
	emitter
	trains func(*params.Tensor) bool

	wanted     map[*Value]bool   // the values that depend on the input or on a tensor that trains
	grads      map[*Value]*Value // so far
	recomputed map[*Value]*Value // the values of the current unit
}

// differentiate returns the backward pass of forward from the gradient upstream of
// its output, and the gradient of its input, if it has one.
func (p *Program) differentiate(forward []*instruction, upstream *Value, opts Options) ([]*instruction, *Value) {
	d := &differentiator{
		emitter: newEmitter(p.operandType), trains: opts.Trains, grads: map[*Value]*Value{p.Output: upstream},
	}
	d.findWanted(forward, p.Input)
	for end := len(forward); end > 0; {
		first := end - 1
		for first > 0 && forward[first-1].unit == forward[end-1].unit {
			first--
		}
		d.recomputed = nil
		if opts.Recompute && forward[first].block != "" {
			d.recompute(forward[first:end])
		}
		for _, ins := range slices.Backward(forward[first:end]) {
			if d.wanted[ins.out[0]] && slices.ContainsFunc(ins.out, func(y *Value) bool { return d.grads[y] != nil }) {
				d.at = ins.origin
				ins.op.(layerOp).backward(d, ins, d.grads[ins.out[0]])
			}
		}
		end = first
	}
	if p.Input != nil && d.grads[p.Input] == nil {
		d.grads[p.Input] = d.zeros(p.Input.Width)
	}
	return d.code, d.grads[p.Input]
}

func (d *differentiator) findWanted(forward []*instruction, input *Value) {
	d.wanted = map[*Value]bool{input: input != nil}
	for _, ins := range forward {
		wanted := d.train(ins.op.(layerOp).tensors()) || slices.ContainsFunc(ins.in, func(x *Value) bool {
			return d.wanted[x]
		})
		for _, y := range ins.out {
			d.wanted[y] = wanted
		}
	}
}

func (d *differentiator) train(tensors []*params.Tensor) bool {
	return slices.ContainsFunc(tensors, d.trains)
}

// recompute emits a unit again, so that the values of its first run need not be kept.
func (d *differentiator) recompute(unit []*instruction) {
	d.recomputed = map[*Value]*Value{}
	for _, ins := range unit {
		again := &instruction{origin: ins.origin, op: ins.op, addend: d.saved(ins.addend)}
		for _, x := range ins.in {
			again.in = append(again.in, d.saved(x))
		}
		for _, y := range ins.out {
			twin := *y
			d.recomputed[y] = &twin
			again.out = append(again.out, &twin)
		}
		d.code = append(d.code, again)
	}
}

// saved returns a value of the forward pass, for the backward pass to read.
func (d *differentiator) saved(v *Value) *Value { return cmp.Or(d.recomputed[v], v) }

func (d *differentiator) gradType(x *Value) kernel.DType {
	if x.float32Grad {
		return kernel.Float32
	}
	return x.dtype
}

// gradOf returns a new value to hold a gradient of x, or nil for nil.
func (d *differentiator) gradOf(x *Value) *Value {
	if x == nil {
		return nil
	}
	return d.value(x.Width, d.gradType(x))
}

// add adds dx to the gradient of x.
func (d *differentiator) add(x, dx *Value) {
	if earlier := d.grads[x]; earlier != nil {
		dx = d.elementwise(kernel.Add, 0, wider(earlier, dx), earlier, dx)
	}
	if d.wanted[x] {
		d.grads[x] = dx
	}
}

// replace is add for an instruction with an addend. It must define dx as its own
// part of the gradient plus earlier, which may be nil.
func (d *differentiator) replace(x *Value) (dx, earlier *Value) {
	dx = d.gradOf(x)
	earlier = d.grads[x]
	if earlier != nil {
		dx.dtype = wider(dx, earlier)
	}
	d.grads[x] = dx
	return dx, earlier
}
