package ops

import (
	"errors"
	"fmt"

	"github.com/logitless/logitless/internal/graph"
)

// Rows is a choice of rows from a packed batch, in which the rows of each
// request follow those of the one before.
type Rows struct {
	Indices []int  // for [SelectRows], padded with −1 to the capacity
	Mask    []bool // for [WithMask]: false at the padding
	Offsets []int  // request i owns the results from Offsets[i] to Offsets[i+1]
}

// LastRows chooses the last row of each request, from which its next token is
// drawn. lengths counts the rows of each.
func LastRows(lengths []int, capacity int) (Rows, error) {
	rows, err := chooseRows(lengths, capacity, func(i int) (int, int, error) {
		if lengths[i] == 0 {
			return 0, 0, errors.New("it has no rows")
		}
		return lengths[i] - 1, lengths[i], nil
	})
	return rows, graph.Fail("LastRows", err)
}

// PromptRows chooses each request's rows from starts[i] on, to score its prompt.
// A start equal to the length chooses none, as for a chunk with nothing left to score.
func PromptRows(lengths, starts []int, capacity int) (Rows, error) {
	rows, err := chooseWithin(lengths, "start offset", starts, capacity, func(start, length int) (int, int) {
		return start, length
	})
	return rows, graph.Fail("PromptRows", err)
}

// AcceptedRows chooses the first accepted[i] rows of each request: the tokens
// that speculative decoding has kept of its draft.
func AcceptedRows(lengths, accepted []int, capacity int) (Rows, error) {
	rows, err := chooseWithin(lengths, "accepted count", accepted, capacity, func(count, _ int) (int, int) {
		return 0, count
	})
	return rows, graph.Fail("AcceptedRows", err)
}

// chooseWithin is chooseRows given one cut, between 0 and its length, for each request.
func chooseWithin(
	lengths []int, name string, cuts []int, capacity int, span func(cut, length int) (int, int),
) (Rows, error) {
	if len(cuts) != len(lengths) {
		return Rows{}, fmt.Errorf("%d %ss for %d requests", len(cuts), name, len(lengths))
	}
	return chooseRows(lengths, capacity, func(i int) (int, int, error) {
		if cuts[i] < 0 || cuts[i] > lengths[i] {
			return 0, 0, fmt.Errorf("%s %d is outside its %d rows", name, cuts[i], lengths[i])
		}
		from, to := span(cuts[i], lengths[i])
		return from, to, nil
	})
}

// chooseRows takes a span of rows from each request.
func chooseRows(lengths []int, capacity int, span func(request int) (from, to int, err error)) (Rows, error) {
	if capacity < 1 || capacity > graph.MaxBatch {
		return Rows{}, fmt.Errorf("capacity is %d, want 1 to %d", capacity, graph.MaxBatch)
	}
	rows := Rows{Indices: make([]int, 0, capacity), Mask: make([]bool, capacity), Offsets: []int{0}}
	first := 0
	for i, length := range lengths {
		if length < 0 || length > graph.MaxAxis-first {
			return Rows{}, fmt.Errorf("request %d has length %d, want 0 to %d", i, length, graph.MaxAxis-first)
		}
		from, to, err := span(i)
		if err != nil {
			return Rows{}, fmt.Errorf("request %d: %w", i, err)
		}
		if chosen := len(rows.Indices) + to - from; chosen > capacity {
			return Rows{}, fmt.Errorf("request %d brings the rows to %d, beyond the capacity of %d",
				i, chosen, capacity)
		}
		for row := first + from; row < first+to; row++ {
			rows.Mask[len(rows.Indices)] = true
			rows.Indices = append(rows.Indices, row)
		}
		rows.Offsets = append(rows.Offsets, len(rows.Indices))
		first += length
	}
	for len(rows.Indices) < capacity {
		rows.Indices = append(rows.Indices, -1)
	}
	return rows, nil
}
