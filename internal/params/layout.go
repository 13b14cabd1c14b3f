package params

import "github.com/logitless/logitless/internal/kernel"

// Run is tensors that lie end to end, and of which all train or none.
type Run struct {
	Tensors []*Tensor
	Trains  bool
	Operand kernel.Buffer // the values as kernels read them

	// master holds them in float32, if Operand is narrower and the run trains. It
	// is made when first needed, so a bfloat16 model that is about to be frozen never has one.
	master kernel.Buffer
}

// layout cuts the banks into runs.
type layout struct {
	runs   []*Run
	places map[*Tensor]place
	byName map[string]*Tensor
}

// place is elements first to end of a run.
type place struct{ run, first, end int }

func (p place) in(b kernel.Buffer) kernel.Buffer { return b.Slice(p.first, p.end) }

func layoutOf(banks []bank, trains func(*Tensor) bool) layout {
	l := layout{places: map[*Tensor]place{}, byName: map[string]*Tensor{}}
	for _, b := range banks {
		var run *Run
		start, end := 0, 0
		for i, t := range b.tensors {
			if i == 0 || t.Alone || b.tensors[i-1].Alone || trains(t) != run.Trains {
				run = &Run{Trains: trains(t)}
				start = end
				l.runs = append(l.runs, run)
			}
			l.places[t] = place{len(l.runs) - 1, end - start, end - start + t.Size()}
			l.byName[t.Name] = t
			end += t.Size()
			run.Tensors = append(run.Tensors, t)
			run.Operand = b.buffer.Slice(start, end)
		}
	}
	return l
}

// Runs lists the runs.
func (l *layout) Runs() []*Run { return l.runs }

// RunOf returns the index of t's run.
func (l *layout) RunOf(t *Tensor) int { return l.places[t].run }

// Trains reports whether the store has t, and t is not frozen.
func (l *layout) Trains(t *Tensor) bool {
	p, ok := l.places[t]
	return ok && l.runs[p.run].Trains
}

// Follows reports whether next comes right after t, in the same run.
func (l *layout) Follows(t, next *Tensor) bool {
	a, b := l.places[t], l.places[next]
	return a.run == b.run && a.end == b.first
}

// TrainingSize returns the number of elements that train.
func (l *layout) TrainingSize() (size int) {
	for _, run := range l.runs {
		if run.Trains {
			size += run.Operand.Len
		}
	}
	return size
}

// View is a buffer for each run, such as its values or its gradient.
type View struct {
	Runs   []kernel.Buffer
	places map[*Tensor]place
}

// NewView returns a View whose buffers are all absent.
func (l *layout) NewView() View { return View{make([]kernel.Buffer, len(l.runs)), l.places} }

// Operands returns the values as kernels read them.
func (l *layout) Operands() View {
	v := l.NewView()
	for i, run := range l.runs {
		v.Runs[i] = run.Operand
	}
	return v
}

// Split cuts TrainingSize elements into the runs that train.
func (l *layout) Split(flat kernel.Buffer) View {
	v := l.NewView()
	for i, run := range l.runs {
		if run.Trains {
			v.Runs[i] = flat.Slice(0, run.Operand.Len)
			flat = flat.Slice(run.Operand.Len, flat.Len)
		}
	}
	return v
}

// Of returns the part of v for tensors that follow each other, which is absent for none.
func (v View) Of(tensors ...*Tensor) kernel.Buffer {
	if len(tensors) == 0 {
		return kernel.Buffer{}
	}
	p := v.places[tensors[0]]
	p.end = v.places[tensors[len(tensors)-1]].end
	return p.in(v.Runs[p.run])
}
