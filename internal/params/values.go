package params

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Randomize gives tensors their first values, which depend on the seed and on
// their order in the store alone.
func (s *Store) Randomize(tensors []*Tensor, seed int64) error {
	random := rand.New(rand.NewPCG(kernel.KeyOf(seed), 0))
	var values []float32
	for _, t := range tensors {
		values = slices.Grow(values[:0], t.Size())[:t.Size()]
		clear(values)
		t.Init(values, random)
		if err := s.Write(t, kernel.Host(values)); err != nil {
			return err
		}
	}
	return nil
}

// Value returns the memory of t, in the best precision that the store has.
func (s *Store) Value(t *Tensor) kernel.Buffer {
	p := s.places[t]
	if run := s.runs[p.run]; run.master.Present() {
		return p.in(run.master)
	}
	return p.in(s.runs[p.run].Operand)
}

// Write sets t from host memory, in float32 or bfloat16. A frozen matrix is
// rounded to the operand type.
func (s *Store) Write(t *Tensor, host kernel.Buffer) error { return s.WriteAt(t, 0, host) }

// WriteAt is Write for the part of t that starts at element first.
func (s *Store) WriteAt(t *Tensor, first int, host kernel.Buffer) error {
	p := s.places[t]
	p.first += first
	p.end = p.first + host.Len
	run := s.runs[p.run]
	s.MarkChanged(t)
	if run.lacksMaster() && !fitsBFloat16(host) {
		if _, err := s.Master(run); err != nil {
			return err
		}
	}
	if err := s.Backend.Copy(s.Value(t).Slice(first, first+host.Len), host); err != nil || !run.master.Present() {
		return err
	}
	return s.Backend.Copy(p.in(run.Operand), p.in(run.master))
}

// Changed reports whether t has been written, or marked, since ForgetChanges.
func (s *Store) Changed(t *Tensor) bool { return s.changed[t] }

// MarkChanged is for a caller that changes tensors without Write.
func (s *Store) MarkChanged(tensors ...*Tensor) {
	for _, t := range tensors {
		s.changed[t] = true
	}
}

// ForgetChanges says that the values are now those of a file.
func (s *Store) ForgetChanges() { clear(s.changed) }

func fitsBFloat16(host kernel.Buffer) bool {
	return host.Type == kernel.BFloat16 ||
		!slices.ContainsFunc(kernel.View[float32](host), func(x float32) bool {
			return uint16(math.Float32bits(x)) != 0
		})
}

func (r *Run) lacksMaster() bool {
	return r.Trains && r.Operand.Type != kernel.Float32 && !r.master.Present()
}

// Master returns the float32 values of a run, which a frozen one may lack. If they
// are not its Operand, whoever changes them must round them into it.
func (s *Store) Master(run *Run) (kernel.Buffer, error) {
	if run.Operand.Type == kernel.Float32 {
		return run.Operand, nil
	}
	if run.lacksMaster() {
		master, err := s.Backend.Alloc(kernel.Float32, run.Operand.Len)
		if err == nil {
			err = s.Backend.Copy(master, run.Operand)
		}
		if err != nil {
			return kernel.Buffer{}, err
		}
		run.master = master
	}
	return run.master, nil
}

// arrange cuts new runs. A tensor that goes on training keeps its float32 values.
// On an error the store is as it was.
func (s *Store) arrange(banks []bank, trains func(*Tensor) bool) error {
	next := layoutOf(banks, trains)
	for t, to := range next.places {
		if from, ok := s.places[t]; ok && s.runs[from.run].master.Present() && next.Trains(t) {
			master, err := s.Master(next.runs[to.run])
			if err == nil {
				err = s.Backend.Copy(to.in(master), s.Value(t))
			}
			if err != nil {
				s.freeMasters(next.runs)
				return err
			}
		}
	}
	s.freeMasters(s.runs)
	s.banks, s.layout = banks, next
	s.version++
	return nil
}

func (s *Store) freeMasters(runs []*Run) {
	for _, run := range runs {
		if run.master.Present() {
			s.Backend.Free(run.master)
		}
	}
}
