package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// The passes in this file replace instructions and never change one, since all
// plans of a model share them. Those that they bypass are left for needed to drop.

// flow says where the values of some code come from, and how often they are read.
type flow struct {
	source map[*Value]*instruction
	reads  map[*Value]int
}

func flowOf(code []*instruction, output *Value) flow {
	f := flow{map[*Value]*instruction{}, map[*Value]int{output: 1}}
	for _, ins := range code {
		for _, v := range ins.in {
			f.reads[v]++
		}
		for _, v := range ins.out {
			f.source[v] = ins
		}
	}
	return f
}

// private returns the source of v, if nothing but reader takes v and both are in one unit.
func (f flow) private(v *Value, reader *instruction) *instruction {
	if source := f.source[v]; source != nil && f.reads[v] == 1 && source.unit == reader.unit {
		return source
	}
	return &instruction{}
}

// foldAdds makes the addition of a product the addend of that product.
func foldAdds(code []*instruction, output *Value) []*instruction {
	f := flowOf(code, output)
	code = slices.Clone(code)
	for i, ins := range code {
		if e, ok := ins.op.(elementwise); !ok || e.f != kernel.Add {
			continue
		}
		for side, v := range slices.Backward(ins.in) {
			product := f.private(v, ins)
			addend := ins.in[1-side]
			if _, ok := product.op.(linear); ok {
				code[i] = &instruction{
					origin: product.origin, op: product.op, in: []*Value{product.in[0], addend}, out: ins.out,
					addend: addend,
				}
				break
			}
		}
	}
	return needed(code, output)
}

// mergeProducts makes one product of those with one input whose weights follow
// each other in memory, such as q, k and v.
func mergeProducts(code []*instruction, opts Options) (merged []*instruction) {
	type input struct {
		x    *Value
		unit int
	}
	splits := map[input][]int{} // where in merged each product of an input has its split
	for _, ins := range code {
		l, ok := ins.op.(linear)
		if !ok || l.transposed || ins.addend != nil {
			merged = append(merged, ins)
			continue
		}
		key := input{ins.in[0], ins.unit}
		i := slices.IndexFunc(splits[key], func(at int) bool { return merged[at-1].op.(linear).precedes(l, opts) })
		if i < 0 {
			whole := *ins.out[0]
			splits[key] = append(splits[key], len(merged)+1)
			merged = append(merged,
				&instruction{origin: ins.origin, op: l, in: ins.in, out: []*Value{&whole}},
				&instruction{origin: ins.origin, op: split{}, in: []*Value{&whole}, out: slices.Clone(ins.out)})
			continue
		}
		product, parts := merged[splits[key][i]-1], merged[splits[key][i]]
		earlier := product.op.(linear)
		product.op = linear{
			weights: slices.Concat(earlier.weights, l.weights), biases: slices.Concat(earlier.biases, l.biases),
		}
		product.out[0].Width += ins.out[0].Width
		parts.out = append(parts.out, ins.out[0])
	}
	return merged
}

func (l linear) precedes(next linear, opts Options) bool {
	follows := func(a, b []*params.Tensor) bool {
		return len(a)+len(b) == 0 || len(a) > 0 && len(b) > 0 && opts.Store.Follows(a[len(a)-1], b[0])
	}
	downs, nextDowns := opts.Adapter.downs(l.weights), opts.Adapter.downs(next.weights)
	return follows(l.weights, next.weights) && follows(l.biases, next.biases) &&
		(downs == nil || nextDowns == nil || follows(downs, nextDowns))
}

// foldGates has a product apply SwiGLU to its own halves. It comes after the backward pass has been
// derived, since the later code may read them too.
func foldGates(code, later []*instruction) []*instruction {
	f := flowOf(code, nil)
	reads := flowOf(slices.Concat(code, later), nil).reads
	code = slices.Clone(code)
	for i, ins := range code {
		if e, ok := ins.op.(elementwise); !ok || e.f != kernel.SwiGLU {
			continue
		}
		halves := f.source[ins.in[0]]
		if halves == nil || halves.op != (split{}) || !slices.Equal(halves.out, ins.in) {
			continue
		}
		// The product is no longer there if it has been given another SwiGLU.
		if at := slices.Index(code[:i], f.source[halves.in[0]]); at >= 0 && code[at] != nil {
			if product := *code[at]; product.isLinear() {
				l := product.op.(linear)
				l.onlyGated = reads[halves.in[0]] == 1 && reads[ins.in[0]] == 1 && reads[ins.in[1]] == 1
				product.op = l
				product.out = slices.Concat(product.out, ins.out)
				code[at], code[i] = &product, nil
			}
		}
	}
	return slices.DeleteFunc(code, func(ins *instruction) bool { return ins == nil })
}

// foldRoundings has the gradient of a norm also write the bfloat16 copy that the next product takes.
func foldRoundings(code []*instruction) []*instruction {
	f := flowOf(code, nil)
	code = slices.Clone(code)
	for i, ins := range code {
		if ins.op != (elementwise{f: kernel.Scale, factor: 1}) || ins.out[0].dtype != kernel.BFloat16 {
			continue
		}
		source := f.source[ins.in[0]]
		if at := slices.Index(code[:i], source); source != nil && at >= 0 {
			if _, ok := source.op.(normGrad); ok {
				both := *source
				both.out = slices.Concat(source.out, ins.out)
				code[at], code[i] = &both, nil
			}
		}
	}
	return slices.DeleteFunc(code, func(ins *instruction) bool { return ins == nil })
}

func (ins *instruction) isLinear() bool {
	_, ok := ins.op.(linear)
	return ok
}

// foldRotations has attention rotate its own queries and keys, where it may overwrite them.
func foldRotations(code []*instruction, output *Value) []*instruction {
	f := flowOf(code, output)
	code = slices.Clone(code)
	for i, ins := range code {
		a, ok := ins.op.(attention)
		if !ok {
			continue
		}
		q, k := f.private(ins.in[0], ins), f.private(ins.in[1], ins)
		r, ok := q.op.(rotary)
		other, _ := k.op.(rotary)
		wholeHeads := ok && r.rotation.turned()*a.Heads == ins.in[0].Width
		if wholeHeads && other == r && f.expendable(q.in[0], q) && f.expendable(k.in[0], k) {
			a.rotation = r.rotation
			code[i] = &instruction{origin: ins.origin, op: a, in: []*Value{q.in[0], k.in[0], ins.in[2]}, out: ins.out}
		}
	}
	return needed(code, output)
}

// expendable reports whether reader may overwrite v: nothing else needs it, not
// even the backward pass of its source.
func (f flow) expendable(v *Value, reader *instruction) bool {
	switch source := f.private(v, reader); source.op.(type) {
	case linear, norm:
		return true
	case split:
		return f.expendable(source.in[0], source)
	}
	return false
}
