package ops_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/ops"
)

func TestRowHelpers(t *testing.T) {
	lengths := []int{3, 2, 4}
	last, err := ops.LastRows(lengths, 4)
	require.NoError(t, err)
	require.Equal(t,
		ops.Rows{Indices: []int{2, 4, 8, -1}, Mask: []bool{true, true, true, false}, Offsets: []int{0, 1, 2, 3}}, last)

	prompt, err := ops.PromptRows(lengths, []int{1, 2, 2}, 4)
	require.NoError(t, err)
	require.Equal(t, []int{1, 2, 7, 8}, prompt.Indices)
	require.Equal(t, []int{0, 2, 2, 4}, prompt.Offsets, "the second chunk has nothing left to score")

	accepted, err := ops.AcceptedRows(lengths, []int{0, 2, 1}, 5)
	require.NoError(t, err)
	require.Equal(t, []int{3, 4, 5, -1, -1}, accepted.Indices)
	require.Equal(t, []int{0, 0, 2, 3}, accepted.Offsets)
}

func TestRowHelperErrors(t *testing.T) {
	failed := func(_ ops.Rows, err error) error { return err }
	for want, err := range map[string]error{
		"request 1: it has no rows":                 failed(ops.LastRows([]int{1, 0}, 2)),
		"request 0 has length -1":                   failed(ops.LastRows([]int{-1}, 2)),
		"capacity is 0":                             failed(ops.LastRows(nil, 0)),
		"rows to 3, beyond the capacity of 2":       failed(ops.PromptRows([]int{3}, []int{0}, 2)),
		"start offset 4 is outside its 3 rows":      failed(ops.PromptRows([]int{3}, []int{4}, 2)),
		"accepted count -1 is outside":              failed(ops.AcceptedRows([]int{3}, []int{-1}, 2)),
		"AcceptedRows: 0 accepted counts for 1 req": failed(ops.AcceptedRows([]int{3}, nil, 2)),
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestTrim(t *testing.T) {
	g := onCPU(t)
	h, x := withLogits(g, 3, 1, 4, 2)
	top, err := ops.TopLogProbs(h, x, nil, 2, ops.WithRawLogits())
	require.NoError(t, err)
	_, err = top.Trim(nil, []int{1, 1, 1})
	require.ErrorContains(t, err, "no value yet")
	g.Run()

	one, two := ops.TopRow{IDs: []int{1}, LogProbs: []float64{4}}, ops.TopRow{IDs: []int{1, 2}, LogProbs: []float64{4, 2}}
	requests, err := top.Trim([]int{0, 2, 2, 3}, []int{1, 2, 2})
	require.NoError(t, err)
	require.Equal(t, [][]ops.TopRow{{one, one}, nil, {two}}, requests)
	requests, err = top.Trim(nil, []int{2, 0, 1})
	require.NoError(t, err)
	require.Equal(t, [][]ops.TopRow{{two}, {{IDs: []int{}, LogProbs: []float64{}}}, {one}}, requests)

	_, err = top.Trim(nil, []int{1, 3, 1})
	require.ErrorContains(t, err, "request 1 has k = 3")
	_, err = top.Trim([]int{0, 4}, []int{1})
	require.ErrorContains(t, err, "offsets 0 to 4, outside the 3 rows")
	_, err = top.Trim(nil, []int{1})
	require.ErrorContains(t, err, "1 values of k for 3 requests")
}
