package oracle

import "github.com/logitless/logitless/internal/kernel"

// predecessors returns the row before each row of some segments, or −1.
func predecessors(segments []kernel.Segment) (before []int) {
	for _, s := range segments {
		last := -1
		if s.PrefixLen > 0 {
			last = int(s.Prefix + s.PrefixLen - 1)
		}
		for i := range s.Len {
			before = append(before, last)
			last = int(s.First + i)
		}
	}
	return before
}

// recur returns the state after each row. step changes a copy of the state before the row, of that width.
func (o *Backend) recur(s kernel.Sequences, width int, step func(state []float64, row int)) ([][]float64, error) {
	var states [][]float64
	advance := func(from []float64) {
		state := make([]float64, width)
		copy(state, from)
		step(state, len(states))
		if o.operandType == kernel.BFloat16 { // like a GPU, it then has the same bits wherever a sequence pauses
			state = Values(Rounded(kernel.Float32, state))
		}
		states = append(states, state)
	}
	for _, before := range predecessors(s.Segments) {
		if before < 0 {
			advance(nil)
		} else {
			advance(states[before])
		}
	}
	for _, span := range s.Spans {
		kept := s.PageTable[span.Pages]
		var state []float64
		if span.Position > 0 {
			state = Values(s.States.Row(int(kept)))
		}
		for range span.Len {
			advance(state)
			state = states[len(states)-1]
		}
		if kept == kernel.SpareRow {
			continue
		}
		if err := o.store(s.States.Row(int(kept)), state); err != nil {
			return nil, err
		}
	}
	return states, nil
}
