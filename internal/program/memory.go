package program

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// area is memory for some columns, which holds values side by side or one after another.
type area struct {
	shape
	values   []*Value
	external bool // it is the caller's, so only its own value may be written there
	buffer   int  // the index of the runner's buffer that it is given
}

// shape is what a buffer holds in each row.
type shape struct {
	width int
	dtype kernel.DType
}

// home is where a value lives.
type home struct {
	area   *area
	column int
}

// placer finds homes that spare copies: the parts of a split stay in their whole,
// those of a join are computed in theirs, and a sum overwrites its addend.
type placer struct {
	homes map[*Value]home
	last  map[*Value]int // the last instruction that needs a value
}

// place gives every value of code a home. The externals, which may be nil, have the
// first buffers. It returns the shapes of all buffers.
func place(code []*instruction, externals []*Value) (map[*Value]home, []shape) {
	p := placer{map[*Value]home{}, map[*Value]int{}}
	for i, ins := range code {
		for _, v := range slices.Concat(ins.in, ins.out) {
			p.last[v] = i
		}
	}
	buffers := make([]shape, len(externals))
	for i, v := range externals {
		if v != nil {
			a := p.newArea(v)
			a.external = true
			a.buffer = i
			buffers[i] = a.shape
		}
	}
	for i, ins := range code {
		p.placeOutputs(i, ins)
	}
	return p.homes, p.assignBuffers(code, buffers)
}

func (p *placer) settle(v *Value, h home) {
	p.homes[v] = h
	h.area.values = append(h.area.values, v)
}

func (p *placer) newArea(v *Value) *area {
	a := &area{shape: shape{v.Width, v.dtype}}
	p.settle(v, home{a, 0})
	return a
}

func (p *placer) placeOutputs(i int, ins *instruction) {
	if _, ok := ins.op.(split); ok {
		h := p.homes[ins.in[0]]
		for _, part := range ins.out {
			p.settle(part, h)
			h.column += part.Width
		}
	} else if ins.addend != nil && p.mayOverwrite(i, ins) {
		p.settle(ins.out[0], p.homes[ins.addend])
	}
	for _, v := range ins.out {
		if v != nil && p.homes[v].area == nil {
			p.newArea(v)
		}
	}
	if _, ok := ins.op.(join); ok {
		h := p.homes[ins.out[0]]
		for _, part := range ins.in {
			p.move(part, h)
			h.column += part.Width
		}
	}
}

// mayOverwrite reports whether instruction i is the last to need its addend's
// memory, and reads it as its addend only.
func (p *placer) mayOverwrite(i int, ins *instruction) bool {
	h := p.homes[ins.addend]
	overlaps := func(v *Value) bool {
		other := p.homes[v]
		return other.area == h.area && other.column < h.column+ins.addend.Width && h.column < other.column+v.Width
	}
	return !h.area.external &&
		!slices.ContainsFunc(ins.in[:len(ins.in)-1], overlaps) &&
		!slices.ContainsFunc(h.area.values, func(v *Value) bool { return p.last[v] > i && overlaps(v) })
}

// move puts the area of part at a home, if part fills it.
func (p *placer) move(part *Value, to home) {
	from := p.homes[part].area
	if from.external || from == to.area || from.shape != (shape{part.Width, to.area.dtype}) {
		return
	}
	for _, v := range from.values {
		p.settle(v, home{to.area, to.column + p.homes[v].column})
	}
}

// assignBuffers lets areas of one shape share a buffer if they are never in use at once.
func (p *placer) assignBuffers(code []*instruction, buffers []shape) []shape {
	ending := make([][]*area, len(code))
	free := map[shape][]int{}
	seen := map[*area]bool{}
	for i, ins := range code {
		for _, v := range ins.out {
			a := p.homes[v].area
			if a == nil || a.external || seen[a] {
				continue
			}
			if spare := free[a.shape]; len(spare) > 0 {
				a.buffer = spare[len(spare)-1]
				free[a.shape] = spare[:len(spare)-1]
			} else {
				a.buffer = len(buffers)
				buffers = append(buffers, a.shape)
			}
			end := i
			for _, v := range a.values {
				end = max(end, p.last[v])
			}
			seen[a] = true
			ending[end] = append(ending[end], a)
		}
		for _, a := range ending[i] {
			free[a.shape] = append(free[a.shape], a.buffer)
		}
	}
	return buffers
}
