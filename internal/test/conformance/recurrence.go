package conformance

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// recurrence is a layer with a state of fixed size, and its operands for the rows of some families.
type recurrence struct {
	*families
	outCols, stateWidth int

	// forward returns the results for some rows, which s puts in order.
	forward func(r *rig, rows []int, s kernel.Sequences) []float64
}

func (rec recurrence) pack(r *rig, p packing) []float64 {
	return rec.forward(r, p.rows, kernel.Sequences{Segments: p.segments})
}

// generate takes each prompt through the layer, forks its state, and then takes the completions. In each call
// a sequence has up to size() rows, and a last span fills up the batch. It returns the rows and their results.
func (rec recurrence) generate(r *rig, size func() int) (rows []int, results []float64) {
	type sequence struct {
		state, position int32
		rest            []int
	}
	states := r.outMatrix("States", r.tr.fullType, 1+len(rec.prompts)+len(rec.whole()), rec.stateWidth)
	run := func(running []*sequence) {
		for len(running) > 0 {
			s := kernel.Sequences{States: states}
			var batch []int
			for _, seq := range append(running, &sequence{state: kernel.SpareRow, rest: []int{0}}) {
				n := int32(min(size(), len(seq.rest)))
				s.Spans = append(s.Spans,
					kernel.Span{First: int32(len(batch)), Len: n, Position: seq.position, Pages: int32(len(s.Spans))})
				s.PageTable = append(s.PageTable, seq.state)
				batch = append(batch, seq.rest[:n]...)
				seq.position += n
				seq.rest = seq.rest[n:]
			}
			rows = append(rows, batch...)
			results = append(results, rec.forward(r, batch, s)...)
			running = slices.DeleteFunc(running, func(seq *sequence) bool { return len(seq.rest) == 0 })
		}
	}
	var prompts, completions []*sequence
	for i, rest := range rec.prompts {
		prompts = append(prompts, &sequence{state: int32(1 + i), rest: rest})
	}
	run(slices.Clone(prompts))
	for i, p := range prompts {
		for _, rest := range rec.completions[i] {
			fork := &sequence{int32(states.Rows - 1 - len(completions)), p.position, rest}
			r.must(r.Copy(states.Row(int(fork.state)), states.Row(int(p.state))))
			completions = append(completions, fork)
		}
	}
	run(completions)
	r.tr.expect("the spare row", r.read(states.Row(kernel.SpareRow)), filled(rec.stateWidth, nan), rec.stateWidth, 0)
	return rows, results
}

// checkInvariance takes the same rows through every kind of batch.
func (rec recurrence) checkInvariance(tr *trial) {
	pack := func(p packing) []float64 { return tr.results(func(r *rig) []float64 { return rec.pack(r, p) }) }
	want := pack(rec.packed())
	for name, p := range rec.repackings(tr) {
		tr.expect(name, pack(p), rowsOf(want, rec.outCols, p.rows), rec.outCols, 0)
	}
	sizes := []func() int{everything, func() int { return 1 }, tr.anyChunk}
	for i, size := range sizes {
		var rows []int
		got := tr.results(func(r *rig) (results []float64) {
			rows, results = rec.generate(r, size)
			return results
		})
		tr.expect(fmt.Sprint("generation ", i), got, rowsOf(want, rec.outCols, rows), rec.outCols, 0)
	}
}
