package grpo

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
)

// Set shifts and masks sequences into the nodes, and pads or packs them. On an
// error it changes nothing.
//
// A padded batch may get fewer than B. The empty rows that are left still count in
// the B of SequenceMean and FixedLength, unless the batch has a Normalizer.
func (f *Feed) Set(sequences []Sequence) error {
	if err := f.checkSequences(sequences); err != nil {
		return graph.Fail("Feed.Set", err)
	}
	for n, value := range f.values { // in case the caller has bound another
		if err := gorgonia.Let(n, value); err != nil {
			return graph.Fail("Feed.Set", err)
		}
	}
	for at := range f.inputs {
		f.inputs[at] = f.layout.Pad
		f.targets[at] = f.layout.Pad
		f.mask[at] = false
	}
	for _, c := range f.columns {
		clear(c.data.Bytes())
	}
	for at := range f.candidates {
		f.candidates[at] = -1
	}
	f.spans = f.spans[:0]
	if f.layout.packed() {
		f.pack(sequences)
		return nil
	}
	for i, s := range sequences {
		row := i * f.layout.Positions
		f.putPrompt(row, s)
		f.putCompletion(row+s.promptRows(), s)
	}
	return nil
}

func (f *Feed) pack(sequences []Sequence) {
	for row := range f.sequenceIDs {
		f.sequenceIDs[row] = -1
		f.segments[2*row] = 0
		f.segments[2*row+1] = -1
	}
	row, segments, prefix := 0, 0, -1
	addSegment := func(length int) {
		f.segments[2*segments], f.segments[2*segments+1] = length, prefix
		row += length
		segments++
	}
	for i, s := range sequences {
		if !repeatsPrompt(sequences, i) {
			prefix = -1
			if s.promptRows() > 0 {
				f.putPrompt(row, s)
				addSegment(s.promptRows())
				prefix = segments - 1
			}
		}
		f.putCompletion(row, s)
		for t := range s.completionRows() {
			f.sequenceIDs[row+t] = i
		}
		addSegment(s.completionRows())
	}
}

func (f *Feed) putPrompt(first int, s Sequence) {
	copy(f.inputs[first:], s.Prompt[:s.promptRows()])
	copy(f.targets[first:], s.Prompt[1:])
}

func (f *Feed) putCompletion(first int, s Sequence) {
	previous := s.Prompt[len(s.Prompt)-1]
	for t, id := range s.Completion {
		f.inputs[first+t] = previous
		f.targets[first+t] = id
		f.mask[first+t] = s.Mask == nil || s.Mask[t]
		previous = id
		copy(f.candidates[(first+t)*f.layout.Candidates:], s.Candidates)
	}
	for _, c := range f.columns {
		for t, x := range c.of(s) {
			c.data.Set(first+t, x)
		}
	}
	f.spans = append(f.spans, [2]int{first, first + len(s.Completion)})
}

func (f *Feed) checkSequences(sequences []Sequence) error {
	switch l := f.layout; {
	case l.packed() && CountRows(sequences) > l.Rows:
		return fmt.Errorf("%d sequences need %d rows, but the batch has %d: see Pack",
			len(sequences), CountRows(sequences), l.Rows)
	case !l.packed() && len(sequences) > l.Sequences:
		return fmt.Errorf("%d sequences, but the batch has room for %d", len(sequences), l.Sequences)
	}
	for i, s := range sequences {
		if err := f.checkSequence(s); err != nil {
			return fmt.Errorf("sequence %d: %w", i, err)
		}
	}
	return nil
}

func (f *Feed) checkSequence(s Sequence) error {
	switch {
	case len(s.Prompt) == 0:
		return errors.New("the prompt is empty, so nothing predicts the first token")
	case !f.layout.packed() && s.promptRows()+len(s.Completion) > f.layout.Positions:
		return fmt.Errorf("a prompt of %d tokens and a completion of %d need more than the batch's %d positions",
			len(s.Prompt), len(s.Completion), f.layout.Positions)
	case len(s.Candidates) > f.layout.Candidates:
		return fmt.Errorf("it has %d Candidates, but the Layout has room for %d", len(s.Candidates), f.layout.Candidates)
	case s.Mask != nil && len(s.Mask) != len(s.Completion):
		return fmt.Errorf("the Mask has %d entries for a completion of %d tokens", len(s.Mask), len(s.Completion))
	}
	for _, c := range f.columns {
		if n := len(c.of(s)); n != len(s.Completion) {
			return fmt.Errorf("%s has %d entries for a completion of %d tokens", c.name, n, len(s.Completion))
		}
	}
	return nil
}
