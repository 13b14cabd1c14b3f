package grpo

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
)

// membership tells which rows of a batch belong together: by Batch.SequenceIDs, or
// else by the first axis.
type membership struct {
	shape tensor.Shape
	ids   *graph.List[int]

	of      []int32 // each live row's sequence
	lengths []int   // live rows in each sequence
}

func (s *membership) length(row int32) int { return s.lengths[s.of[row]] }

// find sets of and lengths for a run whose live rows rise.
func (s *membership) find(live []int32) (err error) {
	if s.of == nil {
		s.of = make([]int32, s.shape.TotalSize())
		positions := len(s.of) / s.shape[0]
		for row := range s.of {
			s.of[row] = int32(row / positions)
		}
	}
	count := s.shape[0]
	if s.ids.Data != nil {
		if count, err = s.readIDs(live); err != nil {
			return err
		}
	}
	s.lengths = append(s.lengths[:0], make([]int, count)...)
	for _, row := range live {
		s.lengths[s.of[row]]++
	}
	return nil
}

func (s *membership) readIDs(live []int32) (count int, err error) {
	ids := s.ids.Data
	previous := 0
	largest := max(slices.Max(ids), -1)
	if largest >= len(ids) {
		return 0, fmt.Errorf("at position %v: the sequence id is %d, but the batch has only %d positions",
			graph.Position(s.shape, slices.Index(ids, largest)), largest, len(ids))
	}
	for _, row := range live {
		if ids[row] < previous {
			return 0, fmt.Errorf("at position %v: the sequence id is %d, want at least %d, since ids start at 0 and never fall",
				graph.Position(s.shape, int(row)), ids[row], previous)
		}
		previous = ids[row]
		s.of[row] = int32(ids[row])
	}
	return largest + 1, nil
}
